"""Convolution and pooling windows, as positions and as sparse matrices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from standoff.models.affine import Index, Shape, check_size

PADDING = -1


def window_positions(
    source: Shape,
    result: Shape,
    kernel: Sequence[int],
    stride: ArrayLike,
    padding: ArrayLike,
    dilation: ArrayLike,
) -> Index:
    """The flat positions under a kernel that slides over the last axes of `source`.

    The last axis of the answer runs over the kernel; the axes before it are those of `source`,
    with the sizes of `result` where the kernel slides.
    """
    rank = len(kernel)
    steps, before, gaps = (np.broadcast_to(given, rank) for given in (stride, padding, dilation))
    extent = (np.asarray(kernel) - 1) * gaps + 1
    reach = (np.asarray(result[-rank:]) - 1) * steps + extent
    after = np.maximum(reach - before - source[-rank:], 0)
    margins = [(0, 0)] * (len(source) - rank) + list(zip(before, after, strict=True))
    padded = np.pad(np.arange(math.prod(source)).reshape(source), margins, constant_values=PADDING)
    every: Any = sliding_window_view(padded, tuple(extent), tuple(range(-rank, 0)))
    places = [slice(0, size * step, step) for size, step in zip(result[-rank:], steps, strict=True)]
    chosen = every[(..., *places, *(slice(None, None, gap) for gap in gaps))]
    check_size(weights=chosen.size)
    return np.asarray(chosen.reshape(*chosen.shape[:-rank], -1))


def weighted_sums(positions: Index, weights: ArrayLike, width: int) -> sparse.csr_array:
    """The matrix that sums weights times elements over the last axis; padding counts as 0."""
    positions, weights = np.broadcast_arrays(positions.astype(np.int32), weights)
    check_size(weights=positions.size)
    present = (positions != PADDING) & (weights != 0)
    row_starts = np.append(0, np.cumsum(present.sum(-1))).astype(np.int32)
    entries = (weights[present].astype(np.float64), positions[present], row_starts)
    return sparse.csr_array(entries, (len(row_starts) - 1, width))


def convolution_matrix(
    source: Shape,
    result: Shape,
    weight: NDArray[np.float64],
    stride: ArrayLike,
    padding: ArrayLike,
    dilation: ArrayLike,
    groups: int,
) -> sparse.csr_array:
    batch, places = source[0], math.prod(result[2:])
    positions = window_positions(source, result, weight.shape[2:], stride, padding, dilation)
    # Both become (batch, group, output channel, place, input channel and kernel).
    positions = positions.reshape(batch, groups, 1, weight.shape[1], places, -1).swapaxes(3, 4)
    return weighted_sums(
        positions.reshape(batch, groups, 1, places, -1),
        weight.reshape(groups, len(weight) // groups, 1, -1),
        math.prod(source),
    )
