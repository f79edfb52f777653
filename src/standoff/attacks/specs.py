"""The parameters of each attack, as a pool file gives them. Loads neither torch nor numpy.

Radii and step sizes are shares of the domain, so one pool serves pixels in [0, 1] and in [0, 255].
"""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

Norm = Literal["linf", "l2"]


def _refuse_truth_values(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("needs a number")
    return value


_Number = BeforeValidator(_refuse_truth_values)
Count = Annotated[int, _Number, Field(ge=0, le=1_000_000)]
Steps = Annotated[int, _Number, Field(ge=1, le=1_000_000)]
Size = Annotated[float, _Number, Field(gt=0)]
Factor = Annotated[float, _Number, Field(gt=0, lt=1)]


class _Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Search(_Parameters):
    """Try `start * factor**k` for each k below `decay_steps`, then bisect."""

    start: Size = 1.0
    factor: Factor = 0.75
    decay_steps: Count = 30
    bisections: Count = 20


class AttackSpec(_Parameters):
    # Raise an attack's version when its results may change: stored results carry it.
    version: ClassVar[int] = 1
    module: ClassVar[str]  # in this package; it has `run(batch, spec)`
    breadth: ClassVar[int] = 1  # its batches are this many times smaller than the default
    seed: Count = 0  # tells restarts of one attack apart


class Bim(AttackSpec):
    module = "bim"
    steps: Steps = 200
    step_size: Size = 1e-2
    search: Search = Search()


class Pgd(AttackSpec):
    module = "pgd"
    steps: Steps = 200
    step_size: Size = 1e-3
    search: Search = Search()


class FastGradient(AttackSpec):
    module = "fast_gradient"
    search: Search = Search()


class Uniform(AttackSpec):
    module = "uniform"
    draws: Steps = 200
    search: Search = Search()


class DeepFool(AttackSpec):
    module = "deepfool"
    steps: Steps = 5000
    candidates: Annotated[int, Field(ge=2)] = 10
    overshoot: Annotated[float, _Number, Field(ge=0)] = 1e-5


class Carlini(AttackSpec):
    module = "carlini"
    steps: Steps = 100
    rate: Size = 1e-2
    tau_factor: Factor = 0.9
    min_tau: Size = 1e-5
    # An input also ends once τ is under this share of its best distance; 0 runs on to `min_tau`.
    give_up_below: Annotated[float, _Number, Field(ge=0, lt=1)] = 0.75
    first_constant: Size = 1e-5
    constant_limit: Size = 20.0


class Brendel(AttackSpec):
    module = "brendel"
    steps: Steps = 200
    rate: Size = 1e-3
    rate_factor: Factor = 0.75
    rate_decays: Steps = 50
    momentum: Annotated[float, _Number, Field(ge=0, lt=1)] = 0.8
    overshoot: Size = 1.1
    bisections: Count = 20
    start_directions: Steps = 1000
    start_steps: Steps = 1000


class Smoothed(AttackSpec):
    module = "smoothed"
    breadth = 3
    calls: Annotated[int, Field(ge=100, le=1_000_000)] = 1000
    smoothing: Annotated[float, _Number, Field(ge=0)] = 1.0  # 0 gives true gradients


class External(AttackSpec):
    name: str
    arguments: dict[str, JsonValue] = {}
    search: Search | None = None  # for an attack that takes a radius


class Foolbox(External):
    module = "foolbox_adapter"


class AdverTorch(External):
    module = "advertorch_adapter"


class Custom(External):
    """`name` is `module:callable`."""

    module = "custom"
    # Where the module was found, so that a worker in another folder finds it too.
    source: Path = Field(exclude=True)


METHODS: dict[str, type[AttackSpec]] = {
    spec.module: spec
    for spec in (Bim, Brendel, Carlini, DeepFool, FastGradient, Pgd, Uniform, Smoothed)
}
LIBRARIES: dict[str, type[External]] = {"foolbox": Foolbox, "advertorch": AdverTorch}
