"""The entries of a stage's journal, as types."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from standoff.exact.effort import COLUMNS
from standoff.guard.modes import Mode, Verdict
from standoff.question.bracket import Status
from standoff.run.store.journal import Entry, Span, read_attachment


@dataclass(kw_only=True, eq=False)
class Record:
    """One task's question and result. Its lists run alongside `inputs`; an error's are empty.

    To store something more, add a field with a default. Only fields that are off their defaults
    are written, and readers pass over those that they do not know. Bulky data is a `Span`.
    """

    id: str = ""
    time: float = 0.0
    lane: Path | None = None  # the file that it was read from
    model: str | None = None
    job: str = ""
    inputs: Sequence[str] = ()
    index: Sequence[int] = ()

    # What was asked
    recipe: str = ""
    attack: str | None = None
    solver: str | None = None
    version: int | None = None
    limit: float = 0.0
    granted: float = 0.0  # the part of `limit` that the job had time for
    cross_check: bool = False
    epsilon: float | None = None
    mode: Mode | None = None
    attacks: Sequence[str] = ()  # of a guard in the attack mode
    certificates: str | None = None  # how the names of its certificates begin
    checks: str | None = None  # the certificate that it checks

    # What was found
    prediction: Sequence[int] = ()
    distance: Sequence[float | None] = ()
    witness_class: Sequence[int] | None = None
    witnesses: Span | None = None
    calls: Sequence[int] = ()
    traces: Span | None = None
    lower: float = 0.0  # a guard has one only where it did not prove all of `epsilon`
    status: Status | None = None
    contradiction: str | None = None
    verdict: Sequence[Verdict] = ()
    accepted: Sequence[bool] = ()
    result: str | None = None  # of a check; or of an instance, with its result file as `witnesses`
    onnx: str | None = None  # the hash of the file that its certificates are about
    checksums: dict[str, int] | None = None  # of each span; release 1 kept none

    # What it cost, and how it failed
    seconds: float = 0.0
    effort: dict[str, float] | None = None  # of a search, by column
    reason: str | None = None  # why the search did not settle its question
    gpu: bool = False
    error: str | None = None
    memory_mb: int = 0  # of the job in which a worker died

    @classmethod
    def of(cls, entry: Entry) -> "Record":
        """The entry has passed its checksum, so it is taken as it is: `status` reads them all."""
        record = cls.__new__(cls)
        record.__dict__ = entry  # what it lacks, the class's defaults supply
        return record

    def fields(self) -> Entry:
        values = ((each, getattr(self, each.name)) for each in fields(self) if each.name != "lane")
        return {each.name: value for each, value in values if value != each.default}

    def effort_row(self) -> dict[str, float | None]:
        return {name: (self.effort or {}).get(name) for name in COLUMNS}

    def attachment(self, span: Span) -> bytes:
        assert self.lane is not None
        return read_attachment(self.lane, span)


class Cell(NamedTuple):
    """One input's place in a record."""

    record: Record
    row: int = 0

    @property
    def key(self) -> str:
        return self.record.inputs[self.row]

    @property
    def seconds(self) -> float:
        return self.record.seconds / len(self.record.inputs)

    @property
    def distance(self) -> float | None:
        return self.record.distance[self.row] if self.record.distance else None

    @property
    def calls(self) -> int | None:
        return self.record.calls[self.row] if self.record.calls else None

    @property
    def verdict(self) -> Verdict:
        return self.record.verdict[self.row] if self.record.verdict else "unknown"

    @property
    def witness_class(self) -> int:
        """-1 where it was not stored."""
        return self.record.witness_class[self.row] if self.record.witness_class else -1

    @property
    def witness_span(self) -> Span:
        """Only where there is a distance."""
        assert self.record.witnesses is not None
        start, size = self.record.witnesses
        size //= len(self.record.inputs)
        return start + self.row * size, size

    def witness(self) -> NDArray[np.float32]:
        """Flat."""
        return np.frombuffer(self.record.attachment(self.witness_span), "<f4")
