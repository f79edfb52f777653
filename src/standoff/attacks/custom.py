"""A user's own attack, named as `module:callable`. docs/attacks.md gives its signature."""

import inspect
import sys
from collections.abc import Callable
from functools import reduce

from torch import Tensor

from standoff.attacks.batch import Batch
from standoff.attacks.external import Watched, run_external, shaped
from standoff.attacks.specs import Custom
from standoff.errors import StandoffError
from standoff.models.importing import import_source


def run(batch: Batch, spec: Custom) -> None:
    function = _load(spec)
    parameters = inspect.signature(function).parameters
    if batch.target is not None and "targeted" not in parameters:
        raise StandoffError(f"{spec.name} cannot aim at a target class: it has no `targeted`")
    takes_radius = "epsilon" in parameters and "epsilon" not in spec.arguments

    def attack(batch: Batch, radius: float | None) -> Tensor:
        known = {
            "targeted": batch.target is not None,
            "norm": batch.norm,
            "low": batch.low.view(batch.shape).clone(),
            "high": batch.high.view(batch.shape).clone(),
            "seeds": batch.seeds.clone(),
            "epsilon": radius,
        }
        options = {key: known[key] for key in known.keys() & parameters.keys()} | spec.arguments
        return function(Watched(batch), shaped(batch, batch.x), batch.labels.clone(), **options)

    run_external(batch, spec, attack, takes_radius)


def _load(spec: Custom) -> Callable[..., Tensor]:
    module, _, attribute = spec.name.partition(":")
    try:
        if module.endswith(".py") or module == spec.source.stem:
            loaded = import_source(str(spec.source))
        else:  # in a package, which a worker in another folder would not find by itself
            root = spec.source.parents[module.count(".") + (spec.source.stem == "__init__")]
            if str(root) not in sys.path:
                sys.path.append(str(root))
            loaded = import_source(module)
        function = reduce(getattr, attribute.split("."), loaded)
    except Exception as error:
        raise StandoffError(f"cannot load {spec.name}: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise StandoffError(f"{spec.name} is not callable")
    return function
