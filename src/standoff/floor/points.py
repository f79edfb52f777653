"""The labelled points of a floor: checked, chosen, and read as whole numbers where they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from standoff.errors import StandoffError

# The conflict graph takes a bit for each pair of points: 1.25 GB at this many.
MAX_POINTS = 100_000
MAX_VALUES = 250_000_000
_MAX_MAGNITUDE = 1e100
PIXEL_SCALE = 255
_SCALES = (1, PIXEL_SCALE, 10, 100, 256, 10**3, 10**4, 10**5, 10**6)
_BLOCK_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class Points:
    """Data as it was given, and the points chosen from it."""

    x: NDArray[Any]
    y: NDArray[Any]
    index: NDArray[np.int64]  # of the chosen points, one class after another
    classes: tuple[Any, ...]
    counts: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.index)

    def features(self) -> NDArray[Any]:
        """A row for each chosen point."""
        rows = self.x[self.index].reshape(len(self), -1)
        if rows.dtype.kind == "f":
            _check_finite(rows, self.index)
        return rows


def as_array(values: Any) -> NDArray[Any]:
    """Arrays, lists and tensors alike, without loading torch."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def in_input_units(x: NDArray[Any]) -> NDArray[np.float64]:
    return x / PIXEL_SCALE if x.dtype == np.uint8 else x.astype(np.float64)


def choose_points(x: Any, y: Any, classes: Sequence[Any] | None, per_class: int | None) -> Points:
    """The first `per_class` points of each class; by default, all points of all classes."""
    x, y = as_array(x), as_array(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1 or x.shape[:1] != y.shape or x.size == 0:
        raise StandoffError(f"expected one label a point, but x has shape {x.shape}, y {y.shape}")
    if x.dtype.kind not in "biuf":
        raise StandoffError(f"features must be real numbers, not {x.dtype}")
    if y.dtype.kind == "f" and np.isnan(y).any():
        raise StandoffError(f"the label of point {np.isnan(y).argmax()} is NaN")

    members = _members(y, classes, per_class)
    index = np.concatenate(list(members.values()))
    if len(index) > MAX_POINTS or len(index) * x[0].size > MAX_VALUES:
        raise StandoffError(
            f"{len(index):,} points of {x[0].size:,} features are past the limit of "
            f"{MAX_POINTS:,} points and {MAX_VALUES:,} values in all: "
            "take fewer classes (--classes) or fewer points of each (--per-class)"
        )
    return Points(x, y, index, tuple(members), tuple(map(len, members.values())))


def _members(
    y: NDArray[Any], classes: Sequence[Any] | None, per_class: int | None
) -> dict[Any, NDArray[np.int64]]:
    if per_class is not None and per_class < 1:
        raise StandoffError(f"the number of points a class must be at least 1, not {per_class}")
    order = np.argsort(y, kind="stable")
    present, starts = np.unique(y[order], return_index=True)
    found = dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))
    members = {}
    for label in found if classes is None else as_array(classes).reshape(-1).tolist():
        if label not in found:
            listed = ", ".join(map(str, present[:20])) + ", ..." * (len(present) > 20)
            raise StandoffError(f"class {label} is absent from the data, which has {listed}")
        if label in members:
            raise StandoffError(f"class {label} is named twice")
        if per_class is not None and len(found[label]) < per_class:
            raise StandoffError(
                f"class {label} has only {len(found[label]):,} points, "
                f"fewer than the {per_class:,} asked for"
            )
        members[label] = found[label][:per_class]
    if len(members) < 2:
        raise StandoffError(f"a floor needs at least two classes, not {len(members)}")
    return members


def _check_finite(x: NDArray[Any], index: NDArray[np.int64]) -> None:
    largest = np.maximum(x.max(axis=1), -x.min(axis=1)).astype(np.float64)
    usable = largest <= _MAX_MAGNITUDE
    if not usable.all():
        row = usable.argmin()
        fault = "NaN" if np.isnan(largest[row]) else f"infinite or beyond {_MAX_MAGNITUDE:g}"
        raise StandoffError(f"point {index[row]} has a feature that is {fault}")


def whole_numbers(x: NDArray[Any]) -> tuple[NDArray[Any], int] | None:
    """The points times a scale that makes them whole, with that scale, if there is one.

    This recovers 8-bit pixels and short decimals from the floats that they were rounded to.
    """
    if x.dtype.kind != "f":
        return (x, PIXEL_SCALE) if x.dtype == np.uint8 else (x.astype(np.float64), 1)
    rows = max(1, _BLOCK_VALUES // x.shape[1])
    least, most = float(x.min()), float(x.max())
    working = np.promote_types(x.dtype, np.float32)
    for scale in _SCALES:
        whole = np.empty(x.shape, np.uint8 if least >= 0 and most * scale < 255.5 else np.float64)
        for start in range(0, len(x), rows):
            block = x[start : start + rows]
            with np.errstate(over="ignore"):
                scaled = np.rint(block.astype(working, copy=False) * scale)
                if not _rounds_to(scaled, scale, block):
                    break
            whole[start : start + rows] = scaled
        else:
            return whole, scale
    return None


def _rounds_to(whole: NDArray[Any], scale: int, x: NDArray[Any]) -> bool:
    """Whether `x` is `whole / scale` in its own precision, or was so in float32."""
    for precision in dict.fromkeys((x.dtype, np.dtype(np.float32))):
        # Any float lies on a grid that is finer than its precision, which would prove nothing.
        if scale > 1 and np.abs(whole).max() > 0.5 / np.finfo(precision).eps:
            continue
        rounded = whole.astype(precision, copy=False)
        if np.array_equal(rounded / scale, x):
            return True
        if scale == PIXEL_SCALE and np.array_equal(rounded * (1 / scale), x):
            return True
    return False
