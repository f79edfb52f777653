"""What searches share that split units and take their leaves in batches."""

import hashlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from standoff.exact.native.reduce.network import Ranges
from standoff.exact.native.reduce.reduction import Reduced
from standoff.exact.native.steps import Tape, split_step

Sides = NDArray[np.int8]  # of each unit: 1 or -1 where a split holds it on or off, else 0


def restricted(reduced: Reduced, sides: Sides) -> Reduced:
    inputs = reduced.net.inputs
    low, high = reduced.ranges.low.copy(), reduced.ranges.high.copy()
    low[inputs:][sides > 0], high[inputs:][sides < 0] = 0, 0
    return replace(reduced, ranges=Ranges(low, high))


class TreeRecord:
    """The search takes its leaves in any order, and a proof lists them depth first."""

    def __init__(self, reduced: Reduced) -> None:
        self._inputs, self._units = reduced.net.inputs, len(reduced.net.bias)
        self._leaves = Tape()
        # For each node: the unit that it splits, or where its steps lie on the tape.
        self._nodes: dict[bytes, int | tuple[int, int]] = {}

    def split(self, sides: Sides, unit: int) -> None:
        self._nodes[_key(sides)] = unit

    def close(self, sides: Sides, proof: bytes | Tape | None) -> None:
        start = self._leaves.size
        if isinstance(proof, bytes):
            self._leaves.write(proof)
        else:
            self._leaves.extend(proof)
        self._nodes[_key(sides)] = start, self._leaves.size

    def tape(self, opening: bytes = b"") -> Tape:
        tape, waiting = Tape(), [np.zeros(self._units, np.int8)]
        tape.write(opening)
        while waiting:
            sides = waiting.pop()
            if isinstance(node := self._nodes[_key(sides)], int):
                tape.write(split_step(self._inputs + node, 0.0, upper_first=True))
                waiting += [sides.copy(), sides]
                waiting[-2][node], waiting[-1][node] = -1, 1
            else:
                for chunk in self._leaves.read(*node):
                    tape.write(chunk)
        return tape


def _key(sides: Sides) -> bytes:
    return hashlib.blake2b(sides.tobytes(), digest_size=12).digest()
