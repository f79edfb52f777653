"""Each rule alone, with random multipliers, against points of the network."""

from unittest import mock

import numpy as np
import pytest
from scipy import sparse

from standoff.checker.network import RefusedError
from standoff.checker.reduction import KEEP
from standoff.checker.rules import BOTH, EITHER
from standoff.models.graph import ReluGraph
from tests.certificates.helpers import model_of, start
from tests.exact.prover.cases import FAMILIES, Case, unsolved

CASES = [(family, seed) for family in FAMILIES for seed in range(5)]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def reduced(case, rng, share_kept=1.0):
    """A proof whose one node is aimed at the lead of class 0 over class 1."""
    proof = start(case, model := model_of(case))
    proof.take("box", case.low, case.high, np.array([2]), np.arange(2), np.array([1.0, -1, 0]))
    net = model.net
    kept = ((net.floor == 0) | (np.arange(len(net.floor)) < net.first))[1:]
    kept &= rng.random(len(kept)) < share_kept
    fates = np.where(kept, KEEP + rng.integers(2, size=len(kept)), rng.integers(2, size=len(kept)))
    proof.take("reduce", fates, rng.integers(-3, 4, kept[net.first - 1 :].sum()), np.array([1]))
    proof.take("aim", np.array([0]))
    proof.stack[0].positive[:] = False
    return proof.stack[0], kept[: net.first - 1]


def points(net, rng, count=400):
    """The sums and the outputs, at corners of the unit box and inside it."""
    z = np.zeros((len(net.low), count))
    z[: net.first] = np.clip(rng.uniform(-1, 2, (net.first, count)), 0, 1)
    z[0] = 1
    y = z.copy()
    for block in net.blocks:
        z[block.units] = block.weights @ y[block.columns]
        y[block.units] = np.maximum(z[block.units], 0)
    return z, y


def inside(net, z):
    return ((net.low[:, None] <= z) & (z <= net.high[:, None])).all(0)


def at_zero(node, y, rng):
    """Shift the margin so that a few of the points make it negative. Returns those."""
    heights = node.net.margins[:, 0] @ y
    node.net.margins[0] -= (level := np.quantile(heights, rng.choice([0.003, 0.1]))) + 1e-9
    return heights <= level


def square_at_its_best(node, units, widths):
    """With the least shifts that even out the form's diagonal, and then with any factor at all."""
    factorise = np.linalg.cholesky

    def barely(form):
        level = form - np.diag(form.diagonal())
        return factorise(
            level + (1e-9 - 1.000001 * np.linalg.eigvalsh(level)[0]) * np.eye(len(form))
        )

    for factor in (barely, np.zeros_like):
        with mock.patch("numpy.linalg.cholesky", factor):
            node.square(units, widths, np.zeros(len(units) + 1))


@pytest.mark.parametrize("share_kept", [1.0, 0.8])
@pytest.mark.parametrize(("family", "seed"), CASES)
def test_a_reduction_lowers_the_margin_and_keeps_its_ranges(family, seed, share_kept):
    case, rng = unsolved(family, seed), np.random.default_rng(seed)
    node, kept = reduced(case, rng, share_kept)
    z, y = points(node.net, rng)
    shares = rng.random((len(kept), z.shape[1]))
    shares[kept] = y[1 : node.net.first]
    logits = case.graph.logits(case.low + shares.T * (case.high - case.low))
    gaps = logits[:, 0] - logits[:, 1] - node.net.margins[:, 0] @ y
    assert inside(node.net, z).all()
    assert gaps.min() > 0
    assert share_kept < 1 or gaps.max() < 1e-8


@pytest.mark.parametrize(("family", "seed"), CASES)
def test_tuned_bounds_hold_at_every_point(family, seed):
    rng = np.random.default_rng(seed)
    node, _ = reduced(unsolved(family, seed), rng)
    net, (z, y) = node.net, points(node.net, rng)
    node.trend(np.array([net.first, len(net.low)]))
    assert inside(net, z).all()
    units, pulled = len(net.low) - net.first, rng.uniform(-0.2, 1.2, (net.first - 1, 200))
    # Pulls towards the lowest point cost nothing there, which makes the bound nearly tight.
    at_zero(node, y, rng)
    lowest = y[1 : net.first, (net.margins[:, 0] @ y).argmin(), None]
    pulls = np.where(np.arange(200) % 2, 2 * lowest - 1, rng.choice([-1, 1], pulled.shape)) * pulled
    slopes, mixes = rng.uniform(-0.2, 1.2, (2, units * 200))
    node.tune(np.zeros(200, int), np.zeros(200, int), slopes, mixes, pulls.ravel())
    assert not node.dead
    targets, signs = rng.integers(net.first, len(net.low), 200), rng.choice([-1, 1], 200)
    node.tune(targets, signs, slopes, mixes, pulls.ravel())
    assert inside(net, z).all()


