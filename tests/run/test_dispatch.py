import os
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from standoff.errors import SolverUnavailableError, StandoffError, StandoffWarning
from standoff.run.hosts.workers import Placement
from standoff.run.stages.dispatch import OutOfTime, Terms, work
from standoff.run.store.folder import Store
from standoff.run.store.ledger import Ledger
from tests.run.helpers import ROOT, ToyStage, call, make_samples, outcomes, scenario


def clean(count):
    return [(index, index + 1.0) for index in range(count)]


def test_more_samples_and_another_shard_size_compute_only_what_is_new(tmp_path):
    stage, store, samples = ToyStage(tmp_path / "diary", batch=3), Store(tmp_path), make_samples(9)
    work(stage, store, samples[2:6], Terms())
    work(stage, store, samples, Terms())
    assert outcomes(store) == clean(9)
    assert sorted(stage.started()) == list(range(9))
    cells = Ledger(store).cells("attack", "toy")
    assert np.array_equal(samples.witnesses(map(cells.get, samples.keys)), samples.x + 1)


def test_out_of_memory_halves_the_batch(tmp_path):
    stage, store = ToyStage(tmp_path / "diary", batch=16, memory=5), Store(tmp_path)
    work(stage, store, make_samples(32), Terms())
    assert outcomes(store) == clean(32)
    assert {len(entry.index) for entry in Ledger(store).records("attack")} == {4}


def test_an_exception_fails_one_input_of_its_batch(tmp_path):
    stage, store = ToyStage(tmp_path / "diary", batch=8, raises=(7,)), Store(tmp_path)
    with pytest.raises(StandoffError, match="a bad input"):
        work(stage, store, make_samples(8), Terms())
    work(stage, store, make_samples(8), Terms(unattended=True))
    assert outcomes(store) == [*clean(7), (7, "ValueError: a bad input")]


def test_a_full_disk_is_blamed_on_no_input(tmp_path):
    class Writing(ToyStage):
        def build(self):
            return lambda: lambda task: Path("/dev/full").write_text("proof")

    with pytest.raises(StandoffError, match="No space left"):
        work(Writing(tmp_path / "diary"), Store(tmp_path), make_samples(2), Terms(unattended=True))
    assert outcomes(Store(tmp_path)) == []


def test_a_refused_licence_backs_off_and_leaves_the_input_waiting(tmp_path):
    stage, store = ToyStage(tmp_path / "diary", refusals=2), Store(tmp_path)
    with pytest.raises(SolverUnavailableError):
        work(stage, store, make_samples(2), Terms(unattended=True))
    assert outcomes(store) == []
    work(stage, store, make_samples(2), Terms(unattended=True, patience=60))
    assert outcomes(store) == clean(2)


def test_forked_workers_that_hang_or_die_are_replaced(tmp_path):
    stage = ToyStage(tmp_path / "diary", limit=1.0, hangs=(0,), crashes=(3,))
    work(stage, Store(tmp_path), make_samples(6), Terms(Placement(2), grace=1))
    found = dict(outcomes(Store(tmp_path)))
    assert "hung" in found.pop(0)
    assert "died" in found.pop(3)
    assert found == {1: 2, 2: 3, 4: 5, 5: 6}


def test_a_suspended_input_goes_on_and_the_pause_is_no_work(tmp_path):
    job = subprocess.Popen(scenario("timed", tmp_path), cwd=ROOT, process_group=0)
    while not (tmp_path / "diary").exists() and job.poll() is None:
        time.sleep(0.01)
    os.killpg(job.pid, signal.SIGSTOP)
    time.sleep(4)
    os.killpg(job.pid, signal.SIGCONT)
    assert job.wait() == 0
    attempts = Ledger(Store(tmp_path)).records("attack")
    assert [attempt.error for attempt in attempts] == [None, None]
    assert sum(attempt.granted for attempt in attempts) == pytest.approx(2)
    assert sum(attempt.seconds for attempt in attempts) < 4


def jobs_needed(stage, store, samples, wall_time):
    for number in range(1, 50):
        try:
            work(stage, store, samples, Terms(deadline=time.time() + wall_time))
        except OutOfTime:
            continue
        return number
    return None


def test_an_input_is_started_only_where_its_limit_fits(tmp_path):
    stage, store = ToyStage(tmp_path / "diary", limit=0.5, pause=0.5), Store(tmp_path)
    assert jobs_needed(stage, store, make_samples(5), wall_time=1.4) >= 3
    assert outcomes(store) == clean(5)
    assert {entry.granted for entry in Ledger(store).records("attack")} == {0.5}


def test_a_limit_longer_than_any_job_is_spent_in_slices(tmp_path):
    stage, store = ToyStage(tmp_path / "diary", limit=1.0, pause=1.0), Store(tmp_path)
    assert jobs_needed(stage, store, make_samples(1), wall_time=0.4) >= 3
    assert sum(entry.granted for entry in Ledger(store).records("attack")) == pytest.approx(1)


def test_a_job_that_finished_nothing_says_so(tmp_path):
    with pytest.raises(OutOfTime) as stop:
        work(ToyStage(tmp_path / "diary"), Store(tmp_path), make_samples(1), Terms(deadline=0))
    assert not stop.value.progressed


def start(folder, count, pause):
    command = scenario("plain", folder, count, pause)
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)
    process.stdout.readline()
    process.stdout.close()
    return process


def test_two_writers_on_a_shard_lose_and_duplicate_nothing(tmp_path):
    writers = [start(tmp_path, 40, 0.1), start(tmp_path, 60, 0.01)]
    assert writers[1].wait() == 0
    assert outcomes(Store(tmp_path)) == clean(60)  # it waited for the other's share
    assert writers[0].wait() == 0
    assert sorted(ToyStage(tmp_path / "diary").started()) == list(range(60))


def test_kills_at_random_moments_repeat_only_the_input_in_hand(tmp_path):
    chance, kills, stage = random.Random(0), 6, ToyStage(tmp_path / "diary")
    for _ in range(kills):
        before, process = len(stage.started()), start(tmp_path, 300, 0.002)
        while len(stage.started()) < before + 2 and process.poll() is None:
            time.sleep(0.002)  # however loaded the machine, one input is saved
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        process.wait()
    assert 0 < len(outcomes(Store(tmp_path))) < 300
    assert start(tmp_path, 300, 0).wait() == 0
    assert outcomes(Store(tmp_path)) == clean(300)
    assert sum(Counter(stage.started()).values()) <= 300 + kills


def test_a_run_resumed_after_a_full_disk_equals_a_clean_one(tmp_path):
    assert "too large" in call(scenario("full_disk", tmp_path, 20, 2000), ROOT, succeeds=False)
    (lane,) = tmp_path.glob("*.jsonl")
    assert lane.stat().st_size == 2000
    assert 0 < len(outcomes(Store(tmp_path))) < 20
    with pytest.warns(StandoffWarning, match="damaged"):
        work(ToyStage(tmp_path / "diary"), Store(tmp_path), make_samples(20), Terms())
    assert outcomes(Store(tmp_path)) == clean(20)
