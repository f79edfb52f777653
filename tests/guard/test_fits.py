import numpy as np
import pytest
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

from standoff.guard.fits import (
    TooFewRowsError,
    fit_conformal,
    fit_quantile,
    held_out,
    proved_distance,
)


def distances(count, seed=0):
    rng = np.random.default_rng(seed)
    h = rng.uniform(0.001, 0.1, count)
    return h, h * (1 - rng.exponential(0.03, count))


@pytest.mark.parametrize("count", [3, 10, 300])
@pytest.mark.parametrize("quantile", [0.01, 0.5, 0.99])
def test_quantile_regression_is_as_good_as_the_linear_programme(quantile, count):
    h, d = distances(count)
    theirs = QuantileRegressor(quantile=quantile, alpha=0).fit(h[:, None], d).predict(h[:, None])
    ours = fit_quantile(h, d, quantile)(h)
    losses = [mean_pinball_loss(d, line, alpha=quantile) for line in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_quantile_regression_on_one_attack_distance_is_a_quantile():
    assert fit_quantile([1, 1, 1], [0.7, 0.9, 0.8], 0.5)(1) == 0.8


@pytest.mark.parametrize(
    ("count", "alpha", "misses"), [(20, 0.05, 1), (39, 0.05, 1), (100, 0.29, 29)]
)
def test_conformal_misses_as_many_left_out_inputs_as_alpha_allows(count, alpha, misses):
    h, d = distances(count)
    missed = [
        d[row] < fit_conformal(np.delete(h, row), np.delete(d, row), alpha)(h[row])
        for row in range(count)
    ]
    assert sum(missed) == misses


def test_too_few_inputs_says_how_many_are_needed():
    with pytest.raises(TooFewRowsError, match=r"at least 99 inputs.* has 98"):
        fit_conformal(*distances(98), 0.01)
    with pytest.raises(TooFewRowsError, match="at least 124 inputs"):
        held_out("conformal", *distances(123), 0.01)
    assert held_out("conformal", *distances(124), 0.01).coverage.mean() < 0.05


def test_an_open_row_enters_by_what_it_proves():
    lower = [0.1, 0.05, np.nan, 0.3, 1e100]
    upper = [0.1, 0.1, 0.1, np.nan, np.nan]
    assert proved_distance(lower, upper, [0.2] * 5).tolist() == [0.1, 0.05, 0, 0, 0]
