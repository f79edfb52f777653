import csv
from fractions import Fraction
from itertools import combinations, groupby
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from standoff import StandoffError, floor
from standoff.data.datasets import load_arrays
from standoff.floor import edges

NORMS = ["l2", "linf"]
FASHION = Path("/usr/share/datasets/fashion-mnist")


def distances(first, second, norm):
    return cdist(first, second, "euclidean" if norm == "l2" else "chebyshev")


def scipy_loss(conflicts, y):
    """Half a matching of the bipartite double, which for two classes is the matching itself."""
    graph = csr_array(conflicts & (y[:, None] != y))
    return (maximum_bipartite_matching(graph) >= 0).sum() / 2 / len(y)


def exact_conflicts(whole, scale, budget, norm):
    gaps = np.abs(whole[:, None] - whole).astype(object)
    reach = 2 * Fraction(str(budget)) * scale
    close = (gaps**2).sum(2) <= reach**2 if norm == "l2" else gaps.max(2) <= reach
    return close.astype(bool)


def cloud(seed, counts, features=3):
    generator = np.random.default_rng(seed)
    y = generator.permutation(np.repeat(np.arange(len(counts)), counts))
    return generator.random((len(y), features)) + 0.2 * y[:, None], y


@pytest.mark.parametrize("dataset", ["mnist", "fashion-mnist", "cifar10"])
@pytest.mark.filterwarnings("ignore:.*training batches")
def test_equals_the_papers_method_on_its_datasets(dataset, shared, networks):
    folder = {
        "mnist": shared / "data" / "mnist",
        "fashion-mnist": FASHION,
        "cifar10": shared / "data" / "cifar-10-batches-bin",
    }[dataset]
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    x, y = load_arrays(folder, "train")
    with (networks.parent / "floor.csv").open() as file:
        reference = [row for row in csv.DictReader(file) if row["dataset"] == dataset]
    assert reference
    for norm, group in groupby(reference, lambda row: row["norm"]):
        rows = list(group)
        budgets, per_class = [row["budget"] for row in rows], int(rows[0]["per_class"])
        found = floor(x, y, classes=[3, 7], per_class=per_class, norm=norm, budgets=budgets)
        assert found.loss == pytest.approx([float(row["loss"]) for row in rows], abs=1e-9)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    counts=st.lists(st.integers(1, 7), min_size=2, max_size=4),
    scale=st.sampled_from([1, 10, 255, 256, 1000]),
    unit=st.sampled_from([1, 51, 100]),
    dtype=st.sampled_from([np.float32, np.float64]),
    norm=st.sampled_from(NORMS),
)
def test_ties_are_decided_as_in_exact_arithmetic(seed, counts, scale, unit, dtype, norm):
    y = np.repeat(np.arange(len(counts)), counts)
    whole = unit * np.random.default_rng(seed).integers(-1, 5, (len(y), 2))
    x = whole.astype(dtype) / dtype(scale)
    budgets = [Fraction(step * unit, 2 * scale) for step in range(9)]
    truth = [scipy_loss(exact_conflicts(whole, scale, budget, norm), y) for budget in budgets]
    assert floor(x, y, budgets=budgets, norm=norm).loss.tolist() == truth
    assert floor(x, y, budgets=map(float, budgets), norm=norm).loss.tolist() == truth

    curve = floor(x, y, norm=norm)
    for budget, loss, before in zip(curve.budget[1:], curve.loss[1:], curve.loss, strict=False):
        assert scipy_loss(exact_conflicts(whole, scale, budget, norm), y) == loss > before
        assert scipy_loss(exact_conflicts(whole, scale, budget * (1 - 1e-9), norm), y) == before
    assert curve.loss[-1] == scipy_loss(np.ones((len(y), len(y)), bool), y)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "spell",
    [
        lambda pixels: pixels,
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.float32) * np.float32(1 / 255),
        lambda pixels: (pixels.astype(np.float32) / 255).astype(np.float64),
    ],
)
def test_pixels_at_exactly_twice_the_budget_conflict(norm, spell):
    for start in range(0, 100, 7):
        x = spell(np.array([[start], [start + 153]], np.uint8))
        found = floor(x, [0, 1], norm=norm, budgets=["0.3", "0.29999999999999999999"])
        assert found.loss.tolist() == [0.5, 0]


