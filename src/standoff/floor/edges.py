"""The pairs of points of different classes, nearest first, in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standoff.compiled import compiled
from standoff.floor.rulers import Ruler

_TILE = 1024
# Pairs held at once: 1 GiB. Should the matching need more, the distances are computed again.
_BAND = 1 << 27


class Keys:
    """A pair is one integer, which sorts by level: `level, first point, second point`."""

    def __init__(self, points: int) -> None:
        self.index_bits = (points - 1).bit_length()
        self.pair_bits = 2 * self.index_bits
        self.level_bits = 63 - self.pair_bits

    def split(self, key: int) -> tuple[int, int, int]:
        level, pair = divmod(key, 1 << self.pair_bits)
        return level, *divmod(pair, 1 << self.index_bits)

    def last_of(self, level: int) -> int:
        return ((level + 1) << self.pair_bits) - 1


def sorted_bands(
    ruler: Ruler, counts: Sequence[int], keys: Keys, level: int
) -> Iterator[NDArray[np.int64]]:
    """The keys up to a level, in rising order. Each band overwrites the one before it."""
    points = sum(counts)
    # For each point, where the classes after its own begin.
    later = np.repeat(np.cumsum(counts), counts)[: points - counts[-1]]
    buffer = np.empty(min(_BAND, int((points - later).sum())) + _TILE**2 + 1, np.int64)
    done, last = -1, keys.last_of(level)
    while done < last:
        count, ceiling = 0, last
        for rows, columns in _tiles(later, points):
            count += _gather(
                ruler.levels(rows, columns),
                (rows.start, columns.start),
                later,
                keys.index_bits,
                (done, ceiling),
                buffer[count:],
            )
            if count > _BAND:
                kept = _BAND * 3 // 4
                buffer[:count].partition(kept - 1)
                count, ceiling = kept, int(buffer[kept - 1])
        buffer[:count].sort()
        yield buffer[:count]
        done = ceiling


def _tiles(later: NDArray[np.int64], points: int) -> Iterator[tuple[slice, slice]]:
    for row in range(0, len(later), _TILE):
        for column in range(int(later[row]), points, _TILE):
            yield slice(row, min(row + _TILE, len(later))), slice(column, column + _TILE)


@compiled
def _gather(
    levels: NDArray[Any],
    corner: tuple[int, int],
    later: NDArray[np.int64],
    index_bits: int,
    span: tuple[int, int],
    out: NDArray[np.int64],
) -> int:
    """Write the tile's keys that lie above one end of `span` and up to the other."""
    count = 0
    for i in range(levels.shape[0]):
        row = corner[0] + i
        pair = (row << index_bits) + corner[1]
        for j in range(max(later[row] - corner[1], 0), levels.shape[1]):
            key = (np.int64(levels[i, j]) << 2 * index_bits) + pair + j
            # Writing every key and keeping some is faster than a branch that is hard to predict.
            out[count] = key
            count += int((key > span[0]) & (key <= span[1]))
    return count
