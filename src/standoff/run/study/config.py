"""The schema of a study's config. It loads neither torch nor Ray."""
# ruff: noqa: RUF012  (pydantic copies the defaults of fields)

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    AliasChoices,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from standoff.data.downloads import DATASETS
from standoff.data.fields import Length
from standoff.errors import StandoffError
from standoff.exact.backends import BACKENDS, check_takes
from standoff.exact.milp.schedule import PAPER, Schedule
from standoff.guard.modes import Mode
from standoff.question.norms import FloorNorm, Norm
from standoff.run.study.config_types import (
    AnyCase,
    Distinct,
    Listed,
    Location,
    Names,
    Section,
    listed,
    lowered,
)
from standoff.run.study.floor_config import FloorConfig
from standoff.training.settings import METHODS, Method, TrainingSettings, settings_for

if TYPE_CHECKING:
    from standoff.data.contents import Expected
    from standoff.data.datasets import DataOptions, Dataset


BUILT_IN_DATA = ("demo", *DATASETS)

SolverName = Annotated[Literal[*BACKENDS], AnyCase]  # type: ignore[valid-type]
NormName = Annotated[Norm, AnyCase]
# `std`, `range` or a JSON file, or what such a file would hold.
Scale = Annotated[str, Field(strict=True)] | list[float] | dict[str, float]


class TrainingConfig(TrainingSettings):
    """Settings for every method, and under a method's name, for that one alone."""

    standard: TrainingSettings | None = None
    adversarial: TrainingSettings | None = None
    relu: TrainingSettings | None = None

    def overrides(self, method: Method) -> dict[str, Any]:
        given = self.model_dump(exclude_unset=True)
        shared = {key: value for key, value in given.items() if key not in METHODS}
        return shared | (given.get(method) or {})


class Bounds(Section):
    model_config = ConfigDict(allow_inf_nan=True)

    low: float | list[float]
    high: float | list[float]

    @classmethod
    def expand(cls, value: object) -> object:
        if isinstance(value, list) and len(value) == 2:
            return {"low": value[0], "high": value[1]}
        return value


class DatasetConfig(Section):
    source: Location | None = None  # by default, the dataset's name
    train: Location | None = None  # the training data, where `source` holds none
    mirror: str | None = None
    domain: Bounds | Annotated[str, Field(strict=True)] | None = None
    scale: Scale | None = None  # by default, the study's
    label_column: str | None = None
    ignore_columns: Names = []
    decimal: str | None = None
    resize: str | list[int] | None = None
    samples: PositiveInt | None = None
    indices: str | None = None
    skip: int = Field(default=0, ge=0)
    train_limit: PositiveInt | None = None
    training: TrainingConfig = TrainingConfig()

    @classmethod
    def expand(cls, value: object) -> object:
        return {"source": value} if isinstance(value, str) else value or {}

    @field_validator("indices", mode="before")
    @classmethod
    def _join(cls, value: object) -> object:
        return ",".join(map(str, value)) if isinstance(value, list) else value

    def source_for(self, split: str) -> str:
        return str(self.train if split == "train" and self.train else self.source)

    @property
    def options(self) -> DataOptions:
        return {
            "label_column": self.label_column,
            "ignore_columns": self.ignore_columns,
            "decimal": self.decimal,
            "resize": self.resize,
        }

    def load(self, split: Literal["train", "test"], expected: Expected | None = None) -> Dataset:
        """`train` is read with the columns of `source`, and both with the classes of both."""
        from standoff.data.contents import ANYTHING
        from standoff.data.datasets import read_split

        given = self.domain
        domain = (given.low, given.high) if isinstance(given, Bounds) else given or None
        sources = {"test": str(self.source), "train": self.source_for("train")}
        return read_split(sources, split, domain, expected or ANYTHING, self.options)


def _training(name: str) -> str:
    if ":" in name:
        return name
    if name.lower() not in METHODS:
        raise ValueError(f"input should be {', '.join(METHODS)} or file.py:function")
    return name.lower()


class Grid(Section):
    datasets: Names = []
    architectures: Names = ["a", "b", "c"]
    trainings: Annotated[list[Annotated[str, AfterValidator(_training)]], Listed, Distinct] = list(
        METHODS
    )
    seeds: Annotated[list[NonNegativeInt], Listed, Distinct] = []  # by default, the study's


class GivenModel(Section):
    model: Location = Field(validation_alias=AliasChoices("model", "file"))
    weights: Location | None = None
    dataset: str | None = None  # may be left out where the config has one dataset
    mean: Annotated[list[float], Listed] | None = None
    std: Annotated[list[PositiveFloat], Listed] | None = None
    logits: str | None = None

    @classmethod
    def expand(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str) else value


class ExactConfig(Section):
    solver: SolverName = "native"
    schedule: Schedule | None = None
    time_limits: Annotated[list[PositiveFloat], Listed, Distinct, AfterValidator(sorted)] = Field(
        default=[10.0, 120.0], validation_alias=AliasChoices("time_limits", "time_limit")
    )
    cross_check: Annotated[list[SolverName], Listed, Distinct] = []
    cross_check_time_limit: PositiveFloat = 120.0
    gurobi_sessions: PositiveInt | None = None
    patience_minutes: float = Field(default=30, ge=0)

    @classmethod
    def expand(cls, value: object) -> object:
        if value is False or lowered(value) in ("off", "none"):
            return {"time_limits": []}
        if lowered(value) == "paper":
            # Room for the four explorations, the main run and their tightening.
            return {"solver": "mipverify-gurobi", "schedule": "paper", "time_limits": [14_400]}
        return {"solver": value} if isinstance(value, str) else value

    @field_validator("schedule", mode="before")
    @classmethod
    def _named_schedule(cls, value: object) -> object:
        return PAPER if lowered(value) == "paper" else value

    def schedule_for(self, solver: str) -> Schedule | None:
        return None if solver == "native" else self.schedule


