"""What a store's records add up to: what is known of each input, and what is still to do."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import count

from standoff.errors import StandoffWarning
from standoff.run.store.bounds import Bounds, Ruling, merge, nearest
from standoff.run.store.folder import CHECKING, STAGES, Store
from standoff.run.store.integrity import Inspector
from standoff.run.store.proofs import (
    PROVED,
    REFUSED,
    certificate,
    certificate_name,
    radius_proved,
    without_proofs,
)
from standoff.run.store.records import Cell, Record
from standoff.run.store.samples import Samples

_PROVING = ("exact", "guard")


class Ledger:
    """A snapshot of a store, read stage by stage as it is needed.

    Damaged records are left out; the witnesses of `samples` are read to find them. So are failures
    that are to be tried again: with `retry` all of them, and otherwise those of jobs that had less
    than `memory_mb`. A bound whose certificate was refused is left out too.
    """

    def __init__(
        self,
        store: Store,
        memory_mb: int = 0,
        *,
        retry: bool = False,
        samples: Samples | None = None,
    ) -> None:
        self.store, self._memory_mb, self._retry = store, memory_mb, retry
        self._inspector = Inspector(samples, store)
        self._records: dict[str, list[Record]] = {}
        self._damaged: dict[str, list[str]] = {}
        self._certified: dict[str | None, Ledger] = {}

    def records(self, stage: str) -> list[Record]:
        if stage not in self._records:
            journal, kept = self.store.journal(stage), []
            for record in map(Record.of, journal.read()):
                if not self._inspector.is_whole(record):
                    journal.damaged.append(record.id)
                elif not (record.error and (self._retry or 0 < record.memory_mb < self._memory_mb)):
                    kept.append(self._unless_refused(record) if record.certificates else record)
            self._records[stage], self._damaged[stage] = kept, journal.damaged
        return self._records[stage]

    @cached_property
    def checks(self) -> dict[str, Record]:
        """By the name of the certificate."""
        return {str(record.checks): record for record in self.records(CHECKING)}

    @cached_property
    def current_checks(self) -> dict[str, Record]:
        """Without those of work that has been forgotten."""
        records = (each for stage in _PROVING for each in self.records(stage) if each.certificates)
        cells = (Cell(each, row) for each in records for row in range(len(each.inputs)))
        names = (certificate_name(cell) for cell in cells)
        return {name: self.checks[name] for name in names if name in self.checks}

    def certified(self, onnx: str | None = None) -> "Ledger":
        """As if no proof were known but those with a certificate, about that file if named."""

        def counts(cell: Cell) -> bool:
            fits = onnx in (None, cell.record.onnx)
            return fits and certificate(self.store, cell).exists()

        if onnx not in self._certified:
            self._certified[onnx] = _Vouched(self, counts)
        return self._certified[onnx]

    @cached_property
    def checked(self) -> "Ledger":
        """As if no proof were known but those that the checker has accepted."""
        return _Vouched(self, lambda cell: self._outcome(cell) == PROVED)

    def proofs(self, key: str) -> list[Cell]:
        """All that claim a lower bound on an input's distance."""
        return [cell for cell in self._searches(key) if radius_proved(cell) is not None]

    def is_tried(self, key: str) -> bool:
        return any(cell.record.recipe for cell in self._searches(key))

    def _searches(self, key: str) -> list[Cell]:
        return [*map(Cell, self._attempts.get((key, False), ())), *self._guarded.get(key, ())]

    def _outcome(self, cell: Cell) -> str | None:
        check = self.checks.get(certificate_name(cell))
        return check.result if check else None

    def _unless_refused(self, record: Record) -> Record:
        rows = [k for k in range(len(record.inputs)) if self._outcome(Cell(record, k)) == REFUSED]
        return without_proofs(record, rows, "its certificate was refused")

    def report_damage(self) -> dict[str, list[str]]:
        """Warn of the damaged entries, and name them by stage."""
        for stage in STAGES:
            self.records(stage)
        damaged = {stage: names for stage, names in self._damaged.items() if names}
        if damaged:
            counts = ", ".join(f"{len(names)} of {stage}" for stage, names in damaged.items())
            warnings.warn(
                f"{self.store.folder} has damaged entries ({counts}): they are left out, and a run "
                "computes them again",
                StandoffWarning,
                stacklevel=1,
            )
        return damaged

    def following(self, stage: str, recipe: str) -> list[Record]:
        return [record for record in self.records(stage) if record.recipe == recipe]

    def cells(self, stage: str, recipe: str) -> dict[str, Cell]:
        """Each input's latest result under one attack's or guard's recipe."""
        return {
            key: Cell(record, row)
            for record in self.following(stage, recipe)
            for row, key in enumerate(record.inputs)
        }

    def bounds(self, key: str) -> Bounds:
        """Over every stage. A cross-check lends only its witness."""
        others = [attacked] if (attacked := self.nearest_attack(key)) else []
        others += map(Cell, self._attempts.get((key, True), ()))
        others += self._guarded.get(key, ())
        return merge(self._attempts.get((key, False), []), others, self.store.metric)

    def bracket(self, key: str) -> Bounds | None:
        """None before the first attempt at the distance."""
        return self.bounds(key) if (key, False) in self._attempts else None

    def cross_check(self, key: str, solver: str) -> Bounds | None:
        """What one solver found by itself when it was asked to solve an input again."""
        attempts = [each for each in self._attempts.get((key, True), ()) if each.solver == solver]
        return merge(attempts, [], self.store.metric) if attempts else None

    def nearest_attack(self, key: str) -> Cell | None:
        found = self._nearest_attacks.get(key)
        return Cell(*found[1:]) if found else None

    def guarded(self, key: str, epsilon: float) -> list[Cell]:
        """Every guard's results at one radius, oldest first."""
        return [cell for cell in self._guarded.get(key, ()) if cell.record.epsilon == epsilon]

    def guard_seconds_owed(self, key: str, epsilon: float, recipe: str, limit: float) -> float:
        """For an input that is still `unknown`."""
        return seconds_owed([cell.record for cell in self.guarded(key, epsilon)], recipe, limit)

    def ruling(
        self, key: str, epsilon: float, recipes: list[str], solver: str | None
    ) -> Ruling | None:
        """None until something is known. Without a solver, the guard goes by its attacks alone."""
        tried = self.guarded(key, epsilon)
        own = next((cell for cell in reversed(tried) if cell.record.recipe in recipes), None)
        contradiction = lower = None
        if solver is not None:
            bounds = self.bounds(key)
            verdict = bounds.verdict(epsilon, solver, self.store.metric)
            contradiction, lower = bounds.contradiction, min(bounds.lower, epsilon)
            if verdict != "unknown":
                last = own or next(reversed(tried), None)
                witness = bounds.witness if verdict == "flagged" else None
                if own and own.verdict == verdict:
                    witness = nearest([own])  # a stored row does not change with later work
                seconds = last.seconds if last else 0.0
                found = (verdict, verdict == "robust", witness, seconds, None, contradiction)
                proof = bounds.proof(epsilon, solver, self.store.metric)
                return Ruling(
                    *found, proof.solver if proof else solver, None, last.record if last else None
                )
        if own is None or own.verdict == "robust":  # one that stood has answered above
            return None
        record = own.record
        accepted = bool(record.accepted and record.accepted[own.row])
        failure = record if record.error and own.verdict == "unknown" else None
        answer = (own.verdict, accepted, nearest([own]), own.seconds, failure, contradiction)
        return Ruling(*answer, solver, lower, record)

    @cached_property
    def _attempts(self) -> dict[tuple[str, bool], list[Record]]:
        attempts = defaultdict(list)
        for record in self.records("exact"):
            attempts[record.inputs[0], record.cross_check].append(record)
        return attempts

    @cached_property
    def _guarded(self) -> dict[str, list[Cell]]:
        cells = defaultdict(list)
        for record in self.records("guard"):
            for row, key in enumerate(record.inputs):
                cells[key].append(Cell(record, row))
        return cells

    @cached_property
    def _nearest_attacks(self) -> dict[str, tuple[float, Record, int]]:
        """Attacks are most of a store, so no cell is made for those that lose."""
        best: dict[str, tuple[float, Record, int]] = {}
        for record in self.records("attack"):
            for row, key, distance in zip(count(), record.inputs, record.distance):
                if distance is not None and (key not in best or distance < best[key][0]):
                    best[key] = (distance, record, row)
        return best


