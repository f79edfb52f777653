"""Tuned bounds as steps of a proof."""

import numpy as np
from numpy.typing import ArrayLike

from standoff.exact.native.steps import step
from standoff.exact.native.tuned.bound import Multipliers
from standoff.exact.native.tuned.layers import HIGH, LOW, NO_TREND, Layered


def rounded(layered: Layered, chosen: Multipliers) -> Multipliers:
    """In half precision, and 0 where they play no part. Prove with these, and record them."""
    low, high = layered.table[[LOW, HIGH], : layered.units, None]
    unstable, trended = (low < 0) & (high > 0), layered.place[: layered.units, None] != NO_TREND
    steepest = np.where(chosen.side == 0, np.float32(1), np.float32(6e4))
    slope = np.fmin(np.fmax(chosen.slope, 0), steepest) * unstable
    mix = np.fmin(np.fmax(chosen.mix, 0), 1) * (trended & (chosen.side == 0))
    pin = np.fmin(np.fmax(chosen.pin, -1), 1) * mix.any(0)
    return Multipliers(chosen.side, *(part.astype(np.float16) for part in (slope, mix, pin)))


def trend_step(inputs: int, units: slice) -> bytes:
    return step("trend", [inputs + 1 + units.start, inputs + 1 + units.stop])


def tune_step(targets: ArrayLike, signs: ArrayLike, chosen: Multipliers) -> bytes:
    return step("tune", targets, signs, chosen.slope, chosen.mix, chosen.pin)