class GuardConfig(Section):
    mode: Annotated[Mode, AnyCase] = "exact"
    time_limit: PositiveFloat = 60.0
    pool: str = "fast"


class Jobs(Section):
    """What jobs ask for. No result depends on it."""

    account: str | None = None
    partition: str | None = None
    gpu_partition: str | None = None
    qos: str | None = None
    gpu_type: str | None = None
    gres: str | None = None
    constraint: str | None = None
    gpu_constraint: str | None = None
    reservation: str | None = None
    gpus: int = Field(default=0, ge=0)
    require_cuda: bool = True
    cores: PositiveInt = 1
    training_cores: PositiveInt = 1
    memory_mb: PositiveInt = 3000
    memory_per_core_mb: int = Field(default=1000, ge=0)
    minutes: PositiveInt = 240
    max_memory_mb: PositiveInt = 64_000
    max_minutes: PositiveInt = 1440
    max_gpu_minutes: PositiveInt | None = None
    ray: str = Field(default="auto", pattern=r"^(auto|local|off|\S+:\d+)$")
    ray_workers: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    hang_minutes: PositiveFloat = 15.0

    @field_validator("ray", mode="before")
    @classmethod
    def _switch(cls, value: object) -> object:
        # YAML reads a bare `off` as false.
        return ("local" if value else "off") if isinstance(value, bool) else value


class Config(Section):
    title: str = "Robustness study"
    results: Location = "results"
    seed: int = Field(default=0, ge=0)
    datasets: dict[str, DatasetConfig] = {}
    grid: Grid = Grid()
    training: TrainingConfig = TrainingConfig()
    weights: Location | None = None
    models: dict[str, GivenModel] = {}
    no_code: bool = False  # refuse a factory that only a model's file names
    samples: PositiveInt = 100
    ug100: Location | None = None
    shard_size: PositiveInt | None = None  # by default, from the expected time
    norm: NormName = "linf"
    scale: Scale | None = None
    target: NonNegativeInt | None = None
    pools: Names = ["fast"]
    exact: ExactConfig = ExactConfig()
    epsilons: Annotated[list[Annotated[Length, Field(ge=0)]], Listed, Distinct] = []
    guard: GuardConfig = GuardConfig()
    certificates: bool = False  # record every proof, and check it
    floor: FloorConfig = FloorConfig()
    jobs: Jobs = Jobs()

    @classmethod
    def expand(cls, value: object) -> object:
        """The paper's solver started from the witnesses of a pool of its own."""
        if isinstance(value, dict) and lowered(value.get("exact")) == "paper":
            pools = listed(value.get("pools") or cls.model_fields["pools"].default)
            if isinstance(pools, list):
                return value | {"pools": [*pools, "milp-seeding"]}
        return value

    @field_validator("datasets", mode="before")
    @classmethod
    def _named_datasets(cls, value: object) -> object:
        names = listed(value)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return {name: {} for name in names}
        return value

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if "grid" in self.model_fields_set and not self.grid_datasets:
            raise ValueError("grid names no datasets")
        if self.certificates and self.exact.solver != "native":
            raise ValueError(
                f"certificates need the native solver: {self.exact.solver} gives no proof"
            )
        for name, model in self.models.items():
            if model.dataset is None and len(self.datasets) != 1:
                raise ValueError(f"models.{name} needs the key 'dataset'")
        return self

    @model_validator(mode="after")
    def _check_question(self) -> Self:
        exact = self.exact
        solvers = [exact.solver, *exact.cross_check] if exact.time_limits else []
        solvers += [exact.solver] if self.epsilons and self.guard.mode != "attack" else []
        scaled = self.scale is not None or any(each.scale for each in self.datasets.values())
        try:
            for solver in solvers:
                check_takes(solver, self.norm, scaled=scaled)
        except StandoffError as error:
            raise ValueError(str(error)) from None
        if self.floor.same_inputs and self.target is not None:
            raise ValueError("floor.same_inputs bounds the loss to any class, and takes no target")
        if self.floor.same_inputs and self.norm not in get_args(FloorNorm):
            raise ValueError("floor.same_inputs needs the norm linf or l2")
        return self

    @property
    def grid_datasets(self) -> list[str]:
        """A grid that names none takes all."""
        if "grid" not in self.model_fields_set:
            return []
        return self.grid.datasets or list(self.datasets)

    def dataset(self, name: str) -> DatasetConfig:
        entry = self.datasets.get(name, DatasetConfig())
        source = entry.source or name
        if source.lower() in BUILT_IN_DATA and not Path(source).exists():
            source = source.lower()
        scale = self.scale if entry.scale is None else entry.scale
        return entry.model_copy(update={"source": source, "scale": scale})

    def training_settings(self, dataset: str, method: Method) -> TrainingSettings:
        overrides = self.training.overrides(method)
        overrides |= self.dataset(dataset).training.overrides(method)
        return settings_for(dataset.lower(), **overrides)
