"""Whether a run that met faults has lost, redone or kept anything that a clean one would not."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.faults import study
from benchmarks.faults.history import (
    Entry,
    History,
    attachment,
    certificate,
    has_attachments,
    is_whole,
    stored,
)

# These tell of time and of jobs, which faults do change.
_TABLES_OF_COST = "costs|resources|jobs|effort|difficulty"
# Coverage counts ties on the linear model, which a proof that is made again can tip.
_UNSTEADY_COLUMNS = "seconds|hours|coverage"
_TOLERANCE = 2e-5  # a closed bracket is up to half as wide
# Two kills that meet one input look like the input's fault.
EXPECTED_ERROR = "its worker died"

Unit = tuple[str, str, str, str]  # the store, the stage, the recipe or certificate, and the input


def audit(history: History, clean: Path) -> list[str]:
    """Its complaints. `clean` is the results folder of the same study without faults."""
    history.look()
    now = stored(history.results)
    return [
        *(f"lost: {each}" for each in _lost(history, now, stored(clean))),
        *(f"redone: {each}" for each in _redone(history)),
        *(f"stale: {each}" for each in _stale(history, now, stored(clean))),
        *(f"tables: {each}" for each in _differences(history.results, clean)),
    ]


def tables(results: Path) -> dict[str, Path]:
    paths = pd.Series({path.stem: path for path in results.glob("tables/*.csv")})
    return dict(paths[~paths.index.str.match(_TABLES_OF_COST)]) if len(paths) else {}


def units(entry: Entry) -> list[Unit]:
    work = entry.get("checks") or entry["recipe"]
    return [(entry["lane"].parent.name, entry["stage"], work, key) for key in entry["inputs"]]


def _finished(history: History) -> list[Entry]:
    """All finished work that no fault destroyed."""
    entries = history.seen.items()
    return [each for name, each in entries if name not in history.spoiled and "error" not in each]


def _lost(history: History, now: list[Entry], clean: list[Entry]) -> Iterator[str]:
    whole = {each["id"]: each for each in now if "error" not in each and is_whole(each)}
    for entry in _finished(history):
        if whole.get(entry["id"]) != entry:
            yield f"{_name(entry)} was finished, and is gone"
    present = {unit for each in whole.values() for unit in units(each)}
    for entry in clean:
        if "checks" not in entry and not present.issuperset(units(entry)):
            yield f"{_name(entry)} is in a clean run alone"
    accepted = {each["checks"] for each in whole.values() if each.get("result") == "proved"}
    for entry in whole.values():
        if (path := certificate(entry)) and path.name not in accepted:
            yield f"the certificate of {_name(entry)} has not been accepted"
    for entry in history.seen.values():
        if not entry.get("error", EXPECTED_ERROR).startswith(EXPECTED_ERROR):
            yield f"{_name(entry)} was failed: {entry['error']}"


def _redone(history: History) -> Iterator[str]:
    times = Counter(unit for each in _finished(history) for unit in units(each))
    yield from (f"{unit} was computed {count} times" for unit, count in times.items() if count > 1)
    if len(history.trainings) > 1 + history.spoiled_trainings:
        yield f"the network was trained {len(history.trainings)} times"


def _stale(history: History, now: list[Entry], clean: list[Entry]) -> Iterator[str]:
    folder = history.results.parent
    x, asked = study.inputs(folder), {unit for each in clean for unit in units(each)}
    networks = {model: study.layers(folder, model) for model in {each["model"] for each in now}}
    for entry in now:
        path, points = certificate(entry), x[entry["index"]]
        keys = [hashlib.sha256(point.tobytes()).hexdigest()[:20] for point in points]
        if "error" in entry or entry.get("result") == "refused":
            yield f"{_name(entry)} still stands as failed"
        elif not has_attachments(entry) or (path and path.exists() and not is_whole(entry)):
            yield f"{_name(entry)} is damaged, and still stands"
        elif keys != entry["inputs"] or not ("checks" in entry or asked.issuperset(units(entry))):
            yield f"{_name(entry)} answers another question"
        elif not _is_true(entry, points, networks[entry["model"]]):
            yield f"{_name(entry)} is not true of the model"


def _is_true(entry: Entry, x: np.ndarray, layers: study.Layers) -> bool:
    if "witnesses" not in entry:
        return True
    distance = np.array(entry["distance"], float)
    found = ~np.isnan(distance)
    witnesses = np.frombuffer(attachment(entry, "witnesses"), "<f4").reshape(x.shape)[found]
    x, witnesses, distance = x[found].astype(float), witnesses.astype(float), distance[found]
    if entry["stage"] == "exact" and entry["model"] == study.LINEAR:
        truth = np.abs(x @ study.SLOPE).item() / np.abs(study.SLOPE).sum()
        if not truth - _TOLERANCE <= entry.get("lower", 0) <= truth + 1e-12:
            return False
    crossed = np.sign(_margin(x, layers)) * _margin(witnesses, layers) < 1e-6
    return crossed.all() and np.allclose(np.abs(witnesses - x).max(1), distance, 1e-6, 0)


def _margin(x: np.ndarray, layers: study.Layers) -> np.ndarray:
    for number, (weight, bias) in enumerate(layers):
        x = (np.maximum(x, 0) if number else x) @ weight.T + bias
    return x[:, 1] - x[:, 0]


def _differences(results: Path, clean: Path) -> Iterator[str]:
    ours, theirs = tables(results), tables(clean)
    if not theirs:
        yield "the clean run has none"
    yield from (f"only one run has {name}" for name in ours.keys() ^ theirs.keys())
    for name in ours.keys() & theirs.keys():
        pair = (pd.read_csv(each[name]) for each in (ours, theirs))
        found, wanted = (
            each.loc[:, ~each.columns.str.contains(_UNSTEADY_COLUMNS)] for each in pair
        )
        try:
            pd.testing.assert_frame_equal(found, wanted, rtol=0, atol=_TOLERANCE)
        except AssertionError as difference:
            yield f"{name}: {' '.join(str(difference).split()):.300}"


def _name(entry: Entry) -> str:
    return f"{entry['stage']} of {entry['model']} on {entry['index']}"
