"""No command answers for another model than the user's, or from a damaged store."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import standoff
from standoff.errors import StandoffError, StandoffWarning
from standoff.run.jobs import modelling, preparing
from standoff.run.jobs.job import Job
from standoff.run.results.collect import collect
from standoff.run.results.export import export
from standoff.run.stages.tasks import Finding
from standoff.run.store.folder import Store
from standoff.run.store.ledger import Ledger
from standoff.run.store.records import Record
from standoff.run.study.config_file import read_config
from standoff.run.study.plan import Results, make_plan, read_card
from tests.release1.helpers import command, copy_files, timings

CODED = "net.py:Net --weights net.safetensors bars.npz --indices 0:6 --store coded.store -o new.csv"
ONNX = "model.onnx bars.npz --indices 0:6 --store onnx.store -o new.csv --examples w.npz"

pytestmark = pytest.mark.filterwarnings("error::standoff.StandoffWarning")


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_files(tmp_path))
    for name in ("STANDOFF_NO_CODE", "STANDOFF_TRUSTED_CODE"):
        monkeypatch.setenv(name, "")  # so that it is restored
        monkeypatch.delenv(name)


def warned(line):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        command(line)
    return [str(each.message) for each in caught if each.category is StandoffWarning]


def shift_the_model():
    Path("net.py").write_text(Path("net.py").read_text().replace("SHIFT = 0.0", "SHIFT = 0.4"))


def model_store(name):
    results = Results(Path("results"))
    model = results.plan.by_slug[name]
    data = read_card(results.data_file(model.dataset))
    return results.store(results.model_card(model), data), data


def test_release_1s_code_keeps_its_witnesses_and_proves_its_bounds_again():
    before = timings("coded.store")
    (line,) = warned(f"attack {CODED} --pool smoothed")  # release 1's fast
    assert "proved again; 6 of 6 inputs keep a witness" in line
    assert timings("coded.store") == before
    assert not warned(f"exact {CODED}")
    new, old = pd.read_csv("new.csv"), pd.read_csv("coded-exact.csv")
    assert len(timings("coded.store") - before) == 6
    assert set(new["status"]) == {"closed"}
    assert (new["upper"] <= old["upper"]).all()


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_edited_constant_gives_the_verdicts_of_the_edited_model(upgraded):
    if upgraded:
        warned(f"guard --epsilon 0.09 {CODED}")
    shift_the_model()
    warned(f"guard --epsilon 0.09 {CODED}")
    model, x = standoff.load_model("net.py:Net", "net.safetensors"), np.load("bars.npz")["x_test"]
    fresh = standoff.guard(model, x[:6], 0.09).verdict
    assert list(pd.read_csv("new.csv")["verdict"]) == fresh
    assert list(pd.read_csv("coded-exact.csv")["lower"] > 0.09) != [v == "robust" for v in fresh]


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


def cut(path):
    """Within the third of six entries: a cut between two looks like unfinished work."""
    os.truncate(path, path.stat().st_size * 5 // 12 + 1)


def garble(path):
    path.write_bytes(path.read_bytes().replace(b"closed", b"clos\0d", 2))


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [(".bin", zero), (".bin", cut), (".bin", Path.unlink), (".jsonl", cut), (".jsonl", garble)],
)
def test_damage_is_told_of_once_and_computed_again(suffix, damage):
    old, x = pd.read_csv("onnx-exact.csv"), np.load("bars.npz")["x_test"][:6]
    for _ in ("as release 1 wrote it", "with checksums"):
        for path in Path("onnx.store").glob(f"*/exact-*{suffix}"):
            damage(path)
        (line,) = warned(f"exact {ONNX}")
        assert "damaged" in line
        assert not warned(f"exact {ONNX}")
        assert pd.read_csv("new.csv")["lower"].to_numpy() == pytest.approx(old["lower"], abs=2e-5)
        moved = np.abs(np.load("w.npz")["x"] - x).reshape(6, -1).max(1)
        assert moved == pytest.approx(old["upper"], abs=2e-5)
        command("forget onnx.store --solver native")
        for path in Path("onnx.store").glob("*/exact-*"):
            path.unlink()
        command(f"exact {ONNX}")


@pytest.mark.parametrize("damage", [zero, cut])
def test_a_damaged_run_exports_no_false_witness(damage):
    for path in model_store("exported")[0].folder.glob("[ae]*.bin"):
        damage(path)
    with pytest.warns(StandoffWarning, match="damaged"):
        study = export(Path("results"), Path("again"))
    assert len(study.brackets.query("model == 'exported'")) < 6
    saved, x = np.load("again/witnesses/exported.npz"), np.load("bars.npz")["x_test"]
    model = standoff.load_model("model.onnx")
    before, after = (
        model(torch.tensor(each)).argmax(1) for each in (x[saved["index"]], saved["x"])
    )
    assert len(before)
    assert (before != after).all()


def test_export_replays_what_release_1_stored():
    shift_the_model()
    with pytest.warns(StandoffWarning, match="coded: . witnesses no longer change"):
        export(Path("results"), Path("again"))
    assert len(np.load("again/witnesses/coded.npz")["index"]) < 6


def test_a_study_reports_a_witness_within_a_robust_radius():
    store, data = model_store("exported")
    for path in store.folder.glob("exact-*"):
        path.unlink()
    record = Record(inputs=(data["keys"][0],), index=(data["index"][0],), witness_class=(0,))
    finding, journal = Finding.of(record, [0.01], np.zeros(64)), store.journal("attack")
    journal.append(finding.record.fields(), **finding.attachments)
    journal.close()
    study = collect(Path("results"))
    verdicts = study.verdicts.query("model == 'exported' and epsilon == 0.02")["verdict"]
    assert list(verdicts) == ["flagged", *["robust"] * 5]
    (contradiction,) = study.brackets["contradiction"].dropna()
    assert "`robust` at 0.02" in contradiction


@pytest.mark.parametrize(
    "line",
    [
        "attack model.onnx bars.npz --examples ./bars.npz",
        "exact model.onnx bars.npz --examples link.npz",
        "guard model.onnx onnx-exact.csv --epsilon 0.1 -o onnx-exact.csv",
        "exact model.onnx demo --domain bars.npz --examples bars.npz",
        "score export link.npz -o export/distances.csv",
        "floor bars.npz --budgets 1 --certificate bars.npz",
    ],
)
def test_an_output_that_is_an_input_is_refused(line):
    Path("link.npz").symlink_to("bars.npz")
    with pytest.raises(StandoffError, match="is an input of this command"):
        command(line)


def test_only_export_runs_the_code_that_a_card_names_and_no_code_refuses_it():
    Path("named.py").write_text("open('ran', 'w').close()\n" + Path("net.py").read_text())
    path = Path("results/models/coded.json")
    path.write_text(json.dumps(read_card(path) | {"spec": "named.py:Net"}))
    command("status")
    collect(Path("results"))
    with pytest.raises(StandoffError, match=r"coded.json names the code 'named.py:Net'"):
        command("export results -o again --no-code")
    assert not Path("ran").exists()
    del os.environ["STANDOFF_NO_CODE"]
    command("export results -o again")
    assert Path("ran").exists()


def test_a_field_of_a_later_release_is_passed_over(tmp_path):
    journal = Store(tmp_path).journal("exact")
    journal.append({"inputs": ["key"], "lower": 0.5, "phases": {"lp": 1.0}})
    journal.close()
    assert Ledger(Store(tmp_path)).bracket("key").lower == 0.5


def test_a_study_upgrades_as_a_command_does_and_then_exports_without_code():
    results = Results(Path("results"))
    results.save_plan(make_plan(read_config([Path("config.yaml")], {"pools": "smoothed"})))
    job = Job(results)
    preparing.data(job, "bars")
    with pytest.warns(StandoffWarning, match="proved again; 6 of 6"):
        modelling.load(job, "coded")
    study = collect(Path("results"))
    assert study.attacks.query("model == 'coded'")["distance"].count() == 6
    assert study.brackets.query("model == 'coded'").empty
    assert set(study.verdicts.query("model == 'coded'")["verdict"]) == {"flagged"}
    Path("net.py").unlink()
    command("export results -o again --no-code")
    assert Path("again/models/coded.onnx").exists()
