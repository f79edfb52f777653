"""A lower bound on the margin of one hidden layer, valid for any multipliers.

A unit that lowers the margin has the output (z + s z) / 2 for the worse of the signs s = ±1, and
any other gives way to a line. The worst input then leaves a sum of terms -|u|, each with u linear
in the signs. Since |u| <= (u² / d + d) / 2 for any *width* d, a quadratic form in the signs lies
under the margin. Its diagonal is constant, so adding *shifts* to it until no eigenvalue is negative
costs just their sum. Unlike a chord, this knows that the units cannot all have the worst input.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from standoff.compiled import in_place
from standoff.exact.native.reduce.network import ROUNDOFF, as_matrix
from standoff.exact.native.reduce.reduction import Reduced
from standoff.exact.native.rows import Floats, Integers
from standoff.exact.native.splitting import Sides

_LEAST_WIDTH = 1e-4  # of the most that u can be; rounding grows with its inverse
_SWEEPS = 12


class Layer(NamedTuple):
    """Linear functions are given by their value at the box's centre, then by half their weights."""

    sums: Floats  # units x (1 + inputs)
    direct: Floats  # the part of the margin that passes no unit
    costs: Floats  # of the units' outputs
    sizes: Floats  # of the sums: at least the absolute sum of their terms

    @classmethod
    def of(cls, reduced: Reduced) -> "Layer":
        net = reduced.net
        width = net.inputs + len(net.bias)
        margin, units = (as_matrix(rows, width).toarray() for rows in (net.margins, net.units))
        halves = np.vstack([margin, units])[:, : net.inputs] / 2
        rows = np.column_stack([np.append(net.offset, net.bias) + halves.sum(1), halves])
        return cls(rows[1:], rows[0], margin[0, net.inputs :], 2 * reduced.size)

    def margins(self, points: Floats) -> Floats:
        """At points whose inputs run from -1 to 1."""
        points = np.column_stack([np.ones(len(points)), points])
        return np.asarray(points @ self.direct + np.maximum(points @ self.sums.T, 0) @ self.costs)

    def signed(self, sides: Sides) -> NDArray[np.bool_]:
        return np.asarray((self.costs < 0) & (sides == 0))

    def slope_range(self, sides: Sides) -> tuple[Floats, Floats]:
        """Of the lines under `cost * output`. A signed unit has the half that needs no sign."""
        signed, half = self.signed(sides), self.costs / 2
        low, high = np.where(sides > 0, -np.inf, 0.0), np.where(sides < 0, np.inf, self.costs)
        return np.where(signed, half, low), np.where(signed, half, high)


class Square(NamedTuple):
    """A proved bound, with what a checker needs to find it again."""

    bound: float
    units: Integers  # the signed ones
    slopes: Floats
    widths: NDArray[np.float32]  # of each input
    shifts: Floats


def certify(layer: Layer, sides: Sides, slopes: Floats, vectors: Floats) -> Square:
    """`vectors` has a row for each unit, which stands in for its sign. The first axis is 1."""
    low, high = layer.slope_range(sides)
    slopes, units = np.fmin(np.fmax(slopes, low), high), np.flatnonzero(layer.signed(sides))
    # The first sign is that of the constant: turning all of them round changes nothing.
    rows = np.vstack(
        [layer.direct + slopes @ layer.sums, layer.costs[units, None] / 2 * layer.sums[units]]
    )
    vectors = np.vstack([np.eye(1, vectors.shape[1]), vectors[units]]).copy()
    centre, weights = rows[:, 0], rows[:, 1:]
    most = np.abs(weights).sum(0)
    lengths = np.sqrt(np.square(vectors.T @ weights).sum(0))
    widths = (np.fmax(lengths, _LEAST_WIDTH * most) + 1e-30).astype(np.float32)
    inverse = 1 / widths.astype(np.float64)
    scaled = weights * np.sqrt(inverse / 2)
    form = -(scaled @ scaled.T)
    form[0] += centre / 2
    form[:, 0] += centre / 2

    total, shifts = float(widths.sum(dtype=np.float64)), np.empty(len(form))
    _fit_shifts(form, vectors, shifts)
    mass = total + most * most @ inverse + 3 * np.abs(layer.direct).sum() + np.abs(shifts).sum()
    mass += (np.abs(slopes) + np.abs(layer.costs)) @ layer.sizes
    rounding, bound = 2 * ROUNDOFF * (sum(layer.sums.shape) + 16), -np.inf
    if np.isfinite(mass):
        shifts -= lapack.dsyevx(form + np.diag(shifts), compute_v=0, range="I", iu=1)[0][0]
        # Half of what the bound has to spare keeps the form clear of singular.
        shifts += (max(-shifts.sum() - total / 2, 0) / 2 + rounding * mass) / len(form)
        bound = _least_of(form, shifts, rounding) - total / 2 - rounding * mass
    return Square(bound if np.isfinite(bound) else -np.inf, units, slopes, widths, shifts)


def _least_of(form: Floats, shifts: Floats, rounding: float) -> float:
    """At any signs. A factor times itself is nowhere negative, however the factoring went."""
    factor = lapack.dpotrf(form + np.diag(shifts), lower=True)[0]
    left = form - factor @ factor.T
    trace = left.trace()
    np.fill_diagonal(left, 0)
    return float(trace - np.abs(left).sum() - rounding * np.square(np.abs(factor).sum(0)).sum())


@in_place
def _fit_shifts(form: Floats, vectors: Floats, shifts: Floats) -> None:
    """Turn each vector to where the form is least, and read off the shifts that fit there."""
    count, rank = vectors.shape
    for _ in range(_SWEEPS):
        for j in range(count):
            length = 1e-300
            for axis in range(rank):
                vectors[j, axis] = pull = 0.0
                for k in range(count):
                    pull -= form[j, k] * vectors[k, axis]
                vectors[j, axis] = pull
                length += pull * pull
            length = np.sqrt(length)
            for axis in range(rank):
                vectors[j, axis] /= length
            shifts[j] = length - form[j, j]
