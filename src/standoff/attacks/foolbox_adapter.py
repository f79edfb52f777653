"""Any Foolbox attack, by name."""

import inspect
from typing import Any

import foolbox
from torch import Tensor

from standoff.attacks.batch import Batch
from standoff.attacks.external import Watched, outer_bounds, run_external, shaped
from standoff.attacks.specs import Foolbox
from standoff.errors import StandoffError


def run(batch: Batch, spec: Foolbox) -> None:
    kind: Any = getattr(foolbox.attacks, spec.name, None)
    if foolbox.Attack not in getattr(kind, "__mro__", ()):
        raise StandoffError(f"Foolbox has no attack {spec.name!r}")
    arguments = dict(spec.arguments)
    if "distance" in inspect.signature(kind).parameters:
        arguments["distance"] = getattr(
            foolbox.distances, str(arguments.get("distance", batch.norm))
        )

    def attack(batch: Batch, radius: float | None) -> Tensor:
        options = {} if radius is None else {"epsilon": radius}
        inputs = shaped(batch, batch.x)
        found: Tensor = kind(**arguments).run(
            wrap(Watched(batch)), inputs, criterion(batch), **options
        )
        return found

    run_external(batch, spec, attack, issubclass(kind, foolbox.attacks.base.FixedEpsilonAttack))


def wrap(model: Watched) -> Any:
    return foolbox.PyTorchModel(model, outer_bounds(model.batch), device=model.batch.x.device)


def criterion(batch: Batch) -> Any:
    if batch.target is None:
        return foolbox.Misclassification(batch.prediction)
    return foolbox.TargetedMisclassification(batch.target)
