"""How far each input lies from a classifier's decision boundary."""

import importlib
import sys
from types import ModuleType

# Loaded on first use, so that importing the package loads neither torch nor numba.
_HOMES = {
    "attack": "standoff.attacks.api",
    "AttackResult": "standoff.attacks.api",
    "exact": "standoff.exact.api",
    "ExactResult": "standoff.exact.api",
    "guard": "standoff.guard.api",
    "Guard": "standoff.guard.api",
    "GuardResult": "standoff.guard.api",
    "floor": "standoff.floor.api",
    "FloorResult": "standoff.floor.api",
    "gaussian_floor": "standoff.floor.gaussian",
    "sample_complexity": "standoff.floor.learning",
    "load_model": "standoff.models.loading",
    "StandoffError": "standoff.errors",
    "StandoffWarning": "standoff.errors",
}

__all__ = list(_HOMES)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'standoff' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the subpackage `exact` must not hide the function `exact`.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
