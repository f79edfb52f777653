"""The native solver: attack, polish, then prove that nothing lies just inside the witness."""

import math
import time
from functools import cache

import numpy as np
from scipy import sparse

from standoff.exact.native.climbing import Climb
from standoff.exact.native.falsify.annealing import anneal
from standoff.exact.native.moves import Search
from standoff.exact.native.pausing import finish
from standoff.exact.native.provers import PROVERS
from standoff.exact.native.quadratic.bound import Layer, certify
from standoff.exact.native.reduce.network import with_margins
from standoff.exact.native.reduce.pinning import pin_and_reduce
from standoff.exact.native.reduce.reduction import reduce_box
from standoff.exact.native.rivals import Rivals
from standoff.exact.native.rows import Floats
from standoff.exact.native.tuned import tree
from standoff.exact.native.tuned.tightening import tighten
from standoff.exact.problem import Bracket, Problem
from standoff.models.graph import ReluGraph
from standoff.question.goal import Goal

# Shares of the time limit.
_SEEDING = 0.4
_FIRST_CLIMB = (0.15, 0.27)
_FALLBACK = (0.6, 0.72)  # for a smaller radius, in case the one asked for is not settled
# With the bound at this share of the distance, all the time left goes to closing.
_NEAR = 0.98
# Bounds that take longer than this wait until an attack has had its turn.
_CHEAP_SECONDS = 0.05


def solve(bracket: Bracket, epsilon: float | None = None, *, attacks: bool = True) -> bool:
    """Narrow the bracket until it closes, or until it settles the radius `epsilon`.

    True only if the closed box of that radius is proved free of adversarial examples.
    """
    search = Search(bracket, epsilon, attacks=attacks)
    began, seconds = time.monotonic(), bracket.problem.seconds_left

    def at(share: float) -> float:
        return began + share * seconds

    if epsilon is not None:
        search.bound(epsilon, until=min(began + _CHEAP_SECONDS, at(1)))
        search.attack(until=at(_SEEDING))
        if epsilon < bracket.problem.farthest:  # a property's whole box has no use for a part
            search.pursue(until=at(_FALLBACK[0]))
            Climb(search).run(until=at(_FALLBACK[1]))
        search.pursue(until=at(1))
    else:
        climb = Climb(search)
        search.attack(until=at(_SEEDING))
        search.pursue(until=at(_FIRST_CLIMB[0]))
        climb.run(until=at(_FIRST_CLIMB[1]), enough=_NEAR)
        search.pursue(until=at(_hope(bracket.lower, search.goal)))
        climb.finish(until=at(1))
    if not search.settled:
        bracket.effort.reason = _reason(search)
    return search.robust


def _reason(search: Search) -> str:
    if search.stuck:
        return "the margin is too near 0 to tell: classes tie, or float32 is too coarse here"
    units = search.bracket.effort.unstable
    seen = "" if search.bracket.witness is not None else ", and no counterexample was found"
    return f"time ran out with {units:,} units unstable{seen}" if units else f"time ran out{seen}"


def _hope(proved: float, distance: float) -> float:
    """The share of the limit up to which closing is worth a try. The rest goes to the bound."""
    return 0 if proved < 0.95 * distance else 0.6 if proved < _NEAR * distance else 1


def seed(bracket: Bracket) -> None:
    """Give the bracket a witness by attack alone."""
    Search(bracket, None).attack(until=time.monotonic() + _SEEDING * bracket.problem.seconds_left)


def quick_proof(graph: ReluGraph, goal: Goal, low: Floats, high: Floats) -> bool:
    """Whether bounds alone, with no LP and no branching, rule a goal out all over a box."""
    shared = finish(reduce_box(with_margins(graph, goal), low, high))
    floors = {clause: shared.floors[list(clause)].max() for clause in goal.clauses}
    return all(
        floors[clause] >= 0 or finish(pin_and_reduce(shared, clause)).floors[0] >= 0
        for clause in sorted(floors, key=floors.__getitem__)
    )


def by_bounds(bracket: Bracket, epsilon: float) -> bool:
    """As `quick_proof`, by the search's own moves, which leave their proofs in the bracket."""
    return Search(bracket, epsilon).bound(epsilon, until=math.inf)


@cache
def warm_up() -> None:
    """Compile every kernel, or load it from the cache, by solving a small problem each way."""
    inputs, units = 4, 24
    weights = np.sin(np.arange(units * inputs) ** 2).reshape(units, inputs)
    logits = np.concatenate([np.zeros(inputs), np.cos(np.arange(units) ** 2)])
    graph = ReluGraph(
        inputs,
        sparse.csr_array(np.hstack([weights, np.zeros((units, units))])),
        -weights.sum(1) / 2,
        np.ones(units, np.bool_),
        np.array([0, units]),
        sparse.csr_array([0 * logits, logits]),
        np.array([0.1, 0]),
    )
    x, low, high = np.full(inputs, 0.5), np.zeros(inputs), np.ones(inputs)
    problem = Problem(
        graph, x, low, high, goal=Goal.losing(0, 2), replay=lambda _: True, deadline=math.inf
    )
    finish(Rivals(problem, 0.0).attack())
    reduced = finish(
        pin_and_reduce(finish(reduce_box(with_margins(graph, problem.goal), low, high)))
    )
    finish(anneal(reduced, 1, np.random.default_rng(0)))
    finish(tighten(reduced, 2))
    square = Layer.of(reduced)
    certify(square, np.zeros(len(square.costs), np.int8), square.costs, square.sums.copy())
    for decide in (tree.decide, *(prover.decide for prover in PROVERS)):
        finish(decide(reduced, x))
