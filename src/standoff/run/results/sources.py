"""Where a study can come from: a results folder, an export, or UG100."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from standoff.analysis.benchmark import MANIFEST, network_file, read_benchmark
from standoff.analysis.study import Study
from standoff.analysis.ug100 import find_distances, read_ug100
from standoff.errors import StandoffError
from standoff.run.results.collect import collect, load_study_model
from standoff.run.study import bundle
from standoff.run.study.plan import is_results_folder

if TYPE_CHECKING:
    from torch import nn

SHIPPED = "full-study"


def locate(source: Path) -> Path:
    """The benchmark that comes with the package goes by its name, unless a folder has that too."""
    shipped = source == Path(SHIPPED) and not source.exists()
    return bundle.root() / "studies" / "full" / "benchmark" if shipped else source


def read_source(source: Path, *, every_example: bool = False, data: Sequence[str] = ()) -> Study:
    """`data` are copies of the datasets whose inputs a slim export leaves out."""
    source = locate(source)
    if not source.is_dir():
        raise StandoffError(f"{source} is not a folder")
    if (source / MANIFEST).exists():
        return read_benchmark(source, data if every_example else None)
    if is_results_folder(source):
        return collect(source, examples=None) if every_example else collect(source)
    if find_distances(source):
        return read_ug100(source)
    raise StandoffError(
        f"{source} is not a results folder (plan.json), an export ({MANIFEST}) "
        "or UG100 (distances/mip)"
    )


def load_network(source: Path, study: Study, model: str) -> nn.Module:
    """The network of a model that has examples, fitted to take them as they are."""
    from standoff.models.fitting import fit_to_data
    from standoff.models.loading import load_model

    if is_results_folder(source):
        return load_study_model(source, model)
    network = load_model(network_file(study, locate(source), model))
    return fit_to_data(network, study.examples[model].x.shape[1:])
