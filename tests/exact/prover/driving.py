"""Each prover by itself: no attack, descent or annealing finds the point that it would lose."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

from standoff.exact.native import bisection
from standoff.exact.native.clusters import cluster_search
from standoff.exact.native.lp import branching
from standoff.exact.native.outcome import Counterexample, Proof
from standoff.exact.native.pausing import finish
from standoff.exact.native.quadratic import tree as sign_tree
from standoff.exact.native.reduce import reduction
from standoff.exact.native.reduce.network import greatest_margin, with_margins
from standoff.exact.native.reduce.pinning import pin_and_reduce
from standoff.exact.native.reduce.reduction import reduce_box
from standoff.exact.native.tuned import tightening, tree
from tests.exact.prover.cases import FAMILIES, ONE_LAYER, TARGETED


class Setup(NamedTuple):
    """A prover, and constants that make small networks take the paths of large ones."""

    decide: Callable
    families: tuple[str, ...] = FAMILIES
    constants: tuple[tuple[object, str, object], ...] = ()
    pinned: bool = True  # whether pinning comes first, as it does in the search


_SHALLOW = (*ONE_LAYER, TARGETED)
_clusters = partial(cluster_search.decide, local_search=None)
_SMALL_CLUSTERS = (
    (cluster_search, "_FEWEST_UNITS", 1),
    (cluster_search, "_FIRST_MERGES", (0.9, 2)),
    (cluster_search, "_LATER_MERGES", (0.02, 4)),
)
_NO_ROOM = (cluster_search, "_MOST_WAITING_ENTRIES", -1)
_NO_ROUNDS = ((branching, "_AT_THE_ROOT", (1, 1)), (branching, "_BELOW_THE_ROOT", (0, 1)))
_EARLY_HALVES = ((bisection, "_FEW_UNITS", 4), (bisection, "_MOST_HALVINGS", 4))


def _tighten_then_branch(reduced, start):
    narrower = yield from tightening.tighten(reduced, 10)
    return Proof() if narrower.floors[0] >= 0 else (yield from branching.decide(narrower, start))


# A new prover needs an entry here, and is then in every test of `test_provers.py`.
SETUPS = {
    "lp": Setup(branching.decide),
    "lp-unpinned": Setup(branching.decide, pinned=False),
    "lp-mostly-branching": Setup(branching.decide, constants=_NO_ROUNDS, pinned=False),
    "lp-not-multiplied-out": Setup(branching.decide, constants=((reduction, "_MOST_ENTRIES", 1),)),
    "clusters": Setup(_clusters, _SHALLOW),
    "clusters-small": Setup(_clusters, _SHALLOW, _SMALL_CLUSTERS, pinned=False),
    "clusters-thrifty": Setup(_clusters, _SHALLOW, (*_SMALL_CLUSTERS, _NO_ROOM), pinned=False),
    "tree": Setup(tree.decide, pinned=False),
    "signs": Setup(sign_tree.decide, ONE_LAYER, ((sign_tree, "_FEW_SIGNS", 0),), pinned=False),
    "bisection": Setup(bisection.decide, constants=_EARLY_HALVES, pinned=False),
    "tightened": Setup(_tighten_then_branch, ("deep", "residual"), pinned=False),
}


class Result(NamedTuple):
    point: np.ndarray | None  # in the model's inputs; None for a proof
    searched: bool  # False if reduction and pinning left the prover nothing to do


def network_of(case, margin=0):
    """The network whose one margin is that margin of the case."""
    return greatest_margin(with_margins(case.graph, case.goal), case.goal.clauses[margin])


def reduced_of(case, margin=0):
    return finish(reduce_box(network_of(case, margin), case.low, case.high))


def drive(setup, case, margin, node=None):
    """What a prover makes of one margin, from a random start: over the box, or in a `node`."""
    with ExitStack() as patches:
        for constant in setup.constants:
            patches.enter_context(mock.patch.object(*constant))
        reduced = node or reduced_of(case, margin)
        if setup.pinned and reduced.floors[0] < 0:
            reduced = finish(pin_and_reduce(reduced))
        if reduced.floors[0] >= 0:
            return Result(None, searched=False)
        start = np.random.default_rng(0).random(reduced.net.inputs)
        # With every unit stable there are no clusters, and the search turns to the LP.
        decide = setup.decide if len(reduced.net.bias) else branching.decide
        outcome = _finish_soon(decide(reduced, start), case)
    found = isinstance(outcome, Counterexample)
    return Result(reduced.lift(outcome.inputs) if found else None, len(reduced.net.bias) > 0)


def _finish_soon(work, case, most_pauses=100_000):
    """A prover that circles fails by a count of its steps, whatever the machine's speed."""
    try:
        for _ in range(most_pauses):
            next(work)
    except StopIteration as end:
        return end.value
    raise AssertionError(f"the prover does not end on {case.name}")
