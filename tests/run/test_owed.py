"""Which jobs a results folder is owed. Each run here does those jobs, and no others."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

from standoff.errors import StandoffError
from standoff.exact.backends import BACKENDS
from standoff.models.importing import ENVIRONMENT
from standoff.models.loading import load_model
from standoff.models.saving import save_model
from standoff.run.jobs import steps
from standoff.run.jobs.job import Job
from standoff.run.jobs.owed import owed_outputs
from standoff.run.results.collect import collect
from standoff.run.study.config_file import read_config
from standoff.run.study.plan import Results, make_plan
from tests.release1.helpers import copy_files
from tests.run.helpers import (
    ROOT,
    SLOPE,
    call,
    job_counts,
    linear_distances,
    write_config,
    write_linear_model,
    write_users_files,
)

STUDY = {
    "datasets": {"table": {"source": "table.npz", "domain": [-3, 3]}},
    "models": {"m": "linear.onnx"},
    "samples": 4,
    "shard_size": 2,
    "exact": "off",
    "jobs": {"ray": "off"},
}
SNAKEMAKE_DRY = ["-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--cores", 1, "--dry-run"]
CODE = """
import numpy, safetensors.torch, torch, owed_helper

def make():
    model = torch.nn.Linear(4, 2, bias=False)
    slope = safetensors.torch.load_file("slope.safetensors")["slope"] * owed_helper.SIGN
    model.weight.data = torch.stack([0 * slope, slope + torch.tensor(numpy.load("shift.npy"))])
    return model
