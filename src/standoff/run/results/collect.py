"""A results folder as a `Study`, however far its run has come."""

from __future__ import annotations

import gc
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import yaml

from standoff.analysis.ceiling import add_floors
from standoff.analysis.sections.gallery import CARDS
from standoff.analysis.study import Parts, Study
from standoff.data.scale import scale_name
from standoff.errors import StandoffError
from standoff.run.results.attachments import StoredExamples, StoredTraces, named, witnesses_of
from standoff.run.results.floor_results import Rows, read_floor
from standoff.run.results.history import read_jobs
from standoff.run.results.progress import ModelView, StageCount, floor_counts, survey
from standoff.run.stages.tasks import ModelFile
from standoff.run.store.ledger import Ledger
from standoff.run.store.records import Cell
from standoff.run.study.plan import Card, Plan, Results, read_card

if TYPE_CHECKING:
    import torch


def collect(results: Path, *, examples: int | None = CARDS) -> Study:
    """`examples` limits the inputs of each model that come with their witnesses.

    Those and the traces stay in the folder until they are asked for.
    """
    folder = Results(results)
    config = folder.plan.config
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    traces: list[StoredTraces] = []
    witnesses, measured, metrics = {}, {}, {}
    for view in survey(folder, inspect=True):
        gc.collect()  # the last model's ledger and its views refer to each other
        for name, rows in _tables(view).items():
            if len(rows):
                parts[name].append(pd.DataFrame(rows).assign(model=view.model.name))
        for names, cells in _attack_cells(view):
            parts["attacks"].append(named(_attack_rows(cells), names))
            traces.append(StoredTraces(names, cells))
        if view.ledger and view.samples:
            witnesses[view.model.name] = witnesses_of(view.samples, view.ledger, examples)
            measured[view.model.dataset] = view.samples.x, view.samples.y
            metrics[view.model.dataset] = view.ledger.store.metric
    for row in floor_counts(folder):
        for name, rows in _effort([row]).items():
            if rows:
                parts[name].append(pd.DataFrame(rows).assign(model=row.model))

    tables: dict[str, Any] = {name: _joined(parts.pop(name)) for name in list(parts)}
    floor, floor_arrays = read_floor(results, config.floor)
    shown = json.loads(json.dumps(config.model_dump(exclude_unset=True, exclude={"jobs"})))
    study = Study(
        tables.pop("models", pd.DataFrame()),
        **tables,
        reference=_reference(folder),
        jobs=pd.DataFrame(_jobs(folder)),
        traces=Parts(lambda: (each.read() for each in traces)),
        examples=StoredExamples(witnesses),
        floor=floor,
        floor_arrays=floor_arrays,
        title=config.title,
        norm=config.norm,
        scale=_scale_name(folder.plan),
        target=config.target,
        epsilons=list(config.epsilons),
        config=yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=None),
        versions=folder.plan.versions,
    )
    if config.floor.same_inputs:
        add_floors(study, measured, metrics)
    return study


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Categorical columns stay so, which they do only if all parts have the same categories."""
    shared = {
        name: pd.CategoricalDtype(sorted({v for each in frames for v in each[name].cat.categories}))
        for name in frames[0].select_dtypes("category")
    }
    return pd.concat([frame.astype(shared) for frame in frames], ignore_index=True)


def _scale_name(plan: Plan) -> str:
    names = {name: scale_name(plan.config.dataset(name).scale) for name in plan.datasets.values()}
    if len(set(names.values())) == 1:
        return names.popitem()[1]
    return " and ".join(f"{scale} on {dataset}" for dataset, scale in names.items() if scale)


def load_study_model(results: Path, name: str) -> torch.nn.Module:
    """The model as the run measured it, fitted to the shape of its data."""
    from standoff.models.importing import admit_code

    folder = Results(results)
    for model in folder.plan.models:
        if model.name == name:
            card, data = folder.model_card(model), read_card(folder.data_file(model.dataset))
            if card and data:
                file = ModelFile.of_card(results, card, data)
                admit_code(file.spec, named_by=folder.model_file(model))
                return file.load(to_read=True)
    raise StandoffError(f"{results} has no finished model named {name!r}")


def _tables(view: ModelView) -> dict[str, Any]:
    model, card, data = view.model, view.card or {}, view.data or {}
    described = model.model_dump(include={"dataset", "architecture", "training"})
    described |= {name: card.get(name) for name in ("parameters", "accuracy", "unsolvable")}
    described |= {"planned": view.results.plan.count(model.dataset), "span": data.get("span")}
    described["seed"] = None if model.seed is None else str(model.seed)
    described["epsilon"] = view.results.plan.training_radius(model)
    tables: dict[str, Any] = {"models": [described], **_effort(view.progress())}
    if view.ledger and view.data:
        tables |= _measurements(view, view.ledger, view.data)
    return tables


def _effort(counts: Iterable[StageCount]) -> dict[str, Rows]:
    tables: dict[str, Rows] = {"progress": [], "costs": []}
    for row in counts:
        tried = row.planned - row.waiting
        tables["progress"].append(
            {"stage": row.stage, "planned": row.planned, "done": tried, "failed": row.failed}
        )
        if row.core_seconds:
            cost = {"core_seconds": row.core_seconds, "gpu_seconds": row.gpu_seconds}
            inputs = None if row.stage in ("train", "floor") else tried
            tables["costs"].append({"stage": row.stage, "inputs": inputs, **cost})
    return tables


def _measurements(view: ModelView, ledger: Ledger, data: Card) -> dict[str, Any]:
    inputs = list(zip(data["index"], data["keys"], strict=True))
    predictions = {
        key: prediction
        for stage in ("guard", "attack", "exact")
        for record in ledger.records(stage)
        if record.prediction
        for key, prediction in zip(record.inputs, record.prediction, strict=True)
    }
    tables: dict[str, Rows] = defaultdict(list)
    for (index, key), label in zip(inputs, data["labels"], strict=True):
        if key in predictions:
            known = {"label": label if label >= 0 else None, "prediction": predictions[key]}
            tables["inputs"].append({"index": index, **known})
        # A guard that a witness contradicts is reported here too, though no distance was sought.
        if (bracket := ledger.bounds(key)).attempts or bracket.contradiction:
            tables["brackets"].append({"index": index, **bracket.row(), **bracket.effort_row()})
        for solver in view.results.plan.config.exact.cross_check:
            if check := ledger.cross_check(key, solver):
                tables["cross_checks"].append({"index": index, **check.row(), "solver": solver})
    for guard in view.stages:
        tables["verdicts"] += [
            {"index": index, "epsilon": epsilon, "mode": guard.mode, **ruling.row()}
            | ruling.effort_row()
            for epsilon in guard.epsilons
            for index, ruling in zip(data["index"], view.rulings(guard, epsilon), strict=True)
            if ruling
        ]
    if view.results.plan.config.certificates or ledger.checks:
        _add_checks(tables, ledger, dict(inputs))
    return tables


def _add_checks(tables: dict[str, Rows], ledger: Ledger, keys: dict[int, str]) -> None:
    """A bound is `checked` if accepted certificates alone prove as much."""
    for row in tables["brackets"]:
        if row["lower"]:
            bounds = ledger.checked.bounds(keys[row["index"]])
            # A second proof of a closed bracket, made for its certificate, can end a little lower.
            if bounds.status == "closed":
                row["lower"] = bounds.lower
            row["checked"] = bounds.lower >= row["lower"]
    for row in tables["verdicts"]:
        if row["verdict"] == "robust":
            bounds = ledger.checked.bounds(keys[row["index"]])
            row["checked"] = bool(bounds.proof(row["epsilon"], "native", ledger.store.metric))
    indices = {key: index for index, key in reversed(keys.items())}
    tables["certificates"] = [
        {"index": indices[check.inputs[0]], "radius": check.lower, "seconds": check.seconds}
        | {"file": f"store/{ledger.store.folder.name}/certificates/{name}"}
        | {"result": check.result or "error", "reason": check.reason or check.error}
        for name, check in ledger.current_checks.items()
        if check.inputs[0] in indices
    ]


def _attack_cells(view: ModelView) -> Iterator[tuple[dict[str, str], dict[int, Cell]]]:
    """For each attack that has run, its names and its results by index."""
    if not (view.ledger and view.data):
        return
    inputs = list(zip(view.data["index"], view.data["keys"], strict=True))
    for pool, recipes in view.data["pools"].items():
        for attack, recipe in recipes.items():
            stored = view.ledger.cells("attack", recipe)
            if cells := {index: stored[key] for index, key in inputs if key in stored}:
                yield {"model": view.model.name, "pool": pool, "attack": attack}, cells


def _attack_rows(cells: dict[int, Cell]) -> pd.DataFrame:
    found = [(cell.distance, cell.calls, cell.seconds) for cell in cells.values()]
    table = pd.DataFrame(np.array(found, np.float64), columns=["distance", "calls", "seconds"])
    errors = pd.Categorical([cell.record.error for cell in cells.values()])
    return table.assign(index=np.array(list(cells)), error=errors)


def _reference(folder: Results) -> pd.DataFrame:
    plan = folder.plan
    paths = [folder.data_file(name, ".reference.csv") for name in plan.datasets.values()]
    if not (plan.config.ug100 and plan.config.weights and paths and paths[0].is_file()):
        return pd.DataFrame()
    theirs = pd.read_csv(paths[0])
    # Theirs are plain L∞ distances to any class.
    alike = [model.name for model in plan.models if not plan.question_key(model.dataset)]
    return theirs[theirs["model"].isin(alike)]


def _jobs(folder: Results) -> Rows:
    rows = []
    for job in read_jobs(folder.folder, None):
        model = folder.plan.by_slug.get(next(iter(job.arguments), ""))
        if job.state != "running":
            rows.append(
                {
                    name: getattr(job, name)
                    for name in ("stage", "cores", "asked_mb", "asked_seconds")
                }
                | {"job": job.name, "model": model and model.name, "state": job.state}
                | {"used_mb": job.used_mb, "used_seconds": job.ended and job.ended - job.time}
            )
    return rows
