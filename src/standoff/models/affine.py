"""Tensors whose elements are affine in a graph's values, and the graph that grows under them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from standoff.errors import UnsupportedModelError
from standoff.models.graph import ReluGraph

Shape = tuple[int, ...]
Index = NDArray[np.int64]

MAX_UNITS = 2_000_000
MAX_WEIGHTS = 50_000_000
# A product is multiplied out unless it has this many times the entries of its factors, and is big.
FILL_RATIO = 4
FILL_ALLOWANCE = 1_000_000


def refuse(cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"{cause}, so it cannot be solved exactly; use `attack` instead")


def check_size(units: int = 0, weights: int = 0) -> None:
    if units > MAX_UNITS:
        raise refuse(f"the model has more than {MAX_UNITS:,} units")
    if weights > MAX_WEIGHTS:
        raise refuse(f"the model has more than {MAX_WEIGHTS:,} connections")


def _widen(rows: sparse.csr_array, width: int) -> sparse.csr_array:
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], width))


def _stack(blocks: Sequence[sparse.csr_array]) -> sparse.csr_array:
    width = max(block.shape[1] for block in blocks)
    return sparse.vstack([_widen(block, width) for block in blocks], format="csr")


def diagonal(entries: ArrayLike) -> sparse.csr_array:
    return sparse.diags_array(np.ravel(entries).astype(np.float64), format="csr")


@dataclass(frozen=True, eq=False)
class Affine:
    """A row for each element, in C order. Column 0 is the constant, then come the values."""

    rows: sparse.csr_array
    shape: Shape

    __array_ufunc__ = None  # so that `array * affine` comes here

    @staticmethod
    def of(value: "Affine | ArrayLike") -> "Affine":
        if isinstance(value, Affine):
            return value
        array = np.asarray(value, np.float64)
        return Affine(sparse.csr_array(array.reshape(-1, 1)), array.shape)

    @staticmethod
    def join(parts: Sequence["Affine"]) -> "Affine":
        """All the elements of `parts`, along one axis."""
        rows = _stack([part.rows for part in parts])
        return Affine(rows, (rows.shape[0],))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def positions(self) -> Index:
        return np.arange(self.size).reshape(self.shape)

    @property
    def constants(self) -> NDArray[np.float64]:
        return np.asarray(self.rows[:, :1].toarray()).ravel()

    @property
    def terms(self) -> Index:
        """How many values each element reads."""
        return np.asarray(np.diff(self.rows.indptr) - (self.constants != 0))

    def take(self, positions: Index) -> "Affine":
        if np.array_equal(positions.ravel(), np.arange(self.size)):
            return Affine(self.rows, positions.shape)
        return Affine(self.rows[positions.ravel()], positions.shape)

    def put(self, positions: Index, elements: "Affine") -> "Affine":
        picks = np.arange(self.size)
        picks[positions.ravel()] = self.size + np.arange(elements.size)
        return Affine.join([self, elements]).take(picks.reshape(self.shape))

    def broadcast(self, shape: Shape) -> "Affine":
        return self.take(np.broadcast_to(self.positions, shape))

    def __add__(self, other: "Affine | ArrayLike") -> "Affine":
        other = Affine.of(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        width = max(self.rows.shape[1], other.rows.shape[1])
        left, right = (_widen(side.broadcast(shape).rows, width) for side in (self, other))
        return Affine(left + right, shape)

    def __mul__(self, factor: ArrayLike) -> "Affine":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        return Affine(diagonal(np.broadcast_to(factor, shape)) @ self.broadcast(shape).rows, shape)

    def __neg__(self) -> "Affine":
        return Affine(-self.rows, self.shape)

    def __sub__(self, other: "Affine | ArrayLike") -> "Affine":
        return self + -Affine.of(other)


class GraphBuilder:
    """Collects units, a block at a time, and turns those that the logits need into a graph."""

    def __init__(self, input_shape: Shape) -> None:
        inputs = math.prod(input_shape)
        check_size(units=inputs)
        self.input = Affine(sparse.eye_array(inputs, inputs + 1, k=1, format="csr"), input_shape)
        self._blocks: list[sparse.csr_array] = []
        self._starts = [inputs + 1]  # the first column of each block, then the next free one
        self._rectified = np.zeros(inputs + 1, bool)  # by column

    def linear(self, matrix: sparse.csr_array, x: Affine, shape: Shape) -> Affine:
        """`matrix` times the flattened x."""
        sample = matrix[np.linspace(0, matrix.shape[0] - 1, 32).astype(int)]
        expected = (sample @ x.rows).nnz * matrix.shape[0] / 32
        if expected > FILL_RATIO * (matrix.nnz + x.rows.nnz) + FILL_ALLOWANCE:
            x = self._name(x, np.flatnonzero(x.terms > 1), rectified=False)
        return Affine(matrix @ x.rows, shape)

    def relu(self, x: Affine) -> Affine:
        constants, terms = x.constants, x.terms
        if (negative := np.flatnonzero((terms == 0) & (constants < 0))).size:
            x = x.put(negative, Affine.of(np.zeros(negative.size)))
        return self._name(x, np.flatnonzero(~self._is_own_relu(x)), rectified=True)

    def maximum(self, x: Affine) -> Affine:
        """The largest element along the last axis, as a balanced tree of b + ReLU(a - b)."""
        # The largest of several ReLUs is the ReLU of the largest, which needs one unit, not many.
        rectified = bool(self._is_own_relu(x).all())
        if rectified:
            x = self._before_relu(x)
        while (count := x.shape[-1]) > 1:
            positions, half = x.positions, count // 2
            a, b = x.take(positions[..., :half]), x.take(positions[..., half : 2 * half])
            x = x.put(positions[..., half : 2 * half], b + self.relu(a - b))
            x = x.take(positions[..., half:])
        x = Affine(x.rows, x.shape[:-1])
        return self.relu(x) if rectified else x

    def finish(self, logits: Affine) -> ReluGraph:
        first, width = self._starts[0], self._starts[-1]
        blocks = list(zip(self._starts, self._blocks, strict=False))
        needed = np.zeros(width, bool)
        needed[logits.rows.indices] = True
        for start, block in reversed(blocks):
            needed[block[needed[start : start + block.shape[0]]].indices] = True
        depth = np.zeros(width, np.int64)
        for start, block in blocks:
            deepest = np.maximum.reduceat(depth[block.indices], block.indptr[:-1])
            depth[start : start + block.shape[0]] = deepest + 1
        kept = first + np.flatnonzero(needed[first:])
        kept = kept[np.argsort(depth[kept], kind="stable")]
        columns = np.concatenate([np.arange(1, first), kept])

        def split(rows: sparse.csr_array) -> tuple[sparse.csr_array, NDArray[np.float64]]:
            weights = _widen(rows, width)[:, columns]
            weights.sort_indices()
            return weights, rows[:, :1].toarray().ravel()

        units = _stack([sparse.csr_array((0, width)), *self._blocks])[kept - first]
        layer_starts = np.unique(depth[kept], return_index=True)[1]
        return ReluGraph(
            first - 1,
            *split(units),
            self._rectified[kept],
            np.append(layer_starts, len(kept)).astype(np.int64),
            *split(logits.rows),
        )

    def _name(self, x: Affine, positions: Index, *, rectified: bool) -> Affine:
        """Give each of these elements of x a unit of its own."""
        count, start = positions.size, self._starts[-1]
        if not count:
            return x
        self._blocks.append(x.take(positions).rows)
        self._starts.append(start + count)
        self._rectified = np.append(self._rectified, np.full(count, rectified))
        check_size(start + count, sum(block.nnz for block in self._blocks))
        outputs = sparse.eye_array(count, start + count, k=start, format="csr")
        return (
            Affine(outputs, x.shape)
            if count == x.size
            else x.put(positions, Affine(outputs, (count,)))
        )

    def _is_own_relu(self, x: Affine) -> NDArray[np.bool_]:
        """Which elements are a constant of at least 0, or a positive multiple of one ReLU."""
        rows, entries = x.rows, np.diff(x.rows.indptr)
        found: NDArray[np.bool_] = entries == 0
        only = rows.indptr[:-1][entries == 1]
        columns = rows.indices[only]
        found[entries == 1] = (rows.data[only] > 0) & (self._rectified[columns] | (columns == 0))
        return found

    def _before_relu(self, x: Affine) -> Affine:
        """What went into the ReLUs that x consists of."""
        width = self._starts[-1]
        sources = _stack([sparse.eye_array(self._starts[0], width, format="csr"), *self._blocks])
        return Affine(_widen(x.rows, width) @ sources, x.shape)
