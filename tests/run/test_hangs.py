"""Work without a time limit is ended if it shows no progress, and only then."""

import time
from dataclasses import replace

import numpy as np
import pytest

import standoff
from standoff import pulse
from standoff.errors import StandoffError
from standoff.run.hosts.workers import Placement
from standoff.run.stages import dispatch, watching
from standoff.run.stages.dispatch import OutOfTime, Terms, work
from standoff.run.store.folder import Store
from standoff.run.store.ledger import Ledger
from tests.run.helpers import ToyStage, make_samples, outcomes, write_linear_model

WATCHED = Terms(Placement(watched=True), silence=0.5, unattended=True)


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr(dispatch, "SECONDS_BETWEEN_LOOKS", 0.02)


def test_a_hung_batch_is_narrowed_to_its_input(tmp_path, caplog):
    stage = ToyStage(tmp_path / "diary", batch=16, hangs=(5,))
    work(stage, Store(tmp_path), make_samples(16), WATCHED)
    found = dict(outcomes(Store(tmp_path)))
    assert "no sign of progress for 0.5 s" in found.pop(5)
    assert found == {index: index + 1.0 for index in range(16) if index != 5}
    # Only the whole batch and the input alone were given the full time.
    assert caplog.text.count("for 0.5 s") == 2
    assert stage.started().count(5) == 5


def test_an_attack_that_always_hangs_ends_its_job(tmp_path):
    stage = ToyStage(tmp_path / "diary", batch=100, hangs=tuple(range(100)))
    with pytest.raises(StandoffError, match="hung on 3 inputs in a row"):
        work(stage, Store(tmp_path), make_samples(100), replace(WATCHED, silence=0.2))
    assert len(outcomes(Store(tmp_path))) == 3


def test_slow_work_that_shows_progress_goes_on(tmp_path):
    stage = ToyStage(tmp_path / "diary", batch=2, beats=15)
    work(stage, Store(tmp_path), make_samples(2), WATCHED)
    assert stage.started() == [0, 1]
    assert outcomes(Store(tmp_path)) == [(0, 1.0), (1, 2.0)]


@pytest.mark.parametrize("ready", [False, True])
def test_a_pause_of_the_whole_job_is_no_silence(tmp_path, ready):
    class Silent:
        def pulse(self, worker):
            return 0

    (task,) = ToyStage(tmp_path).tasks(Ledger(Store(tmp_path)), make_samples(1))
    worker = watching.Worker(0, task=task if ready else None)
    worker.begin()

    def hung_after(seconds):
        worker.look(worker.seen + seconds, blocking=False)
        return bool(worker.silent_too_long(Silent(), 10))

    assert not any(map(hung_after, [1, 1, 1, 3600, 1, 1]))
    assert any(map(hung_after, [1] * 20))


@pytest.mark.parametrize(("mishap", "cause"), [("hang", "hung while it loaded"), ("die", "died")])
def test_a_worker_that_does_not_load_gets_one_more_try(tmp_path, mishap, cause):
    stage, terms = (
        ToyStage(tmp_path / "diary", bad_loads=(mishap,) * 3),
        replace(WATCHED, silence=0.3),
    )
    with pytest.raises(StandoffError, match=cause):
        work(stage, Store(tmp_path), make_samples(1), terms)
    assert outcomes(Store(tmp_path)) == []
    work(stage, Store(tmp_path), make_samples(1), terms)
    assert outcomes(Store(tmp_path)) == [(0, 1.0)]


def test_attacks_bounds_and_the_checker_show_progress(tmp_path, monkeypatch):
    beats = []
    monkeypatch.setattr(pulse, "_listener", lambda: beats.append(1))

    def count(action):
        beats.clear()
        return action(), len(beats)

    write_linear_model(model := tmp_path / "linear.onnx")
    x = np.full((5, 4), 0.5, np.float32)
    result, seen = count(lambda: standoff.attack(model, x[:1], pool="smoothed", calls=200))
    assert seen >= result.calls.item() / 10
    guard = standoff.Guard(model, 0.001, mode="bound", certificates=tmp_path / "proofs")
    assert count(lambda: guard(x))[1] >= len(x)
    proved, seen = count(lambda: standoff.check(model, tmp_path / "proofs" / "0.cert"))
    assert proved
    assert seen >= 2


def test_a_batch_that_outlasts_its_job_is_halved_for_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_WALL_GRACE", 0)
    stage, store = ToyStage(tmp_path / "diary", batch=8, pause=60), Store(tmp_path)
    with pytest.raises(OutOfTime):
        work(stage, store, make_samples(8), replace(WATCHED, silence=60, deadline=time.time() + 1))
    work(replace(stage, pause=0), store, make_samples(8), Terms())
    assert [len(each.index) for each in Ledger(store).records("attack")] == [4, 4]


def test_no_batch_is_begun_that_the_wall_time_would_cut_off(tmp_path):
    stage = ToyStage(tmp_path / "diary", batch=2, pause=0.6)
    with pytest.raises(OutOfTime) as stop:
        work(stage, Store(tmp_path), make_samples(6), Terms(deadline=time.time() + 1.1))
    assert stop.value.progressed
    assert stage.started() == [0, 1]
