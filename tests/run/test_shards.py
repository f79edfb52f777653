"""Shards that are sized by their expected time."""

import json
from pathlib import Path

import pytest

from standoff.run.jobs import steps
from standoff.run.jobs.job import Job
from standoff.run.jobs.sharding import size_shards
from standoff.run.study.config_file import read_config
from standoff.run.study.plan import Results, make_plan
from tests.run.helpers import write_users_files

GRID = {"grid": {"datasets": "mnist", "architectures": "b", "trainings": "standard"}}
OWN = {
    "datasets": {"table": {"source": "table.npz", "domain": [-3, 3]}},
    "models": {"m": "linear.onnx"},
}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(study, local_cores=1, **changes):
    plan = make_plan(read_config([], study | {"samples": 3200} | changes))
    return size_shards(plan, local_cores=local_cores)


def shards(study, stage=1, **changes):
    """By default, those of the search's first round."""
    plan = planned(study, **changes)
    (model,) = plan.models
    return plan.shards(model, plan.stages(model)[stage])


def finish(plan):
    Results(Path("results")).save_plan(plan)
    (model,) = plan.models
    for stage in plan.stages(model):
        for name in plan.markers(model, stage):
            marker = Path("results", name)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def test_quick_work_is_one_shard_and_slow_work_is_many():
    assert shards(GRID, samples=1000) == ["0-1000"]
    deep = {"grid": GRID["grid"] | {"architectures": "cnn"}}
    for slow in (deep, GRID | {"exact": "highs"}):
        assert len(shards(slow)) >= 10


def test_a_job_waits_for_the_shards_of_a_slower_stage_that_hold_its_inputs():
    plan = planned(GRID, pools="strong")
    (model,) = plan.models
    attack, search, _ = plan.stages(model)
    assert plan.shards(model, search) == ["0-1600", "1600-3200"]
    spans = [range(*map(int, shard.split("-"))) for shard in plan.shards(model, attack)]
    assert len(spans) > 10
    assert [place for span in spans for place in span] == list(range(3200))
    later = [f"{span.start}-{span.stop}" for span in spans if span.stop > 1600]
    assert plan.shards(model, attack, "1600-3200") == later


def test_idle_cores_get_shards_unless_those_would_be_mostly_start_up():
    assert len(shards(GRID, local_cores=4)) == 4
    assert len(shards(GRID, local_cores=4, samples=40)) == 1


def test_a_given_size_is_kept_to():
    assert shards(GRID, samples=1200, shard_size=500) == ["0-500", "500-1000", "1000-1200"]


def test_a_finished_run_keeps_its_shards_whatever_the_resources():
    finish(planned(GRID, local_cores=8))
    assert len(shards(GRID, jobs={"cores": 16})) == 8
    Path("results/done/exact/mnist-b-standard/0-400.10s").unlink()
    assert len(shards(GRID, local_cores=4)) == 8
    assert len(shards(GRID, jobs={"cores": 16})) == 1


def test_release_1s_finished_shards_stay():
    finish(make_plan(read_config([], GRID | {"samples": 3200})))
    assert "shard_sizes" not in json.loads(Path("results/plan.json").read_text())
    assert shards(GRID)[:2] == ["0-100", "100-200"]


def test_a_pilot_run_sizes_the_next(tmp_path):
    write_users_files(tmp_path)
    study = OWN | {"exact": "off", "jobs": {"ray": "off"}}
    guessed = len(shards(study, 0, samples=100_000))
    results = Results(Path("results"))
    results.save_plan(planned(study, samples=10))
    for step in (["data", "table"], ["load", "m"], ["attack", "m", "0-10"]):
        steps.perform(Job(results), *step)
    (lane,) = Path("results/store").glob("*/attack-*.jsonl")
    each = json.loads(lane.read_text())["seconds"] / 10
    measured = len(shards(study, 0, samples=100_000))
    assert measured == max(round(100_000 * each / 300), 1) != guessed
    assert len(shards(study, 0, samples=100_000, pools="fast-100")) != measured
