"""The checking stage: each stored certificate is checked once, against the bound it stands for."""

import functools
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff.errors import StandoffError
from standoff.exact.certificates.destination import Destination
from standoff.question.question import Question
from standoff.run.hosts.workers import Build
from standoff.run.stages.tasks import Finding, ModelFile, Samples, Task
from standoff.run.store import proofs
from standoff.run.store.folder import CHECKING
from standoff.run.store.ledger import Ledger
from standoff.run.store.records import Record


@dataclass(frozen=True)
class CheckingStage:
    model: ModelFile
    question: Question
    name: str = CHECKING

    def former_recipes(self) -> dict[str, str]:
        return {}

    def tasks(self, ledger: Ledger, samples: Samples) -> list[Task]:
        tasks = []
        for row, key in enumerate(samples.keys.tolist()):
            for cell in ledger.certified().proofs(key):
                path, record = proofs.certificate(ledger.store, cell), cell.record
                if path.name not in ledger.checks:
                    asked = Record(
                        checks=path.name,
                        onnx=record.onnx,
                        lower=proofs.radius_proved(cell) or 0.0,
                        prediction=[record.prediction[cell.row]],
                    )
                    place = proofs.destination(ledger.store, record)
                    tasks.append(Task(samples[[row]], asked, destination=place))
        return tasks

    def build(self) -> Build:
        return functools.partial(_load, self)


def _load(stage: CheckingStage) -> Callable[[Task], Finding]:
    from threadpoolctl import threadpool_limits

    from standoff.exact.certificates.api import checked

    networks: dict[str | None, bytes] = {}

    def run(task: Task) -> Finding:
        asked, place, began = task.asked, task.destination, time.monotonic()
        assert place
        if asked.onnx not in networks:
            networks[asked.onnx] = _network(stage, place, str(asked.onnx))
        with threadpool_limits(1):
            result = checked(networks[asked.onnx], place.folder / str(asked.checks))
        why = _mismatch(result.claim, task, stage.question) if result.claim else result.message
        outcome = proofs.REFUSED if why else proofs.PROVED
        return Finding(Record(result=outcome, reason=why, seconds=time.monotonic() - began))

    return run


def _network(stage: CheckingStage, place: Destination, sha256: str) -> bytes:
    """The file that certificates are about. A damaged one would have them all refused."""
    path = place.onnx(sha256)
    if path.exists() and hashlib.sha256(onnx := path.read_bytes()).hexdigest() == sha256:
        return onnx

    from standoff.exact.certificates.certifier import Certifier
    from standoff.models.lowering import to_graph

    model, shape, domain = stage.model.load(), stage.model.shape, stage.question.domain
    graph = to_graph(model, shape, domain=domain)
    certifier = Certifier(model, shape, graph, domain, stage.model.spec)
    if certifier.sha256 != sha256:
        raise StandoffError(f"{path} is damaged: `standoff forget --solver native` proves anew")
    certifier.keep(place)
    return certifier.onnx


def _mismatch(claim: dict[str, Any], task: Task, question: Question) -> str | None:
    """A true claim about something else vouches for nothing."""
    from standoff.exact.certificates.files import ends, numbers

    samples, metric = task.samples, question.metric
    wanted = {
        "input": samples.x.astype(np.float64).ravel().tolist(),
        "low": ends(samples.low),
        "high": ends(samples.high),
        "norm": metric.norm,
        "scale": metric.scale and numbers(metric.scale),
        "prediction": task.asked.prediction[0],
        "target": question.target,
    }
    for name, value in wanted.items():
        if claim.get(name) != value:
            return f"it is about another {name}"
    if claim["radius"] is None or claim["radius"] < task.asked.lower:
        return "it proves less than the stored bound"
    return None
