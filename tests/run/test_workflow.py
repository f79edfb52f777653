"""The workflow under Snakemake, from a folder that holds only a user's files."""

import json
import re
import shutil
from collections import Counter

import pandas as pd
import pytest

from standoff.run.results.collect import collect
from standoff.run.store.journal import Journal
from tests.run.helpers import (
    ROOT,
    SLOPE,
    STANDOFF,
    call,
    invoke,
    job_counts,
    linear_distances,
    offline,
    write_config,
    write_linear_model,
    write_users_files,
)

RUN = [*STANDOFF, "run", "--cores", "2"]


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("paper", {"train": 18, "attack": 414, "exact": 54}),
        ("workstation", {"train": 18, "attack": 45, "exact": 36}),
    ],
)
def test_a_preset_takes_nothing_from_the_demo(tmp_path, preset, expected):
    (tmp_path / "config.yaml").write_bytes((ROOT / "config.yaml").read_bytes())
    counts = job_counts(call([*RUN, "-n", "--configfile", f"configs/{preset}.yaml"], tmp_path))
    assert counts == expected | {"data": 2, "check": 1, "compile": 1, "report": 1, "all": 1}


def test_an_empty_folder_gets_the_demo_and_a_shard_size_of_one_a_job_per_sample(tmp_path):
    counts = job_counts(call([*RUN, "-n", "--config", "shard_size=1"], tmp_path))
    assert counts["exact"] == 40 * counts["train"] >= 240
    assert not (tmp_path / "results").exists()


def test_the_profiles_settings_and_the_cap_on_gurobi_reach_the_jobs(tmp_path):
    invoke("init", tmp_path)
    site = "{account: lab, qos: long, gpus: 2, gpu_partition: big, gpu_type: a100, cores: 8}"
    (tmp_path / "profiles" / "slurm" / "cluster.yaml").write_text(site)
    grid = {"datasets": ["demo"], "architectures": ["a"], "trainings": ["relu"]}
    write_config(tmp_path, grid=grid, exact={"solver": "gurobi", "gurobi_sessions": 3})
    output = call([*STANDOFF, "run", "-n", "--cores", 64, "--profile", "slurm"], tmp_path)
    blocks = re.findall(r"rule (\w+):.*?resources: (.*?)\n", output, re.DOTALL)
    asked = {rule: set(resources.split(", ")) for rule, resources in blocks}
    everywhere, gpu = {"slurm_account=lab", "qos=long"}, {"slurm_partition=big", "gpu_model=a100"}
    assert asked["train"] >= everywhere | gpu | {"gpu=1"}
    assert asked["attack"] >= everywhere | gpu | {"gpu=2"}
    assert asked["exact"] >= everywhere | {"gpu=0", "gurobi_sessions=3"}
    assert not asked["exact"] & gpu


def test_an_unknown_key_is_one_line(tmp_path):
    output = call([*RUN, "--config", "sampels=3"], tmp_path, succeeds=False)
    assert (
        output.splitlines()[-1] == "error: config: unknown key 'sampels'; did you mean 'samples'?"
    )
    assert "Traceback" not in output


def test_a_run_finishes_offline_and_then_owes_only_what_changes(tmp_path):
    x, results = write_users_files(tmp_path), tmp_path / "results"
    study = {
        "datasets": {"table": {"source": "table.npz", "domain": [-3, 3]}},
        "grid": {"architectures": ["nets.py:small"], "trainings": ["adversarial"]},
        "training": {"epochs": 20, "learning_rate": 0.03, "pgd_steps": 1},
        "models": {"linear": "linear.onnx"},
        "samples": 10,
        "exact": {"time_limits": [5, 10]},
    }
    write_config(tmp_path, **study)
    call(offline(RUN), tmp_path)
    for store in (results / "store").iterdir():
        for stage in ("attack", "exact"):
            stored = Counter(i for entry in Journal(store, stage).read() for i in entry["index"])
            assert stored == dict.fromkeys(range(10), 1)
    brackets = collect(results).brackets.query("model == 'linear'")
    assert brackets["upper"].to_numpy() == pytest.approx(linear_distances(x[:10]), abs=1e-5)
    assert list(pd.read_csv(results / "tables" / "tightness.csv")["closed"]) == [1, 1]
    status = json.loads(invoke("status", results, "--json"))
    assert all(row["done"] == row["planned"] for row in status["stages"])
    assert (status["running"], status["failures"], status["orphans"]["cancel"]) == (False, [], None)

    write_config(tmp_path, **study, jobs={"cores": 2, "minutes": 5})
    assert "Nothing to be done" in call(RUN, tmp_path)
    shutil.rmtree(tmp_path / ".snakemake")
    invoke("forget", results, "--solver", "native", "--model", "table-small-adversarial")
    write_linear_model(tmp_path / "linear.onnx", -SLOPE)
    counts = job_counts(call([*RUN, "-n"], tmp_path))
    # A model's file may say how its data is read, so the jobs after that look at their keys again.
    again = {"data": 1, "train": 1, "attack": 2}
    assert counts == again | {"load": 1, "exact": 4, "report": 1, "all": 1}
