"""The benchmark that comes with the package."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import standoff
from standoff.run.results.scoring import score
from standoff.run.results.sources import SHIPPED, load_network, locate, read_source
from tests.run.helpers import invoke

SOURCE = Path(SHIPPED)


@pytest.fixture
def data(shared):
    return [str(shared / "data" / name) for name in ("mnist", "cifar-10-batches-bin")]


def test_it_is_small_and_every_bound_was_checked():
    assert sum(path.stat().st_size for path in locate(SOURCE).rglob("*.*")) < 5_000_000
    brackets = read_source(SOURCE).brackets
    assert brackets.groupby("model")["index"].nunique().tolist() == [2255] * 18
    assert brackets["index"].min() >= 250
    assert (brackets["checked"][brackets["lower"] > 0] == 1).all()
    gaps = brackets["upper"] - brackets["lower"]
    assert (gaps >= 0).all()
    assert ((gaps <= 1e-5) == (brackets["status"] == "closed")).all()


def test_its_networks_give_its_predictions_and_its_brackets(data):
    study = read_source(SOURCE, every_example=True, data=data)
    for model in study.models["model"]:
        network, examples = load_network(SOURCE, study, model), study.examples[model]
        inputs = study.inputs[study.inputs["model"] == model].set_index("index")
        predicted = network(torch.tensor(examples.x)).argmax(1)
        assert predicted.tolist() == inputs["prediction"][examples.index].tolist()
        brackets = study.brackets[study.brackets["model"] == model]
        easy = brackets.sort_values("seconds").iloc[len(brackets) // 4]
        again = standoff.exact(network, examples.x[examples.index == easy["index"]])
        assert again.upper[0] == pytest.approx(easy["upper"], abs=1e-5)


def test_it_scores_a_new_attack_with_nothing_but_the_dataset(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, chosen = "mnist-b-relu", ("--indices", "250:270")
    network = locate(SOURCE) / "models" / f"{model}.onnx"
    invoke("attack", network, data[0], *chosen, "--pool", "fast-100", "--examples", f"{model}.npz")
    invoke("score", SHIPPED, f"{model}.npz", *chosen, "--data", data[0], "-o", "scores.csv")
    scores = pd.read_csv("scores.csv").set_index("pool")
    assert scores["n"].tolist() == [20, 20]
    assert scores.loc["submitted", "n_contradictions"] == 0
    assert 0 < scores.loc["fast", "excess"] < scores.loc["submitted", "excess"] < np.inf


def test_examples_may_count_the_rows_of_an_inputs_file(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = "mnist-b-relu"
    study = read_source(SOURCE, every_example=True, data=data)
    network, inputs = load_network(SOURCE, study, model), study.examples[model]
    rows = np.array([3, 2200, 2254])
    x = np.asarray(standoff.attack(network, inputs.x[rows], pool="fast-100").witness)

    def scored(index, **options):
        np.savez(f"{model}.npz", index=index, x=x)
        chosen = ",".join(map(str, index))
        return score(SOURCE, [Path(f"{model}.npz")], indices=chosen, data=data, **options).summary

    by_row = scored(rows, rows=True)
    assert by_row["success_rate"].tolist() == [1, 1]
    pd.testing.assert_frame_equal(by_row, scored(inputs.index[rows]))
    with pytest.raises(standoff.StandoffError, match="from 0 to 2254"):
        scored([0, 1, 2255], rows=True)
    with pytest.raises(standoff.StandoffError, match="give --rows"):
        scored([0, 1, 2])
    with pytest.warns(standoff.StandoffWarning) as warned:
        scored([0, 1, 250])
    assert "give --rows" in str(warned[0].message)
