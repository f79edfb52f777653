import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import chi
from scipy.stats import norm as normal

from standoff import StandoffError
from standoff.floor.gaussian import gaussian_floor
from standoff.floor.learning import sample_complexity

NORMS = ["l1", "l2", "linf", "matching"]


def problem(seed, features, diagonal=False, condition=100):
    generator = np.random.default_rng(seed)
    axes = np.linalg.qr(generator.standard_normal((features, features)))[0]
    variances = np.geomspace(1, condition, features)
    covariance = np.diag(variances) if diagonal else axes * variances @ axes.T
    return 3 * generator.standard_normal(features), covariance


def size_and_dual(shift, weights, covariance, norm):
    if norm == "matching":
        return (shift @ np.linalg.solve(covariance, shift)) ** 0.5, (
            weights @ covariance @ weights
        ) ** 0.5
    order, dual = {"l1": (1, np.inf), "l2": (2, 2), "linf": (np.inf, 1)}[norm]
    return np.linalg.norm(shift, order), np.linalg.norm(weights, dual)


def test_closed_forms():
    mean, budgets = np.array([2, -0.5, 0.1]), np.array([0, 0.3, 1, 2.5])
    clipped = np.maximum(np.abs(mean) - budgets[:, None], 0)
    found = gaussian_floor(mean, norm="linf", budgets=budgets)
    assert found.loss == pytest.approx(normal.sf(np.linalg.norm(clipped, axis=1)))
    assert found.shift[1] == pytest.approx([0.3, -0.3, 0.1])
    found = gaussian_floor(mean, 4, norm="l2", budgets=budgets)
    assert found.alpha == pytest.approx(np.maximum(np.linalg.norm(mean) - budgets, 0) / 2)
    assert gaussian_floor(mean, norm="l1", budgets=1).alpha == pytest.approx(1.26**0.5)
    mean, covariance = problem(0, 3)
    length = (mean @ np.linalg.solve(covariance, mean)) ** 0.5
    found = gaussian_floor(mean, covariance, norm="matching", budgets=budgets)
    assert found.alpha == pytest.approx(np.maximum(length - budgets, 0))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("features", [1, 2, 30])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("condition", "unit"), [(100, 1), (1e7, 1e-4), (10, 1e5)])
def test_the_shift_and_the_classifier_prove_each_other_optimal(
    norm, features, diagonal, condition, unit
):
    mean, covariance = problem(features, features, diagonal, condition)
    mean, covariance = mean * unit, covariance * unit**2
    found = gaussian_floor(mean, covariance, norm=norm)
    assert found.loss[-1] == 0.5
    rows = zip(found.budget, found.alpha, found.shift, found.weights[:-1], strict=False)
    for budget, alpha, shift, weights in rows:
        size, exposure = size_and_dual(shift, weights, covariance, norm)
        assert size <= budget * (1 + 1e-8)
        left = mean - shift
        assert alpha == pytest.approx((left @ np.linalg.solve(covariance, left)) ** 0.5)
        margin = (weights @ mean - budget * exposure) / (weights @ covariance @ weights) ** 0.5
        assert margin == pytest.approx(alpha, rel=1e-5)


@pytest.mark.parametrize("norm", NORMS)
def test_simulated_points_have_the_stated_losses(norm):
    mean, covariance = problem(3, 4, condition=20)
    found = gaussian_floor(mean, covariance, norm=norm, budgets=[0, 1])
    x = np.random.default_rng(0).multivariate_normal(mean, covariance, 200_000)
    standard, robust = found.weights

    def attacked(weights):
        return np.mean(x @ weights <= size_and_dual(mean, weights, covariance, norm)[1])

    row = found.table().iloc[1]
    assert row["loss"] == pytest.approx(attacked(robust), abs=3e-3)
    assert row["standard_loss"] == pytest.approx(attacked(standard), abs=3e-3)
    assert row["clean_loss"] == pytest.approx(np.mean(x @ robust <= 0), abs=3e-3)


@pytest.mark.parametrize(
    ("mean", "covariance", "message"),
    [
        ([1, 1], [[1, 2], [2, 1]], "not positive definite"),
        ([1, 1], [[1, 1], [1, 1]], "not positive definite"),
        ([1, 1], [1, 0], "not positive definite"),
        ([1, 1], [[1, 0.5], [0, 1]], "not symmetric"),
        ([1, 1], np.eye(3), "does not fit"),
        ([1, np.nan], 1, "NaN"),
        ([1, 1], [[1, 0], [0]], "rows of one length"),
        (np.eye(2), 1, "must be a vector"),
    ],
)
def test_bad_gaussians_are_named(mean, covariance, message):
    with pytest.raises(StandoffError, match=message):
        gaussian_floor(mean, covariance)


def test_a_simulated_learner_has_the_corrected_loss_and_not_the_papers():
    generator = np.random.default_rng(1)
    mean, noise = generator.standard_normal((2, 200_000, 10))
    estimate = (mean + noise) / 2
    weights = estimate - np.clip(estimate, -0.3, 0.3)
    margin = np.vecdot(weights, mean) - 0.3 * np.abs(weights).sum(axis=1)
    simulated = normal.sf(margin / np.linalg.norm(weights, axis=1).clip(1e-12)).mean()
    setting = {"dimension": 10, "budget": 0.3, "norm": "linf"}
    assert sample_complexity(1, **setting).loss == pytest.approx(simulated, abs=2e-3)
    assert sample_complexity(1, form="paper", **setting).loss == pytest.approx(0.091, abs=1e-3)


def test_l2_sample_complexity_equals_its_integral():
    found = sample_complexity(4, dimension=5, budget=1, precision=2)
    length = chi(5, scale=(4 / (2 * 6)) ** 0.5)
    truth = quad(lambda r: length.pdf(r) * normal.sf(max(r - 1, 0)), 0, 10, points=[1])[0]
    assert found.paper == pytest.approx(truth, abs=4 * found.standard_error[0])
    assert found.schmidt == pytest.approx(length.cdf(1) / 2)


def test_in_one_dimension_the_norms_agree_and_the_bounds_are_ordered():
    l1, l2, linf = (
        sample_complexity([0, 1, 10], dimension=1, budget=0.5, norm=norm) for norm in NORMS[:3]
    )
    for other in (l1, l2):
        assert other.loss == pytest.approx(linf.loss)
        assert other.schmidt == pytest.approx(linf.schmidt, abs=2e-3)
    assert linf.schmidt[0] == linf.loss[0] == 0.5
    assert ((linf.schmidt < linf.paper) & (linf.paper < linf.corrected))[1:].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"examples": [-1]}, "not negative"),
        ({"examples": [1.5]}, "whole"),
        ({"dimension": 0}, "dimension"),
        ({"precision": 0}, "positive"),
        ({"budget": -1}, "negative"),
        ({"form": "theirs"}, "corrected or paper"),
    ],
)
def test_bad_learning_problems_are_named(options, message):
    with pytest.raises(StandoffError, match=message):
        sample_complexity(**{"examples": 1, "dimension": 2, "budget": 1} | options)
