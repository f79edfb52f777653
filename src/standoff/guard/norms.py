"""What a guarantee in one norm gives in another (Corollary 4.2 of Marro and Lombardi)."""

import math

from standoff.errors import StandoffError

NORM_ORDERS = {"l1": 1.0, "l2": 2.0, "linf": math.inf}


def radius_in_norm(epsilon: float, guarded: float, other: float, features: int) -> float:
    """The largest ball of order `other` inside the one of order `guarded` and radius `epsilon`."""
    if not (guarded >= 1 and other >= 1):
        raise StandoffError("the order of a norm is at least 1")
    return float(epsilon * features ** min(1 / other - 1 / guarded, 0))
