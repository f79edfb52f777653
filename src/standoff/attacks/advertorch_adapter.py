"""Any AdverTorch attack, by name."""

import importlib
import inspect
import sys
from types import ModuleType
from typing import Any

from torch import Tensor

from standoff.attacks.batch import Batch
from standoff.attacks.external import Watched, outer_bounds, run_external, shaped
from standoff.attacks.specs import AdverTorch
from standoff.errors import StandoffError


def run(batch: Batch, spec: AdverTorch) -> None:
    library = import_attacks()
    kind: Any = getattr(library, spec.name, None)
    if library.Attack not in getattr(kind, "__mro__", ()):
        raise StandoffError(f"AdverTorch has no attack {spec.name!r}")
    parameters = inspect.signature(kind).parameters
    if batch.target is not None and "targeted" not in parameters:
        raise StandoffError(f"{spec.name} cannot aim at a target class")
    low, high = outer_bounds(batch)
    known = {
        "clip_min": low,
        "clip_max": high,
        "targeted": batch.target is not None,
        "num_classes": batch.logits.shape[1],
    }
    arguments = {key: known[key] for key in known.keys() & parameters.keys()} | spec.arguments

    def attack(batch: Batch, radius: float | None) -> Tensor:
        options = {} if radius is None else {"eps": radius}
        adversary = kind(Watched(batch), **(arguments | options))
        points: Tensor = adversary.perturb(shaped(batch, batch.x), batch.labels)
        return points

    # An `eps` that defaults to None is only a cap on an attack that finds its own radius.
    takes_radius = "eps" in parameters and parameters["eps"].default is not None
    run_external(batch, spec, attack, takes_radius and "eps" not in arguments)


def import_attacks() -> Any:
    """AdverTorch wants a function that torch has dropped, and torchvision for its defences."""
    gradcheck = importlib.import_module("torch.autograd.gradcheck")
    vars(gradcheck).setdefault("zero_gradients", _zero_gradients)
    placeholder = ModuleType("advertorch.defenses")
    sys.modules.setdefault(placeholder.__name__, placeholder)
    try:
        return importlib.import_module("advertorch.attacks")
    finally:
        if sys.modules[placeholder.__name__] is placeholder:
            del sys.modules[placeholder.__name__]


def _zero_gradients(tensor: Tensor) -> None:
    if tensor.grad is not None:
        tensor.grad.detach_().zero_()
