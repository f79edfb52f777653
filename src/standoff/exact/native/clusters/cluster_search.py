"""Branch and bound on one hidden layer, over the states of clusters of units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from standoff.exact.native.clusters.decomposition import Estimate, ascend, certify_states
from standoff.exact.native.clusters.layer import Layers
from standoff.exact.native.clusters.recording import Stage, lines_step, merge_step, tabulate_step
from standoff.exact.native.clusters.states import (
    OFF,
    ON,
    SLOPES,
    STATES,
    WEIGHTS,
    Clusters,
    keep,
    merge,
    owners,
    single_units,
)
from standoff.exact.native.clusters.top import (
    MOST_TOP_UNITS,
    costs_under,
    first_lines,
    hidden_layer,
)
from standoff.exact.native.falsify.descent import LocalSearch, descend
from standoff.exact.native.falsify.witness import margin_at
from standoff.exact.native.lp import branching
from standoff.exact.native.outcome import Counterexample, Outcome, Proof
from standoff.exact.native.pausing import PAUSE, Pausable
from standoff.exact.native.reduce.network import Ranges
from standoff.exact.native.reduce.reduction import Reduced
from standoff.exact.native.rows import Floats
from standoff.exact.native.steps import SETTLE, Tape, split_step

# With fewer units than this to decide, the linear programme is quicker.
_FEWEST_UNITS = 8
_MOST_LINKS = 2e8
# How far the slopes under the top may move from those of a first ascent, at no charge.
_LEEWAY, _SCOUTING_STAGES = 0.15, 3
# Likeness, then states: first for units over the same inputs, later for neighbours in doubt.
_FIRST_MERGES, _LATER_MERGES = (0.55, 32), (0.02, 64)
_DOUBT = 0.05
# Each stage of the ascent ends at a third of the rate at which it began.
_FIRST_RATE, _LAST_RATE = 0.3, 1e-4
# A brisk ascent ends most searches, but leaves a gap that takes hundreds of splits to close. Once
# this many nodes have survived it, each begins again from this rate at the patient pace.
_BRISK_NODES, _SECOND_RATE = 2, 0.1
_MOST_WAITING_ENTRIES = 1e7


class _Pace(NamedTuple):
    steps: int  # of a stage
    least_gain: float  # the share of the gap that a stage must close to earn another


_BRISK, _PATIENT = _Pace(25, 0.3), _Pace(80, 0.5)


@dataclass(frozen=True, eq=False)
class _Node:
    clusters: Clusters
    lines: Floats  # under the top
    rate: float
    decisions: tuple[tuple[int, int], ...] = ()  # units and their sides
    applied: int = 0  # how many of them the clusters reflect
    pace: _Pace = _BRISK


def suits(reduced: Reduced) -> bool:
    net = reduced.net
    hidden = len(hidden_layer(net).bias)
    if hidden <= _FEWEST_UNITS or len(net.bias) - hidden > MOST_TOP_UNITS:
        return False
    top = Layers(reduced).top
    costs = costs_under(top, first_lines(top)[0])[0][net.inputs :]
    return bool(
        (costs[hidden:] >= 0).all()
        and np.square(np.bincount(net.units.column)).sum() <= _MOST_LINKS
        and (costs < 0).sum() >= _FEWEST_UNITS
    )


def decide(
    reduced: Reduced, _start: Floats, local_search: LocalSearch | None = descend
) -> Pausable[Outcome]:
    """Without a local search, every counterexample comes from a leaf."""
    layers, tape, first_merges = Layers(reduced), reduced.new_tape(), b""
    lines = yield from _scout(layers)
    root = singles = _singles(layers, lines, _LEEWAY)
    coefficient = layers.under(lines[0]).coefficient
    while merged := merge(root, coefficient, np.ones(len(root.start) - 1), *_FIRST_MERGES):
        first_merges += merge_step(root, merged) if tape else b""
        root = merged
        yield None
    stack, survivors = [_Node(root, lines, _FIRST_RATE)], 0
    while stack:
        if tape and stack[-1].clusters is root:
            tape.write(
                tabulate_step(singles, reduced.net.inputs, stack[-1].decisions) + first_merges
            )
        node = stack.pop()
        if survivors >= _BRISK_NODES and node.pace == _BRISK:
            node = replace(node, pace=_PATIENT, rate=_SECOND_RATE)
        bounded = yield from _bound(layers, node, tape)
        yield 1
        if bounded is None:
            continue
        node, estimate = bounded
        layer, survivors = layers.under(node.lines[0]), survivors + 1
        promising = survivors.bit_count() == 1 or margin_at(reduced.net, estimate.point)[0] < 0
        if local_search and promising:
            height, point = yield from local_search(reduced, estimate.point)
            if height < 0:
                return Counterexample(point)
        doubt = 1 - np.maximum.reduceat(estimate.chance, node.clusters.start[:-1, STATES])
        doubt[doubt < _DOUBT] = 0
        if merged := merge(node.clusters, layer.coefficient, doubt, *_LATER_MERGES):
            if tape:
                tape.write(merge_step(node.clusters, merged))
            stack.append(replace(node, clusters=merged))
            continue
        on, off = weigh_sides(node.clusters, estimate.chance)
        split = np.minimum(on, off)
        if _is_leaf(split, under_top=lines.size > 0):
            leaf = restricted(reduced, on, off)
            outcome = yield from branching.decide(leaf, estimate.point)
            if isinstance(outcome, Counterexample):
                return outcome
            if tape:
                tape.write(SETTLE)
                tape.extend(outcome.tape)
            continue
        unit = int(np.where(split > 0, split * np.abs(layer.coefficient), -1).argmax())
        likely = ON if on[unit] > off[unit] else OFF
        if tape:
            tape.write(split_step(reduced.net.inputs + unit, 0.0, likely == ON))
        later = node
        if len(stack) * node.clusters.start[-1, [WEIGHTS, SLOPES]].sum() > _MOST_WAITING_ENTRIES:
            later = _Node(root, lines, _FIRST_RATE, node.decisions)
        stack.append(replace(later, decisions=(*node.decisions, (unit, -likely))))
        stack.append(replace(node, decisions=(*node.decisions, (unit, likely))))
    return Proof(tape)


def _is_leaf(split: Floats, *, under_top: bool) -> bool:
    """Whether the LP should go on from here. Under a top, the ascent never settles on one state."""
    undecided = int(np.count_nonzero(split))
    if under_top:
        return undecided < 4 * _FEWEST_UNITS
    return bool(split.max() < 1e-3 and undecided < 1.5 * _FEWEST_UNITS)


def _singles(layers: Layers, lines: Floats, leeway: float) -> Clusters:
    stated = layers.centre_on(lines[0], leeway)
    return single_units(layers.hidden, layers.under(lines[0]).coefficient, stated)


def _scout(layers: Layers) -> Pausable[Floats]:
    """Lines under the top. They decide which units need states, so single units look first."""
    lines = first_lines(layers.top)
    if lines.size:
        clusters = _singles(layers, lines, leeway=1)
        for stage in range(_SCOUTING_STAGES):
            yield from _climb(layers, clusters, lines, _FIRST_RATE / 3**stage)
    return lines


def _climb(
    layers: Layers, clusters: Clusters, lines: Floats, rate: float, stage: int = _BRISK.steps
) -> Pausable[Estimate]:
    """One stage of the ascent."""
    layer, states = layers.under(lines[0]), clusters.start[-1, STATES]
    estimate = Estimate(np.empty(states), np.empty(states), np.empty(len(layer.linear)))
    sizes = np.diff(clusters.start, axis=0)
    work = 2 * sizes[:, STATES] @ sizes[:, WEIGHTS]
    steps, decay = int(np.clip(PAUSE / (work + 1), 1, stage)), 3 ** (-1 / stage)
    for step in range(0, stage, steps):
        layer = layers.under(lines[0]) if step else layer
        if ascend(layer, layers.top, clusters, lines, rate * decay**step, decay, steps, estimate):
            break
        yield None
    return estimate


def _bound(
    layers: Layers, node: _Node, tape: Tape | None
) -> Pausable[tuple[_Node, Estimate] | None]:
    """Raise the bound and drop the states that it rules out, until it stalls. None if proved."""
    clusters, rate, before = _decided(node), node.rate, -np.inf
    lines = node.lines.copy()
    while True:
        estimate = yield from _climb(layers, clusters, lines, rate, node.pace.steps)
        if tape and lines.size:
            tape.write(lines_step(layers, lines[0]))
        stage = Stage(clusters, tape) if tape else None
        bound = certify_states(layers.under(lines[0]), clusters, estimate.excess)
        alive = ~(estimate.excess >= -bound)
        if stage:
            stage.record(alive, closes=bound >= 0)
        if bound >= 0:
            return None
        clusters = keep(clusters, alive)
        if not bound - before > node.pace.least_gain * -bound or rate < _LAST_RATE:
            rate = min(3 * rate, _FIRST_RATE)
            done = _Node(clusters, lines, rate, node.decisions, len(node.decisions), node.pace)
            return done, Estimate(estimate.excess[alive], estimate.chance[alive], estimate.point)
        before, rate = bound, rate / 3


def _decided(node: _Node) -> Clusters:
    """A copy of the node's clusters, without the states that go against its decisions."""
    clusters = node.clusters
    alive = np.ones(clusters.start[-1, STATES], np.bool_)
    if node.applied < len(node.decisions):
        units, sides = zip(*node.decisions[node.applied :], strict=True)
        required = np.zeros(len(clusters.unit), np.int8)
        required[list(units)] = sides
        state, unit = owners(clusters)
        alive[state[required[unit] * clusters.side < 0]] = False
    return keep(clusters, alive)


def weigh_sides(clusters: Clusters, chance: Floats) -> tuple[Floats, Floats]:
    """For each unit, the chance that it is on, and off: zero only if no state has it so."""
    state, unit = owners(clusters)
    weight = np.fmax(chance[state], 1e-9)
    on, off = (np.bincount(unit, (clusters.side == side) * weight) for side in (ON, OFF))
    return on.astype(np.float64), off.astype(np.float64)


def restricted(reduced: Reduced, on: Floats, off: Floats) -> Reduced:
    hidden = slice(reduced.net.inputs, reduced.net.inputs + len(on))
    low, high = reduced.ranges.low.copy(), reduced.ranges.high.copy()
    low[hidden][(on > 0) & (off == 0)] = 0
    high[hidden][(off > 0) & (on == 0)] = 0
    return replace(reduced, ranges=Ranges(low, high))