"""


@pytest.fixture(autouse=True)
def x(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, value in zip(ENVIRONMENT, ("", "[]"), strict=True):
        monkeypatch.setenv(name, value)
    yield write_users_files(tmp_path)
    sys.modules.pop("owed_helper", None)


def owed(**changes):
    return list(owed_outputs(make_plan(read_config([], STUDY | changes))))


def run(**changes):
    plan = make_plan(read_config([], STUDY | changes))
    outputs, results = set(owed_outputs(plan)), Results(Path(plan.config.results))
    results.save_plan(plan)
    jobs = {f"data/{name}.json": ["data", name] for name in plan.datasets}
    for model in plan.models:
        jobs[f"models/{model.slug}.json"] = ["load" if model.spec else "train", model.slug]
        for stage in plan.stages(model):
            for shard in plan.shards(model, stage):
                jobs[stage.marker(model.slug, shard)] = [stage.rule, model.slug, shard, stage.label]
    for output in filter(outputs.__contains__, jobs):
        steps.perform(Job(results), *jobs[output])
    markers = {output: "" for output in jobs if output.startswith("done/")} | plan.marker_keys()
    for marker, key in markers.items():
        (results.folder / marker).parent.mkdir(parents=True, exist_ok=True)
        (results.folder / marker).write_text(key)
    assert owed(**changes) == []
    return collect(results.folder)


def assert_measures(study, x, slope):
    expected = linear_distances(x[study.attacks["index"]], slope)
    assert study.attacks["distance"].to_numpy() == pytest.approx(expected, abs=1e-3)


def write_with_external_data(slope):
    write_linear_model("whole.onnx", slope)
    Path("model.onnx.data").unlink(missing_ok=True)
    apart = {"location": "model.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load("whole.onnx"), "model.onnx", save_as_external_data=True, **apart)
    os.utime("model.onnx", (1, 1))


def test_only_the_external_data_changes(x):
    write_with_external_data(SLOPE)
    graph = Path("model.onnx").read_bytes()
    run(models={"m": "model.onnx"})
    write_with_external_data(SLOPE[::-1])
    assert Path("model.onnx").read_bytes() == graph
    assert_measures(run(models={"m": "model.onnx"}), x, SLOPE[::-1])


def test_a_link_moves_to_a_file_of_the_same_size_and_time(x):
    write_linear_model("other.onnx", SLOPE[::-1])
    for name, slope in (("linear.onnx", SLOPE), ("other.onnx", SLOPE[::-1])):
        os.utime(name, (1, 1))
        Path("link.onnx").unlink(missing_ok=True)
        Path("link.onnx").symlink_to(name)
        assert_measures(run(models={"m": "link.onnx"}), x, slope)


def test_only_the_labels_change(x):
    np.save("x.npy", x)
    for right in (1, 0):
        np.save("y.npy", ((x @ SLOPE > 0) == right).astype(np.int64))
        study = run(datasets={"table": {"source": "x.npy", "domain": [-3, 3]}})
        assert list(study.models["accuracy"]) == [right]


@pytest.mark.parametrize("edited", ["coded.py", "owed_helper.py", "slope.safetensors", "shift.npy"])
def test_any_file_that_code_is_made_of_changes(edited):
    Path("coded.py").write_text(CODE)
    Path("owed_helper.py").write_text("SIGN = 1.0\n")
    safetensors.torch.save_file({"slope": torch.tensor(SLOPE).float()}, "slope.safetensors")
    np.save("shift.npy", np.zeros(4, np.float32))
    run(models={"m": "coded.py:make"}, pools=[])
    before = Path(edited).stat()
    Path(edited).write_bytes(Path(edited).read_bytes()[:-1] + b" ")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "models/m.json" in owed(models={"m": "coded.py:make"}, pools=[])


def test_a_network_is_trained_again_when_its_code_changes_but_not_when_it_moves(monkeypatch):
    source = "from torch import nn\nSHIFT = {}\nclass Net(nn.Linear):\n"
    source += "    def __init__(self): super().__init__(4, 2)\n"
    source += "    def forward(self, x): return super().forward(x - SHIFT)\n"
    grid = {"architectures": ["shifted.py:Net"], "trainings": ["standard"]}
    study = {"grid": grid, "models": {}, "training": {"epochs": 1}, "pools": [], "no_code": True}
    for count in (1, 2):
        Path("shifted.py").write_text(source.format(count))
        run(**study)
        assert len(list(Path("results/training").glob("*.safetensors"))) == count
    Path("moved").mkdir()
    for name in ("shifted.py", "table.npz", "results"):
        Path(name).rename(f"moved/{name}")
    monkeypatch.chdir("moved")
    monkeypatch.delattr("standoff.run.study.trainee.train")
    assert "models/table-Net-standard.json" in owed(**study)
    run(**study)


def test_code_that_only_a_header_names_is_announced_or_refused(capsys):
    save_model(load_model("nets.py:small"), "m.safetensors", factory="nets.py:small")
    os.environ[ENVIRONMENT[1]] = "[]"
    with pytest.raises(StandoffError, match="--no-code refuses"):
        run(models={"m": "m.safetensors"}, pools=[], no_code=True)
    os.environ[ENVIRONMENT[0]] = ""
    run(models={"m": "m.safetensors"}, pools=[])
    assert "nets.py:small" in capsys.readouterr().err


def test_times_names_and_resources_owe_nothing():
    run()
    for name in ("table.npz", "linear.onnx"):
        os.utime(name, (5, 5))
    Path("results").rename("moved")
    assert owed(results="moved", jobs={"cores": 7}) == []


@pytest.mark.parametrize("damaged", ["store/*/attack-*.jsonl", "store/*/attack-*.bin"])
@pytest.mark.filterwarnings("ignore:.*damaged entries")
def test_the_shard_whose_record_is_damaged_is_owed(x, damaged):
    run()
    (path,) = Path("results").glob(damaged)
    path.write_bytes(path.read_bytes()[:-20])
    assert owed() == ["done/attack/m/2-4"]
    assert_measures(run(), x, SLOPE)


@pytest.mark.parametrize("damaged", ["data/table.npz", "data/table.json", "models/m.json"])
def test_a_damaged_card_or_sample_file_is_made_again(damaged):
    run(pools=[])
    Path("results", damaged).write_bytes(Path("results", damaged).read_bytes()[:50])
    assert str(Path(damaged).with_suffix(".json")) in owed(pools=[])
    run(pools=[])


def flip_a_bit(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_a_trained_network_with_a_flipped_bit_is_trained_again(caplog):
    grid = {"architectures": ["nets.py:small"], "trainings": ["standard"]}
    study = {"grid": grid, "models": {}, "training": {"epochs": 1}, "pools": []}
    run(**study)
    (path,) = Path("results/training").glob("*.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    flip_a_bit(path, -1)
    run(**study)
    assert "trained again" in caplog.text
    torch.testing.assert_close(safetensors.torch.load_file(path), weights)


@pytest.mark.filterwarnings("ignore:.*damaged entries")
def test_a_garbled_certificate_and_its_network_are_made_again():
    study = {"exact": {"time_limits": [60]}, "certificates": True, "pools": [], "samples": 2}
    run(**study)
    for pattern in ("*.cert", "*.onnx"):
        path = min(Path("results").glob(f"store/*/certificates/{pattern}"))
        flip_a_bit(path, path.stat().st_size // 3)
    assert any("exact" in output for output in owed(**study))
    assert list(run(**study).brackets["checked"]) == [1, 1]


def test_a_bracket_that_is_proved_again_for_a_certificate_counts_as_checked():
    study = {"exact": {"time_limits": [60]}, "pools": [], "samples": 40, "shard_size": 40}
    before, after = run(**study).brackets, run(**study, certificates=True).brackets
    assert (after["lower"] < before["lower"]).any()
    assert after["checked"].all()


@pytest.mark.parametrize(("seconds", "status"), [(1e-9, "open"), (60, "closed")])
def test_a_new_version_of_a_solver_is_owed_the_open_inputs_alone(monkeypatch, seconds, status):
    study = {"exact": {"solver": "highs", "time_limits": [seconds]}, "pools": [], "samples": 2}
    assert set(run(**study).brackets["status"]) == {status}
    monkeypatch.setitem(BACKENDS, "highs", BACKENDS["highs"]._replace(version=99))
    assert owed(**study) == (["done/exact/m/0-2.1e-09s"] if status == "open" else [])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        # A job that only gates another must not hide it from Snakemake.
        (
            {"samples": 6, "models": {"m": "other.onnx"}},
            {"data": 1, "load": 1, "attack": 3, "report": 1, "all": 1},
        ),
        ({"pools": ["fast", "fast-100"]}, {"data": 1, "attack": 2, "report": 1, "all": 1}),
    ],
)
def test_snakemake_follows_the_results_folder_and_a_dry_run_leaves_it(tmp_path, changes, expected):
    def contents():
        return {path: path.read_bytes() for path in Path("moved").rglob("*") if path.is_file()}

    run()
    Path("results/tables").mkdir()
    for name in ("tables/models.csv", "tables/tightness.csv", "tables/pool_accuracy.csv"):
        Path("results", name).touch()
    Path("results/report.html").touch()
    for path in Path("results").rglob("*"):
        os.utime(path, (1, 1))
    Path("results").rename("moved")
    write_linear_model("other.onnx", SLOPE[::-1])
    write_config(tmp_path, **STUDY | changes, results="moved")
    before = contents()
    output = call([sys.executable, "-X", "importtime", *SNAKEMAKE_DRY], tmp_path)
    assert job_counts(output) == expected
    assert contents() == before
    assert not {"torch", "ray"} & {line.split("|")[-1].strip() for line in output.splitlines()}


def test_release_1s_floor_stands_until_its_data_changes(tmp_path):
    def floor():
        plan = make_plan(read_config([Path("config.yaml")]))
        return [output for output in owed_outputs(plan) if output.startswith("floor/")]

    copy_files(tmp_path)
    assert floor() == []
    shutil.copyfile("table.npz", "bars.npz")
    assert len(floor()) == 2
