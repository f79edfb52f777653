"""The box in which inputs, and so adversarial examples, must lie."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from standoff.data.arrays import read_arrays
from standoff.errors import StandoffError


@dataclass(frozen=True)
class Domain:
    """Each end is a number, or an array that broadcasts to the shape of one input."""

    low: ArrayLike = 0.0
    high: ArrayLike = 1.0

    def bounds(self, shape: tuple[int, ...]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Both ends in the shape of one input, in float32 as the inputs are."""
        try:
            low, high = (
                np.broadcast_to(np.asarray(end, np.float32), shape).copy()
                for end in (self.low, self.high)
            )
        except ValueError:
            raise StandoffError(f"the domain does not fit inputs of shape {shape}") from None
        if not (np.isfinite(low) & np.isfinite(high) & (low <= high)).all():
            raise StandoffError("the domain needs finite ends, the lower one first")
        return low, high


UNIT_BOX = Domain()


def parse_domain(text: str) -> Domain:
    """Read `LOW,HIGH`, or a .json or .npz file with `low` and `high` for each feature."""
    path = Path(text).expanduser()
    try:
        if path.suffix.lower() == ".json":
            ends = json.loads(path.read_bytes())
        elif path.suffix.lower() == ".npz":
            ends = read_arrays(path)
        else:
            low, high = map(float, re.split("[,:]", text.strip("[]() ")))
            return Domain(low, high)
        return Domain(np.asarray(ends["low"], np.float64), np.asarray(ends["high"], np.float64))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise StandoffError(
            f"cannot read the domain {text!r}: give LOW,HIGH, "
            "or a .json or .npz file with the numbers low and high"
        ) from None
