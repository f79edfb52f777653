"""A maximum matching of conflicting points, and the minimum vertex cover that comes with it."""

import numpy as np
from numpy.typing import NDArray

from standoff.floor.forest import Forest, Integers, add_singly, add_together


class Matching:
    """Between two classes or, with more, between two copies of all points: the bipartite double.

    Vertices are points, numbered one class after another.
    """

    def __init__(self, counts: tuple[int, ...], index_bits: int) -> None:
        self.doubled = len(counts) > 2
        self.pair_weight = 0.5 if self.doubled else 1.0
        left, right = (sum(counts), sum(counts)) if self.doubled else counts
        self._first_right = 0 if self.doubled else left
        self._index_bits = index_bits
        # Its size once every pair conflicts.
        self.largest = min(left, right, 2 * (sum(counts) - max(counts)))
        self.size = 0
        rights_of = np.zeros((left, _words(right)), np.int64)
        self._forest = Forest(
            rights_of=rights_of,
            lefts_of=rights_of if self.doubled else np.zeros((right, _words(left)), np.int64),
            reached_left=np.full(_words(left), -1),
            unreached_right=np.full(_words(right), -1),
            unmatched_right=np.full(_words(right), -1),
            left_mate=np.full(left, -1),
            right_mate=np.full(right, -1),
            root=np.arange(left),
            parent=np.full(right, -1),
            newest=np.full(left, -1),
            older=np.full(right, -1),
            queue=np.empty(right, np.int64),
        )

    @property
    def complete(self) -> bool:
        """Whether no further edge could enlarge it."""
        return self.size == self.largest

    def add(self, keys: Integers) -> None:
        """Add edges all at once, which is fastest."""
        self.size += add_together(self._forest, keys, self._index_bits, self._first_right)

    def trace(self, keys: Integers) -> Integers:
        """Add edges one by one. Returns the key of the edge at each enlargement."""
        steps = np.empty(self.largest - self.size, np.int64)
        grown = add_singly(
            self._forest, keys, self._index_bits, self._first_right, self.doubled, steps
        )
        self.size += grown
        return steps[:grown]

    def pairs(self) -> Integers:
        left = np.flatnonzero(self._forest.left_mate >= 0)
        return np.column_stack([left, self._forest.left_mate[left] + self._first_right])

    def uncovered(self) -> NDArray[np.bool_]:
        """The points that a minimum vertex cover leaves out (König's theorem).

        Edges are ignored once the matching is complete, so ask before that.
        """
        forest = self._forest
        left = _unpack(forest.reached_left, len(forest.left_mate))
        right = _unpack(forest.unreached_right, len(forest.right_mate))
        return left & right if self.doubled else np.concatenate([left, right])


def _words(bits: int) -> int:
    return -(-bits // 64)


def _unpack(bits: Integers, count: int) -> NDArray[np.bool_]:
    places = np.arange(count)
    return np.asarray(bits[places >> 6] >> (places & 63) & 1, bool)
