"""A covariance matrix, checked and held as its principal axes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from standoff.errors import StandoffError
from standoff.floor.points import as_array

Floats = NDArray[np.float64]

MAX_FULL_FEATURES = 4096
_ASYMMETRY = 1e-6  # what rounding to float32 or to text leaves


def real_array(values: Any, name: str) -> Floats:
    try:
        array = as_array(values).astype(np.float64)
    except (TypeError, ValueError):
        raise StandoffError(f"the {name} must be numbers, in rows of one length") from None
    if not np.isfinite(array).all():
        raise StandoffError(f"the {name} has a value that is NaN or infinite")
    return array


class Covariance:
    def __init__(self, values: Any, features: int) -> None:
        """From a matrix, one variance a feature, or one for all."""
        given = np.squeeze(real_array(values, "covariance"))
        if given.shape not in ((), (features,), (features, features)):
            raise StandoffError(
                f"a covariance of shape {given.shape} does not fit a mean of {features} features"
            )
        self.axes: Floats | None = None  # in columns; None: the features' own
        if given.ndim == 2 and np.count_nonzero(given) > np.count_nonzero(given.diagonal()):
            self.variances, self.axes = _decompose(given)
            noise = features * np.finfo(np.float64).eps * abs(self.variances[-1])
        else:
            self.variances = np.full(features, given.diagonal() if given.ndim == 2 else given)
            noise = 0.0
        if self.variances.min() <= noise:
            raise StandoffError(
                "the covariance is not positive definite: its eigenvalues run from "
                f"{self.variances.min():.3g} to {self.variances.max():.3g}"
            )

    def to_axes(self, rows: Floats) -> Floats:
        return rows if self.axes is None else rows @ self.axes

    def from_axes(self, rows: Floats) -> Floats:
        return rows if self.axes is None else rows @ self.axes.T

    def power(self, rows: Floats, exponent: float) -> Floats:
        """Σ to the power, times each row."""
        return self.from_axes(self.to_axes(rows) * self.variances**exponent)

    def distance(self, vector: Floats) -> float:
        """√(yᵀΣ⁻¹y)."""
        return float(np.linalg.norm(self.to_axes(vector) / np.sqrt(self.variances)))

    def deviation(self, weights: Floats) -> float:
        """√(wᵀΣw)."""
        return float(np.linalg.norm(self.to_axes(weights) * np.sqrt(self.variances)))


def _decompose(matrix: Floats) -> tuple[Floats, Floats]:
    if len(matrix) > MAX_FULL_FEATURES:
        raise StandoffError(
            f"a full covariance may have {MAX_FULL_FEATURES:,} features, not {len(matrix):,}: "
            "use fewer features, or give the variances alone"
        )
    if np.abs(matrix - matrix.T).max() > _ASYMMETRY * np.abs(matrix).max():
        raise StandoffError("the covariance is not symmetric, so not positive definite")
    variances, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return np.asarray(variances, np.float64), np.asarray(axes, np.float64)
