"""The guard's vocabulary, for code that must not load torch."""

from typing import Literal

Mode = Literal["exact", "bound", "attack"]
Verdict = Literal["robust", "flagged", "unknown"]

# Raise it when the same question may get another verdict.
GUARD_VERSION = 1
