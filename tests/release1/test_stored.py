"""What release 1 stored opens whole, and its work is not done again.

The lower bounds of the model that `net.py` defines are proved again, so they are not pinned here.
`fast` has a new attack, which runs anew. Asked for as `smoothed`, the old one is not run again.
"""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import standoff
from standoff.models.architectures import build
from standoff.training.loop import train
from standoff.training.settings import TrainingSettings
from tests.release1.helpers import FILES, command, copy_files, timings

COMMANDS = json.loads((FILES / "commands.json").read_text())
KEPT = ["bars-b-relu", "exported"]


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_files(tmp_path))


def assert_holds(new, old):
    """Columns may be added."""
    pd.testing.assert_frame_equal(new[list(old)], old, check_dtype=False, rtol=1e-6)


def assert_tables_hold(folder):
    """Every table and column of release 1, and its rows for the floor and the kept models."""
    for path in sorted((FILES / "results/tables").glob("*.csv")):
        old, new = pd.read_csv(path), pd.read_csv(folder / path.name)
        assert set(old) <= set(new), path.name
        if path.stem in ("jobs", "resources"):  # these grow with every run
            continue
        if "model" in old:
            old, new = (t[t["model"].isin(KEPT)].reset_index(drop=True) for t in (old, new))
        if "model" in old or path.name.startswith("floor"):
            assert_holds(new, old)


def fields(value, place=""):
    """The path to each value in a JSON document."""
    if isinstance(value, dict):
        return {place}.union(*(fields(inner, f"{place}.{key}") for key, inner in value.items()))
    if isinstance(value, list):
        return {place}.union(*(fields(inner, f"{place}[]") for inner in value))
    return {place}


@pytest.mark.parametrize(
    "name", [name for name in COMMANDS if name.endswith(".csv") and "coded" not in name]
)
def test_a_command_answers_from_its_store(name):
    line = COMMANDS[name]["command"]
    attacks = "attack" in line and "--calibration" not in line
    stdout = command(f"{line} {'--pool smoothed' if attacks else ''} -o again.csv")
    assert_holds(pd.read_csv("again.csv"), pd.read_csv(name))
    assert stdout.replace("again.csv", name) == COMMANDS[name]["stdout"]
    for store in Path().glob("*.store"):
        assert timings(store) == timings(FILES / store)


def test_todays_fast_keeps_its_column_and_comes_as_close():
    command(f"{COMMANDS['onnx-attack.csv']['command']} -o again.csv")
    new, old = pd.read_csv("again.csv"), pd.read_csv("onnx-attack.csv")
    assert (new["calls"] != old["calls"]).any()
    assert new["smoothed"].to_numpy() == pytest.approx(old["smoothed"], rel=0.005)


def test_only_a_new_input_is_computed_and_stored_witnesses_replay():
    command(
        "exact model.onnx bars.npz --indices 0:7 --store onnx.store -o new.csv --examples w.npz"
    )
    assert len(timings("onnx.store") - timings(FILES / "onnx.store")) == 1
    table, witness = pd.read_csv("new.csv"), np.load("w.npz")["x"]
    assert_holds(table[:6], pd.read_csv("onnx-exact.csv"))
    moved = np.abs(witness - np.load("bars.npz")["x_test"][:7]).reshape(7, -1).max(1)
    assert moved == pytest.approx(table["upper"], abs=1e-7)
    classes = standoff.load_model("model.onnx")(torch.tensor(witness)).argmax(1)
    assert (classes.numpy() != table["prediction"]).all()


def test_a_calibration_is_fitted_again_from_its_store():
    stdout = command(f"{COMMANDS['calibration.json']['command']} --pool smoothed -o again.json")
    assert stdout.replace("smoothed", "fast") == COMMANDS["calibration.json"]["stdout"]
    assert timings("calibration.store") == timings(FILES / "calibration.store")


def test_a_calibration_still_fits_its_model_and_no_other():
    guard = partial(standoff.guard, x=np.load("bars.npz")["x_test"][:6], epsilon=0.1, mode="attack")
    result = guard(standoff.load_model("model.onnx"), calibration="calibration.json")
    assert result.accepted.tolist() == pd.read_csv("calibrated.csv")["accepted"].tolist()
    with pytest.raises(standoff.StandoffError, match="model"):
        guard(standoff.load_model("saved.safetensors"), calibration="calibration.json")


@pytest.mark.filterwarnings("error::standoff.StandoffWarning")
def test_training_goes_on_from_the_checkpoint():
    data, epochs = np.load("bars.npz"), []
    result = train(
        partial(build, "bars", "b", input_shape=(1, 8, 8), classes=3),
        data["x_train"],
        data["y_train"],
        "standard",
        TrainingSettings(epochs=6, learning_rate=0.02),
        checkpoint="unfinished.checkpoint",
        progress=lambda report: epochs.append(report.epoch),
    )
    assert epochs == [3, 4, 5, 6]
    unbroken = standoff.load_model("saved.safetensors")
    torch.testing.assert_close(result.model.state_dict(), unbroken.state_dict(), atol=1e-4, rtol=0)


def test_status_keeps_its_fields_and_counts():
    old, new = json.loads(Path("status.json").read_text()), json.loads(command("status --json"))
    assert fields(old) <= fields(new)
    rows = {(row["stage"], row["model"]): row for row in new["stages"]}
    for row in old["stages"]:
        del row["inputs_per_hour"]  # by the clock
        if row["model"] != "coded":
            assert rows[row["stage"], row["model"]].items() >= row.items()


@pytest.mark.usefixtures("_undrawn")
def test_a_results_folder_gives_the_same_tables():
    command("tables results -o tables")
    assert_tables_hold(Path("tables"))


def test_a_results_folder_gives_the_same_export():
    command("export results -o again")
    for path in filter(Path.is_file, Path("export").rglob("*")):
        again = "again" / path.relative_to("export")
        if path.suffix == ".npz" and "coded" not in path.name:
            for name, array in np.load(path).items():
                np.testing.assert_array_equal(np.load(again)[name], array)
        assert again.exists()


@pytest.mark.usefixtures("_undrawn")
def test_an_export_is_read_and_scored_against():
    command("tables export -o tables")
    for name in ("models.csv", "tightness.csv", "pool_accuracy.csv"):
        assert_holds(pd.read_csv(f"tables/{name}"), pd.read_csv(f"results/tables/{name}"))
    command("exact model.onnx bars.npz --indices 0:6 --store onnx.store --examples exported.npz")
    command("score export exported.npz --indices 0:6 -o scores.csv")
    scores = pd.read_csv("scores.csv").set_index("pool").loc["submitted"]
    assert scores["success_rate"] == 1
    assert scores["excess"] == pytest.approx(0, abs=1e-3)


def test_a_run_neither_trains_nor_measures_again():
    def made():
        paths = [*Path("results/training").glob("*.safetensors"), *Path().glob("results/floor/*/*")]
        return {path: (path.read_bytes(), path.stat().st_mtime) for path in paths}

    before = made()
    Path("fast.yaml").write_text("attacks: [smoothed]")
    config = Path("config.yaml")
    config.write_text(config.read_text().replace("pools: [fast]", "pools: [fast.yaml]"))
    # Without these markers every job runs, and it is the store that must spare the work.
    shutil.rmtree("results/done")
    run = [sys.executable, "-m", "standoff", "run", "--cores", "1"]
    done = subprocess.run(run, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert made() == before
    for model in KEPT:
        assert timings("results/store", model) == timings(FILES / "results/store", model) != set()
    assert_tables_hold(Path("results/tables"))
