"""`export`, `score` and `tables` on linear models, whose distances have a closed form."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from standoff.analysis import benchmark, benchmark_examples
from standoff.analysis.benchmark import network_file, read_benchmark, write_benchmark
from standoff.analysis.evidence import Evidence
from standoff.analysis.sections import convergence
from standoff.analysis.study import TABLES, Examples, Study
from standoff.cli.main import build_app
from standoff.errors import StandoffError, StandoffWarning
from standoff.models.saving import export_onnx
from tests.analysis.helpers import FORMULA, varied_study

SHAPE = (2, 4, 3)
INDEX = np.arange(10, 20)
DISTANCE = np.linspace(0.02, 0.2, 10)
# Class 1 wins once the mean of the features passes ½, so each must rise by ½ − mean.
X = np.broadcast_to(0.5 - DISTANCE[:, None, None, None], (10, *SHAPE)).astype(np.float32)


def moved(factor):
    return (X + (factor * DISTANCE)[:, None, None, None]).astype(np.float32)


def standoff(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    names = ["Plain", FORMULA]
    rows = pd.concat(pd.DataFrame({"model": name, "index": INDEX, "d": DISTANCE}) for name in names)
    study = Study(
        pd.DataFrame({"model": names, "dataset": "d", "architecture": names, "training": "given"}),
        inputs=rows.assign(label=0, prediction=0),
        brackets=rows.assign(lower=rows["d"], upper=rows["d"], status="closed", seconds=0.5),
        attacks=rows.assign(pool="fast", attack="pgd", distance=1.5 * rows["d"]),
        examples={name: Examples(INDEX, X, moved(1.001)) for name in names},
    )
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(24, 2))
    network[1].weight.data = torch.stack([torch.zeros(24), torch.ones(24)])
    network[1].bias.data = torch.tensor([12.0, 0.0])
    first, second = (tmp_path_factory.mktemp("export") for _ in range(2))
    write_benchmark(study, first)
    for name in names:
        export_onnx(network, network_file(study, first, name), SHAPE)
    standoff("export", first, "-o", second)
    shutil.rmtree(first)
    return second


@pytest.fixture
def score(exported, tmp_path):
    def run(*options, file="plain.npz", **arrays):
        np.savez(tmp_path / file, **arrays)
        outputs = ("-o", tmp_path / "scores.csv", "--details", tmp_path / "each.parquet")
        standoff("score", exported, tmp_path / file, *outputs, *options)
        scores = pd.read_csv(tmp_path / "scores.csv").set_index("pool")
        return scores, pd.read_parquet(tmp_path / "each.parquet")

    return run


def test_an_export_gives_back_the_whole_study(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "_ROWS", 51)  # which cuts traces in two
    monkeypatch.setattr(benchmark_examples, "_EXAMPLE_ROWS", 1)
    study = varied_study()
    study.norm, study.scale, study.target = "l2", "std", 3
    study.floor_arrays = {"Pair/1": np.arange(3), "pair/1": np.ones(2)}
    write_benchmark(study, tmp_path)
    back = read_benchmark(tmp_path)
    np.testing.assert_equal(back.floor_arrays, study.floor_arrays)
    for name in TABLES:
        ours, theirs = (getattr(each, name).astype(object) for each in (study, back))
        pd.testing.assert_frame_equal(ours.fillna("-"), theirs.fillna("-"))
    assert back.metric_name == "L2 scaled by std, towards class 3"
    whole, in_parts = (convergence.build(Evidence(each)).tables[0].frame for each in (study, back))
    keys = ["architecture", "attack", "calls"]
    pd.testing.assert_frame_equal(*(t.set_index(keys).sort_index() for t in (whole, in_parts)))
    assert (back.title, back.config, back.versions) == (study.title, study.config, study.versions)
    for name, examples in study.examples.items():
        for part in ("index", "x", "witness", "witness_class"):
            np.testing.assert_array_equal(
                getattr(back.examples[name], part), getattr(examples, part)
            )


def test_an_export_can_be_used_without_standoff(exported):
    table = pd.read_csv(exported / "distances.csv").query("model == 'Plain'")
    assert table["index"].tolist() == INDEX.tolist()
    expected = np.column_stack([DISTANCE, DISTANCE, np.full(10, 0.5), 1.5 * DISTANCE])
    np.testing.assert_allclose(table[["lower", "upper", "seconds", "fast/pgd"]], expected)
    stem = json.loads((exported / "benchmark.json").read_text())["files"][FORMULA]
    session = onnxruntime.InferenceSession(exported / "models" / f"{stem}.onnx")
    for kind, prediction in (("inputs", 0), ("witnesses", 1)):
        (logits,) = session.run(None, {"image": np.load(exported / kind / f"{stem}.npz")["x"]})
        assert (logits.argmax(1) == prediction).all()


@pytest.mark.usefixtures("_undrawn")
def test_tables_reads_an_export(exported, tmp_path):
    assert "overstates the distance by 50.00%" in standoff("tables", exported, "-o", tmp_path)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "pool_accuracy.csv")["excess"], 0.5)
    assert (tmp_path / "report.html").exists()


@pytest.fixture
def slim(exported, tmp_path):
    """An export that has been slimmed where it lay, and the dataset that its inputs are from."""
    folder = shutil.copytree(exported, tmp_path / "slim")
    standoff("export", exported, "-o", folder, "--slim")
    np.savez(tmp_path / "data.npz", x=np.concatenate([0 * X, X]))
    np.savez(tmp_path / "other.npz", x=np.concatenate([X, 0 * X]))
    np.savez(tmp_path / "plain.npz", index=INDEX, x=moved(1.25))
    return folder


def test_a_slim_export_takes_its_inputs_from_the_dataset(slim, exported, tmp_path):
    assert not {"witnesses", "distances.csv"} & {path.name for path in slim.iterdir()}
    assert "x" not in np.load(slim / "inputs" / "plain.npz")
    copies = ("--data", tmp_path / "other.npz", "--data", tmp_path / "data.npz")
    standoff("score", slim, tmp_path / "plain.npz", *copies, "-o", tmp_path / "scores.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["excess"], [0.25, 0.5], 1e-5)
    standoff("export", slim, *copies, "-o", tmp_path / "whole")
    np.testing.assert_array_equal(np.load(tmp_path / "whole/inputs/plain.npz")["x"], X)
    ours, theirs = (pd.read_csv(each / "distances.csv") for each in (tmp_path / "whole", exported))
    pd.testing.assert_frame_equal(ours, theirs)


def test_a_slim_export_refuses_other_data(slim, tmp_path):
    with pytest.raises(StandoffError, match=r"not in \S*other.npz: give --data .* of d$"):
        standoff("score", slim, tmp_path / "plain.npz", "--data", tmp_path / "other.npz")
    with pytest.raises(StandoffError, match="no inputs for Plain: give --data"):
        standoff("score", slim, tmp_path / "plain.npz")


@pytest.mark.usefixtures("_undrawn")
def test_the_tables_of_a_slim_export_need_no_data(slim, tmp_path):
    assert "overstates the distance by 50.00%" in standoff("tables", slim, "-o", tmp_path / "out")


def test_export_overwrites_nothing_of_the_users(exported, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(StandoffError, match="already holds other files"):
        standoff("export", exported, "-o", tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
    again = shutil.copytree(exported, tmp_path / "again")
    (again / "notes.txt").write_text("mine")
    standoff("export", exported, "-o", again)
    assert (again / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("benchmark.json", '{"format": 3}', "of format 3"),
        ("tables/brackets.parquet", "PAR1", "damaged"),
        ("benchmark.json", None, "not a results folder"),
    ],
)
def test_an_unreadable_source_is_refused(exported, tmp_path, file, content, message):
    path = shutil.copytree(exported, tmp_path / "copy") / file
    path.write_text(content) if content else path.unlink()
    with pytest.raises(StandoffError, match=message):
        standoff("tables", tmp_path / "copy", "-o", tmp_path / "out")


@pytest.mark.parametrize("shape", [SHAPE, (24,), (1, *SHAPE)])
def test_scores_stand_beside_the_pools(score, shape):
    scores, _ = score("--name", "mine", index=INDEX[::-1], x=moved(1.1)[::-1].reshape(10, *shape))
    measures = scores.loc[["mine", "fast"], ["n", "success_rate", "excess", "within_8bit", "r2"]]
    np.testing.assert_allclose(measures, [[10, 1, 0.1, 0.1, 1], [10, 1, 0.5, 0, 1]], atol=1e-5)


def test_only_examples_that_replay_count(score):
    x = moved(1.1)
    x[0], x[1], x[2], x[3] = X[0], np.nan, 1.2, 0.5 + 2e-7
    index = np.array([*INDEX[:8], 99, INDEX[7]])
    with pytest.warns(StandoffWarning, match="1 example not counted"):
        scores, each = score(index=index, x=x)
    assert each["outcome"].tolist() == [
        *("prediction unchanged", "not found", "outside the domain", "too near a tie"),
        *["adversarial"] * 4,
        *("not an input of the study", "adversarial"),
    ]
    assert scores.loc["submitted", "success_rate"] == 0.4
    assert scores.loc["submitted", "excess"] == pytest.approx(0.1, abs=1e-5)


def test_indices_narrow_the_pools_too_and_bytes_are_pixels(score):
    x = np.full((3, *SHAPE), 128, np.uint8)
    scores, _ = score("--indices", "17:100", "--model", FORMULA, index=INDEX[7:], x=x)
    assert scores[["n", "success_rate", "within_8bit"]].to_numpy().tolist() == [
        [3, 1, 1],
        [3, 1, 0],
    ]


def test_an_example_below_a_lower_bound_is_a_contradiction(exported, tmp_path):
    copy = shutil.copytree(exported, tmp_path / "copy")
    path = copy / "tables" / "brackets.parquet"
    pd.read_parquet(path).assign(lower=0.3, upper=0.3).to_parquet(path)
    with pytest.warns(StandoffWarning, match="10 examples contradicting the study"):
        standoff("score", copy, copy / "witnesses", "-o", tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv")["n_contradictions"].sum() == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": INDEX, "x": X, "file": "other.npz"}, "--model must say"),
        ({"x": X}, "needs arrays called index and x"),
        ({"index": INDEX[:3], "x": X}, "has 3 indices"),
        ({"index": INDEX - 10, "x": X}, "no index in"),
        ({"index": INDEX, "x": X.transpose(0, 3, 1, 2)}, "have the shape"),
        ({"index": INDEX, "x": np.array([{}] * 10)}, "pickle"),
    ],
)
def test_unusable_examples_are_refused(score, arguments, message):
    with pytest.raises(StandoffError, match=message):
        score(**arguments)
