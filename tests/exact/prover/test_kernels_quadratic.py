"""The semidefinite bound, against rational arithmetic and brute force."""

import itertools

import numpy as np
import pytest

from standoff.exact.native.pausing import finish
from standoff.exact.native.quadratic import bound
from standoff.exact.native.quadratic.bound import Layer, certify
from standoff.exact.native.quadratic.relaxing import Relaxer
from standoff.exact.native.reduce.reduction import reduce_box
from tests.exact.prover.cases import ONE_LAYER, failing
from tests.exact.prover.driving import SETUPS, drive, reduced_of
from tests.exact.prover.rational import exact, trace
from tests.exact.prover.sampling import dense_network


def concave_layer(rng, inputs, units):
    weights = np.hstack([rng.normal(size=(units, inputs)), np.zeros((units, units))])
    bias = -weights[:, :inputs] @ rng.uniform(0.4, 0.6, inputs)
    margin = [*rng.normal(size=inputs), *-rng.uniform(0.2, 2, units)]
    net = dense_network(inputs, weights, bias, margin)
    return finish(reduce_box(net, np.zeros(inputs), np.ones(inputs)))


def root_bound(layer, steps=200):
    root = (relaxer := Relaxer(layer)).root()
    relaxer.run(root, steps)
    return certify(layer, root.sides[0], root.slopes[0], root.vectors[0].T).bound


def test_the_bound_is_under_the_least_corner_and_often_meets_it():
    met = 0
    for rng in map(np.random.default_rng, range(80)):
        reduced = concave_layer(rng, rng.integers(1, 4), rng.integers(1, 4))
        corners = itertools.product((0.0, 1.0), repeat=reduced.net.inputs)
        least = min(trace(reduced.net, np.array(corner)).margins[0] for corner in corners)
        proved = root_bound(Layer.of(reduced))
        assert exact(np.array([proved]))[0] <= least
        met += proved > least - 1e-6
    assert met > 20


def test_with_many_inputs_it_closes_most_of_the_gap_that_chords_leave():
    reduced = concave_layer(np.random.default_rng(0), 200, 12)
    layer = Layer.of(reduced)
    on = np.array(list(itertools.product((0, 1), repeat=12)))
    regions = layer.direct + (on * layer.costs) @ layer.sums
    least = (regions[:, 0] - np.abs(regions[:, 1:]).sum(1)).min()
    assert 0 < least - root_bound(layer) < (least - reduced.floors[0]) / 5


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_multipliers_rule_out_a_leaf_that_holds_a_negative_point():
    for family, seed in itertools.product(ONE_LAYER, range(30)):
        case, rng = failing(family, seed), np.random.default_rng(seed)
        reduced = reduced_of(case, case.failing)
        sums = trace(reduced.net, reduced.project(case.lowest[case.failing])).sums
        own = np.where(sums[reduced.net.inputs :] > 0, 1, -1)
        layer = Layer.of(reduced)
        for share in (0, 0.5, 1):
            root = (relaxer := Relaxer(layer)).root()
            root.sides[0] = own * (rng.random(len(own)) < share)
            relaxer.run(root, 50)
            sides, slopes, vectors = (part[0] for part in root)
            # Slopes past their range would pay for being on the right side.
            for tried in (slopes, slopes + 0.01 * own, slopes + 10 * own, slopes * np.nan):
                assert certify(layer, sides, tried, vectors.T).bound < 0, case.name


def test_shifts_that_are_too_small_prove_nothing_false():
    rng = np.random.default_rng(0)
    signs = np.array(list(itertools.product((-1, 1), repeat=5)))
    for _ in range(200):
        form = (half := rng.normal(size=(5, 5))) + half.T
        least = np.einsum("sj,jk,sk->s", signs, form, signs).min()
        assert bound._least_of(form, rng.uniform(-2, 6, 5), 1e-14) <= least


def test_no_leaf_is_closed_on_the_word_of_the_relaxation(monkeypatch):
    run = Relaxer.run

    def boastful(*arguments):
        found = run(*arguments)
        return found._replace(bounds=1 + np.abs(found.bounds), points=0 * found.points)

    monkeypatch.setattr(Relaxer, "run", boastful)
    for case in (failing(family, seed) for family in ONE_LAYER for seed in range(10)):
        assert drive(SETUPS["signs"], case, case.failing).point is not None, case.name
