"""Adversarial examples made elsewhere, replayed and set beside a study's own results."""

import dataclasses
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from standoff.analysis.benchmark import file_stems
from standoff.analysis.columns import counted
from standoff.analysis.evidence import Comparison, Evidence, Model
from standoff.analysis.sections.pools import accuracy_row
from standoff.analysis.study import Examples, Study
from standoff.attacks.witness import confirm
from standoff.data.arrays import read_arrays
from standoff.data.selection import parse_indices
from standoff.errors import StandoffError, StandoffWarning
from standoff.question.metric import Metric
from standoff.run.results.sources import load_network, read_source

_BATCH = 256
# Float32 arithmetic can leave an example this far outside the domain, as a share of its width.
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    summary: pd.DataFrame  # for each model, the new attack and then the study's pools
    examples: pd.DataFrame  # what became of each example


def score(
    source: Path,
    files: Sequence[Path],
    *,
    model: str | None = None,
    name: str = "submitted",
    indices: str | None = None,
    include_open: bool = False,
    data: Sequence[str] = (),
    rows: bool = False,
) -> Scores:
    """Each file holds one model's examples. An input that has none counts as a failure.

    With `rows`, indices count the study's own inputs, and not those of their dataset.
    """
    paths = [
        each for path in files for each in (sorted(path.glob("*.npz")) if path.is_dir() else [path])
    ]
    if not paths:
        raise StandoffError(f"{files[0]} holds no .npz file")
    study = read_source(source, every_example=True, data=data)
    if not study.examples:
        raise StandoffError(f"{source} has no networks and inputs on which to replay examples")
    evidence = Evidence(study, include_open)
    if any(each.pool == name for each in evidence.comparisons):
        raise StandoffError(f"the study has a pool called {name!r}; choose another --name")
    owners = [_owner(study, path, model) for path in paths]
    summary, replays = [], []
    for scored in (each for each in evidence.models if each.name in owners):
        network, inputs = load_network(source, study, scored.name), study.examples[scored.name]
        own = [path for path, owner in zip(paths, owners, strict=True) if owner == scored.name]
        submitted = (_read(path, inputs, rows=rows) for path in own)
        replay = pd.concat([_replay(network, inputs, *each, study) for each in submitted])
        replay = replay.join(scored.inputs[["lower", "upper", "status"]], on="index")
        replay.loc[replay["distance"] < replay["lower"] - scored.metric.gap, "outcome"] = (
            "below the lower bound"
        )
        _warn(scored.name, replay)
        replays.append(replay.assign(model=scored.name)[["model", *replay.columns]])
        if rows and indices:
            chosen = pd.Index(inputs.index[parse_indices(indices, len(inputs.index))])
        else:
            chosen = _chosen(scored, indices)
        summary += _beside_pools(evidence, scored, replay, name, chosen)
    tables = (pd.DataFrame(summary), pd.concat(replays))
    return Scores(*(table.assign(**study.question_columns) for table in tables))


def _owner(study: Study, path: Path, model: str | None) -> str:
    """The model that was named, else the one that the file is named after, else the only one."""
    known = {name: stem for name, stem in file_stems(study).items() if name in study.examples}
    wanted = path.stem if model is None else model
    matches = (
        [wanted] if wanted in known else [name for name in known if known[name] == wanted.lower()]
    )
    if matches or (model is None and len(known) == 1):
        return (matches or list(known))[0]
    problem = (
        f"--model must say which model {path} is for"
        if model is None
        else f"there is no model {model!r}"
    )
    raise StandoffError(f"{problem}; the study has {', '.join(known)}")


