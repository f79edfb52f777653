"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from standoff.exact.backends import BACKENDS
from standoff.question import norms

if TYPE_CHECKING:
    from standoff.models.options import ModelOptions


class SplitName(StrEnum):
    train = "train"
    test = "test"


def choices(title: str, names: Iterable[str]) -> Any:
    """The names in a table, as the enumeration that typer wants."""
    return StrEnum(title, {name.replace("-", "_"): name for name in names})


NormName: Any = choices("NormName", norms.NORMS)
SolverName: Any = choices("SolverName", BACKENDS)


def _positive(value: float) -> float:
    if not 0 < value < float("inf"):
        raise typer.BadParameter("must be a positive number")
    return value


ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An ONNX file, a trained .safetensors file, module:factory, or a transformers or "
        "timm classifier by its folder or hub name.",
    ),
]
DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="An .npz, .npy, CSV or Parquet file, a photo, a folder of images, a dataset's "
        "official folder, or one of demo, mnist, fashion-mnist and cifar10.",
    ),
]
Weights = Annotated[Path | None, typer.Option(help="The weights of a module:factory model.")]
OwnCopies = Annotated[
    list[str] | None,
    typer.Option(
        "--data",
        help="For a slim export: a copy of each dataset, by repeating this. Default: download it.",
    ),
]
Indices = Annotated[
    str | None, typer.Option(help="The inputs to take, such as 250:275 or 3,8,21. Default: all.")
]
Split = Annotated[SplitName, typer.Option(case_sensitive=False, help="The part of the dataset.")]
DomainOption = Annotated[
    str | None,
    typer.Option(
        help="The range of inputs: LOW,HIGH; `data`, for each feature's own; or an .npz or JSON "
        "file with `low` and `high` for each feature or channel. An end may be inf. Default: 0,1."
    ),
]
LabelColumn = Annotated[
    str | None,
    typer.Option(help="The column of a table that holds labels: its name, first, last or none."),
]
IgnoreColumns = Annotated[
    str | None, typer.Option(help="Columns of a table that are no features, such as id,remarks.")
]
Decimal = Annotated[
    str | None, typer.Option(help="A table's decimal mark, . or , where its numbers leave doubt.")
]
Resize = Annotated[
    str | None,
    typer.Option(help="Scale images to cover 224, or HEIGHTxWIDTH, and crop them to it."),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A .csv or .parquet file. Default: print a summary."),
]
Examples = Annotated[
    Path | None,
    typer.Option(
        help="Save the witnesses: in an .npz file as `index` and `x`, or in a .csv file as rows "
        "beside their inputs."
    ),
]
StoreOption = Annotated[
    Path | None,
    typer.Option(help="The folder of saved work. Default: OUTPUT.store; none without -o."),
]
Workers = Annotated[int, typer.Option(min=1, help="Processes that work side by side.")]
TimeLimit = Annotated[
    float, typer.Option(callback=_positive, help="Seconds for all the work on one input.")
]
Solver = Annotated[SolverName, typer.Option(case_sensitive=False, help="The complete search.")]
Norm = Annotated[NormName, typer.Option(case_sensitive=False, help="The norm of distances.")]
Scale = Annotated[
    str | None,
    typer.Option(
        help="Measure each feature's change in its own units: `std` or `range` over the data, or a "
        "JSON file with a list, or names with numbers. 0 fixes a feature."
    ),
]
PoolOption = Annotated[
    str, typer.Option(help="fast, balanced, strong, another built-in pool, or a YAML file.")
]
Calls = Annotated[
    int | None,
    typer.Option(min=100, help="The most model calls that `fast` spends on an input; else 1000."),
]
Levels = Annotated[
    int | None,
    typer.Option(
        min=2, help="Keep witnesses to this many values a feature: 256 survives saving as PNG."
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="The seed of all random choices.")]
Target = Annotated[
    int | None, typer.Option(min=0, help="Seek the nearest input of this class alone.")
]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
ScheduleOption = Annotated[
    str | None,
    typer.Option(help="For a MILP solver: `paper`, or a YAML file of changes to that schedule."),
]
Ray = Annotated[
    str | None,
    typer.Option(help="Run the workers on Ray: `local`, or an existing cluster's HOST:PORT."),
]


@dataclass(frozen=True)
class ModelReading:
    """The options that say how to read a model. `spread` makes each field an option."""

    mean: Annotated[
        str | None,
        typer.Option(
            help="Subtract this from inputs before the model: one number, or one for each channel "
            "or feature. Distances stay in the data's units."
        ),
    ] = None
    std: Annotated[str | None, typer.Option(help="Then divide by this, given likewise.")] = None
    logits: Annotated[
        str | None,
        typer.Option(help="Of several outputs, the one with the logits: its name or place from 0."),
    ] = None

    def model_options(self) -> "ModelOptions":
        from standoff.models.options import ModelOptions

        return ModelOptions.of(self.mean, self.std, self.logits)


@dataclass(frozen=True)
class Reading(ModelReading):
    """The options that say how to read a model and its data."""

    weights: Weights = None
    split: Split = SplitName.test
    domain: DomainOption = None
    label_column: LabelColumn = None
    ignore_columns: IgnoreColumns = None
    decimal: Decimal = None
    resize: Resize = None

    @property
    def files(self) -> list[str | Path | None]:
        """What may be a file, which no output must replace."""
        return [self.weights, self.domain]


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """For typer: a command's parameter `reading` becomes an option for each of its fields."""
    if "reading" not in command.__annotations__:
        return command
    own = dict(inspect.signature(command, eval_str=True).parameters)
    group = own.pop("reading").annotation
    fields = inspect.signature(group).parameters

    def gather(**given: Any) -> None:
        command(reading=group(**{name: given.pop(name) for name in fields}), **given)

    options = [*own.values(), *(each.replace(kind=each.KEYWORD_ONLY) for each in fields.values())]
    gather.__doc__ = command.__doc__
    gather.__annotations__ = {option.name: option.annotation for option in options}
    vars(gather)["__signature__"] = inspect.Signature(options)
    return gather
