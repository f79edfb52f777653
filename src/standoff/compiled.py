"""Typed decorators for numba kernels."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

Params = ParamSpec("Params")
Result = TypeVar("Result")


def compiled(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Compile on first use and cache on disk.

    Sums may be reordered and fused so that they vectorise. NaN and infinity keep their meaning.
    """
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
    return cast(Callable[Params, Result], jit(function))
