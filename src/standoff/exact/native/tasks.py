"""Work that can be paused: a generator that yields whenever it may stop."""

import math
import time
from collections.abc import Generator
from typing import TypeAlias, TypeVar, cast

# A kernel returns to Python after about this many entries, a few hundredths of a second.
PAUSE = 20_000_000

Result = TypeVar("Result")
Task: TypeAlias = Generator[None, None, Result]


def advance(task: Task[Result], deadline: float) -> Result | None:
    """The task's result; None if the deadline comes first, and then it can be advanced again."""
    try:
        while time.monotonic() < deadline:
            next(task)
    except StopIteration as end:
        result: Result = end.value
        return result
    return None


def finish(task: Task[Result]) -> Result:
    return cast(Result, advance(task, math.inf))
