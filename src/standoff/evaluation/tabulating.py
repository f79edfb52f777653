"""What the stores hold about an evaluation, as the `Study` that tables and reports read."""

import math
from collections import defaultdict
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

from standoff.analysis.evidence import cause_of
from standoff.analysis.measures import Floats
from standoff.analysis.sections.gallery import CARDS
from standoff.analysis.study import Study
from standoff.evaluation.route import SHORT, Route
from standoff.evaluation.settling import SOLVER
from standoff.run.results.attachments import witnesses_of
from standoff.run.results.floor_results import Rows
from standoff.run.store.folder import STAGES
from standoff.run.store.ledger import Ledger
from standoff.run.study.plan import GIVEN

_WORK = {"attack": "attack", "guard": "search", "exact": "distances"}


def attack_distances(route: Route) -> Floats:
    """Of the short attack alone, so that radii chosen by them stay the same on resuming."""
    cells = route.attack_stage(SHORT).nearest(route.ledger(), route.right.keys.tolist())
    return np.array([cell.distance if cell else math.inf for cell in cells], np.float64)


def tabulate(routes: list[Route], radii: list[float], data: str) -> Study:
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    examples = {}
    for route in routes:
        ledger = route.ledger()
        for name, rows in _tables(route, ledger, radii, data).items():
            if len(rows):
                parts[name].append(pd.DataFrame(rows).assign(model=route.name))
        if len(route.right):
            examples[route.name] = witnesses_of(route.right, ledger, CARDS).read()
    tables: dict[str, Any] = {name: pd.concat(frames) for name, frames in parts.items()}
    return Study(
        **tables,
        examples=examples,
        title=f"Robust accuracy on {data}",
        versions={name: metadata.version(name) for name in ("standoff", "torch", "numba", "numpy")},
        norm=routes[0].session.question.metric.norm,
        epsilons=radii,
        only_asked=True,
    )


def _tables(route: Route, ledger: Ledger, radii: list[float], data: str) -> dict[str, Any]:
    session, samples = route.session, route.session.samples
    keys = set(route.right.keys.tolist())
    described = {
        "dataset": data,
        "architecture": route.name,
        "training": GIVEN,
        "parameters": sum(map(np.prod, (p.shape for p in session.inputs.model.parameters())))
        or None,
        "unsolvable": route.unsolvable or None,
    }
    seconds = {
        stage: sum(r.seconds for r in ledger.records(stage) if not keys.isdisjoint(r.inputs))
        for stage in STAGES
    }
    return {
        "models": [described],
        "inputs": {"index": samples.index, "label": samples.y, "prediction": session.predictions},
        "costs": [{"stage": _WORK[stage], "core_seconds": s} for stage, s in seconds.items() if s],
        **_findings(route, ledger, radii),
    }


def _findings(route: Route, ledger: Ledger, radii: list[float]) -> dict[str, Rows]:
    tables: dict[str, Rows] = {"verdicts": [], "brackets": []}
    for index, key in zip(route.right.index.tolist(), route.right.keys.tolist(), strict=True):
        bounds = ledger.bounds(key)
        if not route.unsolvable and (bounds.attempts or bounds.contradiction):
            tables["brackets"].append({"index": index, **bounds.row(), **bounds.effort_row()})
        # The largest radius that was proved need not be one of those asked for.
        for epsilon in {*radii, bounds.lower or radii[0]}:
            verdict = bounds.verdict(epsilon, SOLVER, route.session.question.metric)
            if route.unsolvable and verdict == "robust":
                verdict = "unknown"
            found = {"verdict": verdict, "distance": bounds.upper}
            tables["verdicts"].append({"index": index, "epsilon": epsilon, **found})
    return tables


def notes(route: Route, radii: list[float]) -> list[str]:
    """What a reader of this model's figures must know."""
    ledger, found = route.ledger(), []
    undecided = route.undecided(radii)
    keys = undecided.keys.tolist()
    if route.unsolvable:
        found.append(
            f"nothing is proved, as the search cannot take it: {cause_of(route.unsolvable)}"
        )
    elif keys:
        found.append(f"{len(keys):,} of the inputs are undecided at some radius")
    unattacked, briefly = (
        sum(
            len(cells) < len(pool.attacks)
            for cells in route.attack_stage(pool).results(ledger, keys)
        )
        for pool in (SHORT, route.effort.pool)
    )
    if unattacked:
        found.append(f"{unattacked:,} have not been attacked yet, and count as unbroken")
    elif briefly:
        found.append(f"{briefly:,} of the unbroken have had only a short attack")
    wanted = set(keys)
    errors = (r.error for r in ledger.records("guard") if r.error and wanted.intersection(r.inputs))
    if error := next(errors, None):
        found.append(f"the search failed on some: {error}")
    contradictions = (ledger.bounds(key).contradiction for key in route.right.keys.tolist())
    if contradiction := next(filter(None, contradictions), None):
        found.append(f"a proof was set aside: {contradiction}")
    return found
