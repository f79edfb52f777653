"""Traces and witnesses, read from a store after its ledger is gone."""

import json
from contextlib import closing

import numpy as np

from standoff.run.results.attachments import StoredTraces, witnesses_of
from standoff.run.store.folder import Store
from standoff.run.store.ledger import Ledger
from standoff.run.store.samples import Samples


def append(store, keys, distances, traces, first):
    """A batch whose witnesses are numbered from `first`."""
    record = {"recipe": "r", "inputs": list(keys), "distance": distances}
    witnesses = np.arange(first, first + len(keys), dtype="<f4").repeat(2).tobytes()
    with closing(store.journal("attack")) as journal:
        journal.append(record, witnesses=witnesses, traces=json.dumps(traces).encode())


def test_each_input_gets_its_latest_trace_and_its_nearest_witness(tmp_path):
    store, keys = Store(tmp_path), np.array(list("cabac"))  # two inputs come twice
    append(store, "abz", [0.2, None, 0.1], [[[1, 0.9], [7, 0.2]], [], [[2, 0.1]]], first=10)
    append(store, "ca", [1 / 3, 0.4], [[[3, 1], [4, 1 / 3]], [[5, 0.4]]], first=20)
    index, x = np.arange(50, 55), np.zeros((5, 1, 2), np.float32)
    ledger = Ledger(store)
    cells = ledger.cells("attack", "r")
    traces = StoredTraces({"attack": "pgd"}, {50 + k: cells[key] for k, key in enumerate(keys)})
    witnesses = witnesses_of(Samples(index, x, index, keys, x[0], x[0] + 99), ledger, None)
    append(store, "b", [0.01], [[[1, 0.01]]], first=30)  # the run goes on

    assert sorted(traces.read().to_numpy().tolist()) == [
        *([50, 3, 1, "pgd"], [50, 4, 1 / 3, "pgd"], [51, 5, 0.4, "pgd"], [53, 5, 0.4, "pgd"]),
        *([54, 3, 1, "pgd"], [54, 4, 1 / 3, "pgd"]),
    ]
    np.testing.assert_array_equal(witnesses.read().witness[:, 0].T, 2 * [[20, 10, np.nan, 10, 20]])
    assert StoredTraces({}, {52: cells["b"]}).read().empty