@pytest.mark.parametrize("norm", NORMS)
def test_other_floats_are_not_rounded_onto_a_grid(norm):
    x = np.array([[0], [0.6 + 1e-12]])
    assert floor(x, [0, 1], norm=norm, budgets=[0.3, 0.300000000001]).loss.tolist() == [0, 0.5]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("counts", [(150, 150), (200, 70), (70, 200), (90, 60, 80), (9, 200, 8)])
@pytest.mark.parametrize("small_memory", [False, True])
def test_curve_and_budgets_agree_with_scipy(norm, counts, small_memory, monkeypatch):
    if small_memory:
        monkeypatch.setattr(edges, "_TILE", 64)
        monkeypatch.setattr(edges, "_BAND", 1500)
    x, y = cloud(sum(counts), counts)
    apart = distances(x, x, norm)
    curve = floor(x, y, norm=norm)
    for row in range(1, len(curve.budget), 7):
        assert scipy_loss(apart <= 2 * curve.budget[row], y) == curve.loss[row]
        assert scipy_loss(apart <= (2 - 1e-8) * curve.budget[row], y) == curve.loss[row - 1]
    assert floor(x, y, norm=norm, budgets=curve.budget).loss.tolist() == curve.loss.tolist()
    budgets = [0.2, 0, 5, 0.05, 0.2, 0.1]
    truth = [scipy_loss(apart <= 2 * budget, y) for budget in budgets]
    assert floor(x, y, norm=norm, budgets=budgets).loss.tolist() == truth
    nearest = np.sort(apart[y[:, None] < y])[:100]
    assert [apart[pair.first, pair.second] for pair in curve.closest] == nearest.tolist()
    assert [2 * pair.budget for pair in curve.closest] == pytest.approx(nearest)
    cut = floor(x, y, norm=norm, max_budget=0.1)
    assert cut.budget.tolist() == curve.budget[curve.budget <= 0.1].tolist()


def test_far_from_the_origin_no_digits_are_lost():
    x, y = cloud(0, (40, 40), features=20)
    x = 1e-3 * x + 1e6 * (np.arange(len(x)) % 2)[:, None]
    budgets = np.linspace(0, 2e-3, 30)
    truth = [scipy_loss(distances(x, x, "l2") <= 2 * budget, y) for budget in budgets]
    assert floor(x, y, budgets=budgets).loss.tolist() == truth


@pytest.mark.parametrize("features", [1023, 3072, 40_000])
def test_many_extreme_pixels_add_up_exactly(features):
    x = np.zeros((2, features), np.uint8)
    x[1], x[1, 0] = 255, 254
    step = np.sqrt(255**2 * (features - 1) + 254**2) / 510
    assert floor(x, [0, 1]).budget[-1] == pytest.approx(step, rel=1e-13)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("x", [np.zeros((3, 2)), np.full((3, 2), np.pi), np.eye(3)[[0, 0, 1]] / 7])
def test_identical_points_conflict_at_zero(norm, x):
    assert floor(x, [0, 1, 1], norm=norm, budgets=0).loss == [1 / 3]
    assert floor(x, [0, 1, 1], norm=norm).loss.tolist() == [1 / 3]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("counts", [(30, 30), (45, 12), (12, 45), (15, 20, 10)])