class _Vouched(Ledger):
    """A view in which only some proofs count. The time that went into the others is owed again."""

    def __init__(self, whole: Ledger, counts: Callable[[Cell], bool]) -> None:
        super().__init__(whole.store)
        self._whole, self._counts = whole, counts

    def records(self, stage: str) -> list[Record]:
        if stage not in _PROVING:
            return self._whole.records(stage)
        if stage not in self._records:
            self._records[stage] = list(map(self._vouched, self._whole.records(stage)))
        return self._records[stage]

    def _vouched(self, record: Record) -> Record:
        rows = list(range(len(record.inputs)))
        if record.certificates:
            proofs = (
                Cell(record, row) for row in rows if radius_proved(Cell(record, row)) is not None
            )
            rows = [cell.row for cell in proofs if not self._counts(cell)]
        if not rows:
            return record
        return replace(without_proofs(record, rows, "it has no certificate"), recipe="")


def mend(store: Store, samples: Samples, memory_mb: int = 0, *, retry: bool = False) -> Ledger:
    """The ledger to plan work by. What is damaged is withdrawn, so that it is told of once."""
    ledger = Ledger(store, memory_mb, retry=retry, samples=samples)
    for stage, names in ledger.report_damage().items():
        with closing(store.journal(stage)) as journal:
            journal.withdraw(names)
    return ledger


def seconds_owed(attempts: list[Record], recipe: str, limit: float) -> float:
    """How much of a time limit is unspent. An attempt cut short by the wall time spends a part."""
    own = [attempt for attempt in attempts if attempt.recipe == recipe]
    if own and own[-1].error:
        return 0.0
    owed = limit - sum(attempt.granted for attempt in own if attempt.limit >= limit)
    return owed if owed > 1e-6 * limit else 0.0
