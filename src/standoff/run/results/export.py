"""A run as a benchmark that others can use."""

import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from standoff.analysis.benchmark import (
    MANIFEST,
    PARTS,
    network_file,
    write_model_examples,
    write_tables,
)
from standoff.analysis.study import Examples, Study
from standoff.errors import StandoffError, StandoffWarning
from standoff.models.saving import export_onnx
from standoff.run.results.sources import load_network, read_source
from standoff.run.stages.tasks import classify
from standoff.run.study.plan import Results, is_results_folder


def export(source: Path, folder: Path, *, slim: bool = False, data: Sequence[str] = ()) -> Study:
    """Nothing in `folder` changes until all is written. An earlier export there is replaced."""
    if folder.exists() and not (folder / MANIFEST).exists() and any(folder.iterdir()):
        raise StandoffError(f"{folder} already holds other files; export to a new or empty folder")
    study = read_source(source, every_example=True, data=data)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.resolve().parent, prefix=".export-") as scratch:
        fresh = Path(scratch) / "new"
        write_tables(study, fresh, slim=slim)
        kept = _kept_networks(source)
        for model in study.examples:
            examples = study.examples[model]
            _write_network(source, study, model, examples, fresh, kept)
            write_model_examples(study, fresh, model, examples, slim=slim)
            del examples  # before the next model's are read
        _move_into(fresh, folder, Path(scratch))
    return study


def _write_network(
    source: Path,
    study: Study,
    model: str,
    examples: Examples,
    folder: Path,
    kept: dict[str, Path | None],
) -> None:
    path = network_file(study, folder, model)
    path.parent.mkdir(parents=True, exist_ok=True)
    network = None if model in kept else load_network(source, study, model)
    if network is None:
        if copy := kept[model]:
            shutil.copyfile(copy, path)
        else:
            _warn(f"{model} has no ONNX file: torch could not export it")
    else:
        _drop_false_witnesses(model, network, examples, study.target)
        try:
            export_onnx(network, path, examples.x.shape[1:])
        except StandoffError as error:
            _warn(f"{model} has no ONNX file: {error}")


def _kept_networks(source: Path) -> dict[str, Path | None]:
    """The ONNX files that a run made of the models that code defines; None where it could not."""
    if not is_results_folder(source):
        return {}
    results, kept = Results(source), {}
    for model in results.plan.models:
        card, path = results.model_card(model) or {}, results.model_file(model, ".onnx")
        if "onnx" in card and (path.is_file() or not card["onnx"]):
            kept[model.name] = path if card["onnx"] else None
    return kept


def _drop_false_witnesses(
    model: str, network: nn.Module, examples: Examples, target: int | None
) -> None:
    """Release 1 kept no checksums, and slight damage leaves a witness at its distance."""
    found = np.array([not np.isnan(witness).any() for witness in examples.witness])
    before, after = (np.array(classify(network, x)) for x in (examples.x, examples.witness))
    false = found & (after == before if target is None else after != target)
    if false.any():
        examples.witness[false] = np.nan
        _warn(
            f"{model}: {false.sum()} witnesses no longer change the prediction and are left out; "
            "`standoff forget --model` has its results computed again"
        )


def _warn(message: str) -> None:
    warnings.warn(message, StandoffWarning, stacklevel=1)


def _move_into(fresh: Path, folder: Path, discarded: Path) -> None:
    """Replace the export's own parts, and leave what the user has added beside them."""
    for name in PARTS:
        if (folder / name).exists():
            (folder / name).rename(discarded / name)
        if (fresh / name).exists():
            (fresh / name).rename(folder / name)