def test_certificate_holds_from_both_sides(norm, counts):
    x, y = cloud(1, counts)
    found = floor(x, 5 * y, norm=norm, budgets=[0.2, 0, 0.05, 0.1, 3], certificate=True)
    apart = distances(x, x, norm)
    for budget, loss, proof in zip(found.budget, found.loss, found.certificates, strict=True):
        first, second = proof.pairs.T
        assert (y[first] != y[second]).all()
        assert proof.distance == pytest.approx(np.sort(apart[first, second]))
        assert (proof.distance <= 2 * budget).all()
        assert np.bincount(proof.pairs.ravel(), np.repeat(proof.weight, 2)).max(initial=0) <= 1
        assert proof.weight.sum() / len(y) == loss
        assert proof.loss == loss if found.optimal else loss <= proof.loss <= 2 * loss

        # The strongest attack on a kept point is a full step towards a point of another class.
        for point in proof.kept:
            away = x[y != y[point]] - x[point]
            steps = away / apart[point, y != y[point], None]
            assert (proof.classify(x[point] + budget * steps) == 5 * y[point]).all()
        answers = proof.classify(proof.midpoints())
        assert set(first[answers != 5 * y[first]]) <= set(proof.given_up)
        assert set(second[answers != 5 * y[second]]) <= set(proof.given_up)


@pytest.mark.parametrize("seed", range(12))
def test_many_classes_give_the_linear_programme_and_stay_under_brute_force(seed):
    x, y = cloud(seed, (3, 3, 2, 2), features=2)
    found = floor(x, y, budgets=0.25)
    conflicts = np.argwhere(np.triu((distances(x, x, "l2") <= 0.5) & (y[:, None] != y)))
    covers = np.eye(len(y))[conflicts].sum(axis=1)
    relaxed = linprog(np.ones(len(y)), -covers, -np.ones(len(covers)), bounds=(0, 1)).fun
    optimum = next(
        size
        for size in range(len(y))
        for given_up in combinations(range(len(y)), size)
        if covers[:, given_up].any(axis=1).all()
    )
    assert found.loss[0] == pytest.approx(relaxed / len(y))
    assert found.loss[0] <= optimum / len(y)


def test_three_points_in_conflict_show_that_the_bound_is_no_optimum():
    found = floor(np.zeros((3, 1)), ["a", "b", "c"], budgets=0, certificate=True)
    assert (found.loss[0], found.certificates[0].loss) == (1 / 2, 2 / 3)
    assert found.table()["kind"].tolist() == ["lower bound"]


def test_takes_the_first_points_of_the_named_classes():
    x, y = [0, 9, 10, 0, 1, np.nan], [7, 5, 3, 3, 7, 3]
    found = floor(x, y, classes=[3, 7], per_class=1, certificate=True, budgets=[4.9, 5])
    assert found.loss.tolist() == [0, 0.5]
    assert found.certificates[1].pairs.tolist() == [[2, 0]]


def test_a_curve_that_ends_before_the_first_conflict_is_zero():
    found = floor([0, 1], [0, 1], max_budget=0.4)
    assert (found.budget.tolist(), found.loss.tolist(), found.closest) == ([0], [0], ())


def test_takes_tensors():
    x = torch.tensor([[0.2], [0.8]], requires_grad=True)
    found = floor(x, torch.tensor([0, 1]), budgets=torch.tensor([0.29, 0.3]))
    assert found.loss.tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": [0, 4]}, "class 4 is absent"),
        ({"classes": [0, 0]}, "named twice"),
        ({"classes": [0]}, "at least two classes"),
        ({"per_class": 3}, "only 2 points"),
        ({"per_class": 0}, "at least 1"),
        ({"budgets": [1, -0.5]}, "-0.5 is negative"),
        ({"budgets": [float("nan")]}, "not a finite number"),
        ({"budgets": "1e999999999"}, "not a finite number"),
        ({"budgets": "1/0"}, "not a finite number"),
        ({"budgets": []}, "empty"),
        ({"budgets": 1, "max_budget": 2}, "not both"),
        ({"certificate": True}, "name the budgets"),
        ({"norm": "l1"}, "l2 or linf"),
        ({"x": [0, 1, np.nan, 2]}, "point 2 has a feature that is NaN"),
        ({"x": [0, -np.inf, 1, 2]}, "point 1 has a feature that is infinite"),
        ({"x": [0, 1, 2]}, "one label a point"),
        ({"x": np.zeros(100_002), "y": np.arange(100_002) % 2}, "--per-class"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(StandoffError, match=message):
        floor(**{"x": np.arange(4.0), "y": [0, 1, 0, 1]} | options)