def _read(
    path: Path, inputs: Examples, *, rows: bool
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    arrays = read_arrays(path)
    if not {"index", "x"} <= arrays.keys():
        raise StandoffError(
            f"{path} needs arrays called index and x, and has {', '.join(arrays) or 'none'}"
        )
    index, x, shape = arrays["index"].ravel(), arrays["x"], inputs.x.shape[1:]
    if index.dtype.kind not in "iuf" or x.dtype.kind not in "iuf" or np.any(index % 1):
        raise StandoffError(f"in {path}, index must hold whole numbers and x must hold numbers")
    if x.shape[:1] != index.shape:
        raise StandoffError(f"{path} has {len(index)} indices, but x has the shape {x.shape}")
    given, wanted = ([side for side in sides if side != 1] for sides in (x.shape[1:], shape))
    if len(x) and given not in (wanted, [np.prod(shape)]):
        raise StandoffError(
            f"the examples in {path} have the shape {x.shape[1:]}, and the inputs {shape}"
        )
    if x.dtype == np.uint8 and np.max(inputs.high) <= 1:
        x = x / np.float32(255)
    index = _in_dataset(index.astype(np.int64), inputs.index, path, rows=rows)
    return index, x.reshape(len(index), *shape).astype(np.float32)


def _in_dataset(
    index: NDArray[np.int64], studied: NDArray[np.int64], path: Path, *, rows: bool
) -> NDArray[np.int64]:
    could_be_rows = ((index >= 0) & (index < len(studied))).all()
    if rows and not could_be_rows:
        raise StandoffError(
            f"with --rows, the indices in {path} must be from 0 to {len(studied) - 1}"
        )
    if rows:
        return studied[index]
    known = np.isin(index, studied)
    hint = "if its indices count the rows of an export's inputs file, give --rows"
    if len(index) and not known.any():
        raise StandoffError(
            f"no index in {path} is one of the study's, which begin {studied[:3].tolist()}"
            + (f"; {hint}" if could_be_rows else "")
        )
    if could_be_rows and not known.all():
        warnings.warn(f"{path}: {hint}", StandoffWarning, stacklevel=1)
    return index


def _replay(
    network: torch.nn.Module,
    inputs: Examples,
    index: NDArray[np.int64],
    x: NDArray[np.float32],
    study: Study,
) -> pd.DataFrame:
    """Each example's outcome, and its distance if it is adversarial."""
    rows = pd.Index(inputs.index).get_indexer(pd.Index(index))
    features = tuple(range(1, x.ndim))
    clean, inside = inputs.x[rows], np.clip(x, inputs.low, inputs.high).astype(np.float32)
    width = np.subtract(inputs.high, inputs.low)
    rounding = _ROUNDING * np.where(np.isinf(width), np.maximum(np.abs(clean), 1), width)
    outside = ((np.abs(x - inside) > rounding) | np.isinf(x)).any(features)
    metric, size = Metric(study.norm, inputs.scale), math.prod(x.shape[1:])
    distance = metric.measure((inside.astype(np.float64) - clean).reshape(len(x), size))
    prediction, reached = np.zeros((2, len(x)), np.int64)
    confirmed = np.zeros(len(x), bool)
    for batch in (slice(start, start + _BATCH) for start in range(0, len(x), _BATCH)):
        with torch.no_grad():
            before, after = (
                network(torch.tensor(points[batch])).argmax(1) for points in (clean, inside)
            )
        prediction[batch], reached[batch] = before.numpy(), after.numpy()
        confirmed[batch] = confirm(network, inside[batch], before, study.target).numpy()
    changed = prediction != reached
    outcomes = {
        "not an input of the study": rows < 0,
        "not found": np.isnan(x).any(features),
        "outside the domain": outside,
        "changes a fixed feature": np.isinf(distance),
        "the input has the target class": prediction == study.target,
        "adversarial": confirmed,
        "not the target class": changed & (study.target is not None) & (reached != study.target),
        "too near a tie": changed,
    }
    outcome = np.select(list(outcomes.values()), list(outcomes), "prediction unchanged")
    return pd.DataFrame(
        {
            "index": index,
            "outcome": outcome,
            "distance": np.where(outcome == "adversarial", distance, np.nan),
        }
    )


def _warn(model: str, replay: pd.DataFrame) -> None:
    for outcome, count in replay["outcome"].value_counts().items():
        if outcome not in ("adversarial", "not found"):
            refutes = outcome == "below the lower bound"
            verdict = "contradicting the study" if refutes else "not counted"
            message = f"{model}: {counted(count, 'example')} {verdict}: {outcome}"
            warnings.warn(message, StandoffWarning, stacklevel=1)


def _chosen(model: Model, indices: str | None) -> "pd.Index[int]":
    every = model.inputs.index
    if indices is None or every.empty:
        return every
    # A range may run past the last input that the study took from its dataset.
    ends = [int(digits) for digits in re.findall(r"\d{1,7}", indices)]
    return every[every.isin(parse_indices(indices, max(every.max(), *ends, 0) + 1))]


def _beside_pools(
    evidence: Evidence, model: Model, replay: pd.DataFrame, name: str, chosen: "pd.Index[int]"
) -> list[dict[str, Any]]:
    chosen = chosen.difference(model.at_target, sort=False)
    found = replay.groupby("index")["distance"].min().reindex(chosen)
    counts = {
        "n_submitted": len(replay),
        "n_confirmed": replay["distance"].count(),
        "n_contradictions": (replay["outcome"] == "below the lower bound").sum(),
    }
    rows = [accuracy_row(Comparison(model, name, found.to_frame(name))) | counts]
    for each in evidence.comparisons:
        if each.model is model:
            distances = each.distances[each.distances.index.isin(chosen)]
            rows.append(accuracy_row(dataclasses.replace(each, distances=distances)))
    return [{"model": model.name} | row for row in rows]
