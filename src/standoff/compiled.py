"""Typed decorators for numba kernels."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numba
from numba.extending import is_jitted

Params = ParamSpec("Params")
Result = TypeVar("Result")


def compiled(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Compile on first use and cache on disk.

    Sums may be reordered and fused so that they vectorise. NaN and infinity keep their meaning.
    """
    return _compile(function)


def in_place(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """As `compiled`, for a kernel that makes no arrays and so need not count references."""
    return _compile(function, _nrt=False)


def _compile(function: Callable[Params, Result], **options: bool) -> Callable[Params, Result]:
    # numba notices a change to a kernel's own file, but not to the kernels that it imports.
    function.__qualname__ += "_" + _digest(function.__module__)
    jit = numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}, **options
    )
    return cast(Callable[Params, Result], jit(function))


@cache
def _digest(name: str) -> str:
    """Covers a module's source and that of every kernel that it can reach."""
    module = sys.modules[name]
    callees = {value.__module__ for value in vars(module).values() if is_jitted(value)} - {name}
    digests = "".join(map(_digest, sorted(callees)))
    source = Path(inspect.getfile(module)).read_bytes()
    return hashlib.sha256(source + digests.encode()).hexdigest()[:8]