@pytest.mark.parametrize(("family", "seed"), CASES)
def test_a_cut_lies_under_the_margin_and_narrowing_keeps_what_is_negative(family, seed):
    rng = np.random.default_rng(seed)
    node, _ = reduced(unsolved(family, seed), rng)
    net, (z, y) = node.net, points(node.net, rng)
    negative, every = at_zero(node, y, rng), np.arange(net.first, len(net.low))
    for size in (1, 0.1, 0.01, 0):
        units = rng.choice(every, 3)
        rows = (net.sums(units) * rng.random((len(net.low), 3))).T
        which, columns = np.nonzero(rows)
        facets = (size * rng.random(3), np.bincount(which, minlength=3), columns, rows[rows != 0])
        node.bound(*size * rng.normal(size=(2, len(every))), units, *facets)
        assert (node.cut[:, 0] @ y < net.margins[:, 0] @ y).all()
        units, (signs, relax) = rng.choice(every, 99), rng.integers(2, size=(2, 99))
        rates = rng.exponential(size=99) * rng.choice([0, 1, 10], 99)
        node.narrow(units, 2 * signs - 1, rates, relax, *rng.random((2, len(every))))
        assert inside(net, z)[negative].all()
        assert not node.dead


@pytest.mark.parametrize(("family", "seed"), CASES)
def test_no_square_rules_out_a_negative_point(family, seed):
    rng = np.random.default_rng(seed)
    node, _ = reduced(unsolved(family, seed), rng)
    net, (_, y) = node.net, points(node.net, rng)
    at_zero(node, y, rng)
    for share in (0, 0.5, 1):
        units = net.first + np.flatnonzero(rng.random(len(net.low) - net.first) < share)
        for size in (1e-3, 0.1, 10):
            widths = size * rng.exponential(size=net.first - 1)
            square_at_its_best(node, units, widths)
            assert not node.dead
    with pytest.raises(RefusedError, match="out of order"):
        node.square(units[[0, 0]], widths, np.ones(3))
    with pytest.raises(RefusedError, match="malformed"):
        node.square(units, -widths, np.ones(len(units) + 1))


@pytest.mark.parametrize(("slope", "least", "best_width"), [(1.0, 0, 0.5), (0.0, -1, 1)])
@pytest.mark.parametrize("lead", [1e-5, -1e-9])
def test_a_square_is_tight_on_one_unit(slope, least, best_width, lead):
    """slope * x - 2 ReLU(x - 1/2) is least at x = 1."""
    weights, logits = sparse.csr_array([[1.0, 0]]), sparse.csr_array([[slope, -2], [0, 0]])
    layer = (weights, np.array([-0.5]), np.ones(1, bool), np.arange(2))
    graph = ReluGraph(1, *layer, logits, np.array([lead - least, 0]))
    case = Case("", graph, np.zeros(1), np.ones(1), None, 1)
    for width in (0.4, 0.5, 0.7, 1):
        node, _ = reduced(case, np.random.default_rng(0))
        square_at_its_best(node, np.array([2]), np.array([width]))
        assert node.dead == (lead > 0 and width == best_width)


@pytest.mark.parametrize(("family", "seed"), CASES)
def test_no_state_of_a_negative_point_can_be_dropped(family, seed):
    rng = np.random.default_rng(seed)
    node, _ = reduced(unsolved(family, seed), rng)
    net, (z, y) = node.net, points(node.net, rng)
    point = z[:, rng.choice(np.flatnonzero(at_zero(node, y, rng)))]
    units = np.arange(net.first, len(net.low))
    listed = (net.sums(units) != 0).T & (rng.random((len(units), len(net.low))) < 0.9)
    listed[:, 0] = False
    kinds = np.where(rng.random(len(units)) < 0.7, BOTH, EITHER)
    node.tabulate(units, kinds, listed.sum(1), np.nonzero(listed)[1])
    node.merge(rng.permutation(len(units))[: len(units) // 2 * 2])
    own = [(table.sides * point[table.units] >= 0).all(1) for table in node.tables]
    for k in range(len(own)):
        alive = np.concatenate([~each if j == k else each | True for j, each in enumerate(own)])
        shares = rng.normal(size=sum(len(table.columns) for table in node.tables)) / 100
        slopes = rng.normal(size=sum(table.sides.size for table in node.tables))
        with pytest.raises(RefusedError, match="not ruled out"):
            node.states(shares, slopes, alive)


@pytest.mark.parametrize(("family", "seed"), CASES)
def test_moving_an_input_to_its_pin_never_raises_the_margin(family, seed):
    rng = np.random.default_rng(seed)
    node, _ = reduced(unsolved(family, seed), rng)
    net, (_, y) = node.net, points(node.net, rng)
    node.pin()
    moved = y.copy()
    moved[: net.first] = np.clip(y, net.low[:, None], net.high[:, None])[: net.first]
    for block in net.blocks:
        moved[block.units] = np.maximum(block.weights @ moved[block.columns], 0)
    assert (net.margins[:, 0] @ moved <= net.margins[:, 0] @ y + 1e-12).all()


def test_a_minimiser_on_a_kink_is_not_pinned_away():
    """2 ReLU(x - 1/2) - x is least at 1/2, though it only falls, or only rises, on each side."""
    weights, logits = sparse.csr_array([[1.0, 0]]), sparse.csr_array([[-1.0, 2], [0, 0]])
    layer = (weights, np.array([-0.5]), np.ones(1, bool), np.arange(2))
    case = Case("", ReluGraph(1, *layer, logits, np.zeros(2)), np.zeros(1), np.ones(1), None, 1)
    for side in (-1, 1):
        node, _ = reduced(case, np.random.default_rng(0))
        node.hold(2, 0.0, side)
        node.pin()
        assert node.net.low[1] <= 0.5 <= node.net.high[1]
        with pytest.raises(RefusedError, match="all over the box"):
            node.reduce(np.full(2, KEEP), np.zeros(1, int), np.array([1]))
