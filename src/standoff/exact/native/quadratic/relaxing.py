"""Finding good multipliers for a batch of leaves, in float32. It only proposes: `certify` proves.

Each sign and each input becomes a unit vector, and the two take turns to lower the margin, while
the slopes of the other units climb. Where that comes to rest is the best bound that widths and
shifts can give.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from standoff.exact.native.quadratic.bound import Layer
from standoff.exact.native.splitting import Sides

Singles = NDArray[np.float32]

_RANK = 6
_RATE = 0.3  # of Newton's step for one slope alone, since all move at once
_LEAST_CURVATURE = 0.05
_REFRESH = 4  # steps for which the curvatures are kept
_JITTER = 0.03


class Leaves(NamedTuple):
    sides: Sides  # leaves x units
    slopes: Singles
    vectors: Singles  # leaves x rank x units

    def take(self, rows: slice | NDArray[np.int64]) -> "Leaves":
        return Leaves._make(part[rows] for part in self)

    def followed_by(self, others: "Leaves") -> "Leaves":
        return Leaves._make(np.concatenate([part, others[k]]) for k, part in enumerate(self))


class Estimates(NamedTuple):
    bounds: Singles
    points: Singles  # the mean of each leaf's relaxed inputs, from -1 to 1
    gains: Singles  # what each unit's sign takes off the bound, and so what a split may gain


class Relaxer:
    def __init__(self, layer: Layer) -> None:
        self.layer, self._random = layer, np.random.default_rng(0)
        sums, direct = layer.sums.astype(np.float32), layer.direct.astype(np.float32)
        self._centres, self._weights = sums[:, 0].copy(), sums[:, 1:].copy()
        self._offset, self._direct = direct[0], direct[1:]
        self._squares, self._halves = np.square(self._weights), (layer.costs / 2).astype(np.float32)

    def root(self) -> Leaves:
        units = len(self._halves)
        vectors = self._random.standard_normal((1, _RANK, units), np.float32)
        return Leaves(np.zeros((1, units), np.int8), self._halves[None].copy(), vectors)

    def run(self, leaves: Leaves, steps: int) -> Estimates:
        """Moves the leaves' slopes and vectors."""
        sides, slopes, vectors = leaves
        weights, (count, rank, units) = self._weights, vectors.shape
        low, high = (end.astype(np.float32) for end in self.layer.slope_range(sides))
        halves = self._halves * (signed := self.layer.signed(sides))
        # Vectors that lie in fewer axes would never leave them.
        vectors += _JITTER * self._random.standard_normal(vectors.shape, np.float32)
        vectors /= _lengths(vectors)[:, None]
        for step in range(steps):
            np.clip(slopes, low, high, out=slopes)
            pushed = vectors * halves[:, None]
            pushed[:, 0] += slopes
            inputs = (pushed.reshape(-1, units) @ weights).reshape(count, rank, -1)
            inputs[:, 0] += self._direct
            widths = _lengths(inputs)
            inputs /= -widths[:, None]
            sums = (inputs.reshape(count * rank, -1) @ weights.T).reshape(vectors.shape)
            sums[:, 0] += self._centres
            if step % _REFRESH == 0:
                loose = 1 + _LEAST_CURVATURE - np.square(inputs[:, 0])
                curvature = (loose / widths) @ self._squares.T + 1e-20
            slopes += _RATE * sums[:, 0] / curvature
            np.divide(sums, _lengths(sums)[:, None], out=vectors)
        bounds = self._offset + pushed[:, 0] @ self._centres - widths.sum(1)
        return Estimates(bounds, inputs[:, 0], np.where(signed, -halves * _lengths(sums), -1))


def _lengths(vectors: Singles) -> Singles:
    return np.asarray(np.sqrt(np.einsum("lru,lru->lu", vectors, vectors) + np.float32(1e-30)))
