"""Traces and witnesses, which are most of a store: their places are kept, and they are read later.

Journals are only appended to, so a place stays good while a run goes on.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import json as arrow_json

from standoff.analysis.sections.gallery import of_each_class
from standoff.analysis.study import Examples
from standoff.run.store.journal import read_attachment
from standoff.run.store.ledger import Ledger
from standoff.run.store.records import Cell, Record
from standoff.run.store.samples import Samples

# For each input of a batch, its pairs of calls and distance.
_TRACES = arrow_json.ParseOptions(pa.schema({"traces": pa.list_(pa.list_(pa.list_(pa.float64())))}))


class StoredTraces:
    """One attack's, on one model. `names` says which, and `cells` are by the inputs' indices."""

    def __init__(self, names: Mapping[str, str], cells: Mapping[int, Cell]) -> None:
        batches: dict[Record, list[tuple[int, int]]] = {}
        for index, (record, row) in cells.items():
            batches.setdefault(record, []).append((index, row))
        self._names = names
        self._batches = [
            (record.lane, record.traces, np.array(places))
            for record, places in batches.items()
            if record.lane and record.traces
        ]

    def read(self) -> pd.DataFrame:
        if not self._batches:
            return pd.DataFrame()
        # Arrow parses them without making an object of each number, and so several times faster.
        lines = [
            b'{"traces":%s}\n' % read_attachment(lane, span) for lane, span, _ in self._batches
        ]
        text = b"".join(lines)
        reading = arrow_json.ReadOptions(use_threads=False, block_size=max(map(len, lines)))
        stored = arrow_json.read_json(pa.BufferReader(text), reading, _TRACES)["traces"]
        batches = stored.combine_chunks()
        places = [each for _, _, each in self._batches]
        index, row = np.concatenate(places).T
        first = np.repeat(batches.offsets.to_numpy()[:-1], list(map(len, places)))
        traces = batches.values.take(first + row)
        calls, distance = traces.flatten().flatten().to_numpy().reshape(-1, 2).T
        table = {
            "index": index.repeat(traces.value_lengths()),
            "calls": calls,
            "distance": distance,
        }
        return named(pd.DataFrame(table), self._names)


def named(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """With a column for each name, at a byte a row."""
    first = np.zeros(len(table), np.int8)
    return table.assign(**{key: pd.Categorical([name]).take(first) for key, name in names.items()})


class StoredWitnesses:
    """The nearest of each of one model's inputs."""

    def __init__(self, samples: Samples, ledger: Ledger) -> None:
        self._samples, self._scale = samples, ledger.store.metric.scale
        self._lanes: list[Path | None] = [None] * len(samples)
        self._spans = np.zeros((len(samples), 2), np.int64)
        self._classes = np.full(len(samples), -1, np.int64)
        for row, key in enumerate(samples.keys.tolist()):
            if cell := ledger.bounds(key).witness:
                self._lanes[row], self._spans[row] = cell.record.lane, cell.witness_span
                self._classes[row] = cell.witness_class

    def read(self) -> Examples:
        samples = self._samples
        witnesses = np.full(samples.x.shape, np.nan, np.float32)
        for witness, lane, (start, size) in zip(witnesses, self._lanes, self._spans, strict=True):
            if lane:
                witness.ravel()[:] = np.frombuffer(read_attachment(lane, (start, size)), "<f4")
        place = (samples.low, samples.high, self._scale)
        return Examples(samples.index, samples.x, witnesses, self._classes, *place)


@dataclass(frozen=True, eq=False)
class StoredExamples(Mapping[str, Examples]):
    """Reads a model's each time that they are asked for, since all models' may not fit."""

    witnesses: dict[str, StoredWitnesses]

    def __getitem__(self, model: str) -> Examples:
        return self.witnesses[model].read()

    def __contains__(self, model: object) -> bool:
        return model in self.witnesses

    def __iter__(self) -> Iterator[str]:
        return iter(self.witnesses)

    def __len__(self) -> int:
        return len(self.witnesses)


def witnesses_of(samples: Samples, ledger: Ledger, count: int | None) -> StoredWitnesses:
    """Of all inputs, or of `count` that are spread over the classes."""
    chosen = samples if count is None else samples[of_each_class(samples.y, count)]
    return StoredWitnesses(chosen, ledger)
