"""Sparse rows, and the few operations that every kernel needs on them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from standoff.compiled import in_place

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

_BLOCK = 16


class Rows(NamedTuple):
    """Compressed rows with sorted columns. A row without gaps takes a vectorised path."""

    start: NDArray[np.uint32]
    column: NDArray[np.uint32]
    value: Floats


class Sum(NamedTuple):
    """A sum of rows in the making. Only the blocks that were touched are read back."""

    value: Floats
    touched: Flags


def empty_rows(rows: int, entries: int) -> Rows:
    return Rows(np.zeros(rows + 1, np.uint32), np.empty(entries, np.uint32), np.empty(entries))


def empty_sum(columns: int) -> Sum:
    blocks = columns // _BLOCK + 1
    return Sum(np.zeros(blocks * _BLOCK), np.zeros(blocks, np.bool_))


def from_matrix(matrix: sparse.csr_array) -> Rows:
    matrix.sum_duplicates()
    return Rows(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)


@in_place
def entries(rows: Rows, row: int) -> tuple[int, int]:
    """Where the row's entries begin, and how many there are."""
    begin = int(np.int64(rows.start[row]))
    return begin, int(np.int64(rows.start[row + 1])) - begin


@in_place
def _is_run(rows: Rows, begin: int, count: int) -> bool:
    return count > 8 and rows.column[begin] + count == rows.column[begin + count - 1] + 1


@in_place
def dot(rows: Rows, row: int, x: Floats) -> float:
    begin, count = entries(rows, row)
    total = 0.0
    if _is_run(rows, begin, count):
        first = np.int64(rows.column[begin])
        for k in range(count):
            total += rows.value[begin + k] * x[first + k]
    else:
        for k in range(count):
            total += rows.value[begin + k] * x[rows.column[begin + k]]
    return total


@in_place
def add(rows: Rows, row: int, scale: float, x: Floats) -> None:
    begin, count = entries(rows, row)
    if _is_run(rows, begin, count):
        first = np.int64(rows.column[begin])
        for k in range(count):
            x[first + k] += scale * rows.value[begin + k]
    else:
        for k in range(count):
            x[rows.column[begin + k]] += scale * rows.value[begin + k]


@in_place
def add_absolute(rows: Rows, row: int, scale: float, x: Floats) -> None:
    begin, count = entries(rows, row)
    if _is_run(rows, begin, count):
        first = np.int64(rows.column[begin])
        for k in range(count):
            x[first + k] += scale * abs(rows.value[begin + k])
    else:
        for k in range(count):
            x[rows.column[begin + k]] += scale * abs(rows.value[begin + k])


@in_place
def copy_row(source: Rows, row: int, scale: float, target: Rows, place: int) -> None:
    begin, count = entries(source, row)
    at = np.int64(target.start[place])
    for k in range(count):
        target.column[at + k] = source.column[begin + k]
        target.value[at + k] = scale * source.value[begin + k]
    target.start[place + 1] = at + count


@in_place
def store(x: Floats, rows: Rows, row: int) -> None:
    """Make a dense vector the last row."""
    at = np.int64(rows.start[row])
    for column in range(len(x)):
        rows.column[at] = column
        rows.value[at] = x[column]
        at += x[column] != 0
    rows.start[row + 1] = at
    _fill_gaps(rows, row)


@in_place
def _fill_gaps(rows: Rows, row: int) -> None:
    """Store the zeros of a last row that is nearly dense, which is then quicker to read."""
    begin, count = entries(rows, row)
    if count <= 8:
        return
    first = np.int64(rows.column[begin])
    span = rows.column[begin + count - 1] - first + 1
    if count < span < 3 * count:
        source = begin + count - 1
        for k in range(span - 1, -1, -1):
            present = rows.column[source] == first + k
            rows.value[begin + k] = rows.value[source] if present else 0.0
            rows.column[begin + k] = first + k
            source -= present
        rows.start[row + 1] = begin + span


@in_place
def include(total: Sum, column: int, amount: float) -> None:
    total.value[column] += amount
    total.touched[column // _BLOCK] = True


@in_place
def include_row(total: Sum, rows: Rows, row: int, scale: float) -> None:
    begin, count = entries(rows, row)
    if _is_run(rows, begin, count):
        add(rows, row, scale, total.value)
        first = np.int64(rows.column[begin])
        for block in range(first // _BLOCK, (first + count - 1) // _BLOCK + 1):
            total.touched[block] = True
    else:
        for k in range(count):
            include(total, rows.column[begin + k], scale * rows.value[begin + k])


@in_place
def last_before(total: Sum, column: int, floor: int) -> int:
    """The last column in [floor, column) with an entry; -1 if there is none."""
    column -= 1
    while column >= floor:
        if not total.touched[column // _BLOCK]:
            column -= column % _BLOCK
        elif total.value[column] != 0:
            return column
        column -= 1
    return -1


@in_place
def drain(total: Sum, rows: Rows, row: int) -> None:
    """Make the sum the last row, and clear it."""
    at = np.int64(rows.start[row])
    for block in range(len(total.touched)):
        if total.touched[block]:
            total.touched[block] = False
            for column in range(block * _BLOCK, (block + 1) * _BLOCK):
                rows.column[at] = column
                rows.value[at] = total.value[column]
                at += total.value[column] != 0
                total.value[column] = 0.0
    rows.start[row + 1] = at
    _fill_gaps(rows, row)


@in_place
def weighted_quantile(key: Floats, weight: Floats, count: int, wanted: float) -> float:
    """The least key up to which the weights sum to `wanted`; inf if all of them fall short.

    It takes linear time, and spoils both arrays.
    """
    above = np.inf
    while count > 0:
        pivot = key[count // 2]
        under = 0.0
        for k in range(count):
            under += weight[k] if key[k] <= pivot else 0.0
        side = 1.0
        if under >= wanted:
            above, side = pivot, -1.0
        else:
            wanted -= under
        kept = np.uint64(0)
        for k in range(count):
            candidate = key[k]
            key[kept], weight[kept] = candidate, weight[k]
            kept += np.uint64(side * (candidate - pivot) > 0)
        count = int(np.int64(kept))
    return above
