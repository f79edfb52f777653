"""Branch and bound over the signs of one dense layer's units, depth first and in batches."""

import numpy as np

from standoff.exact.native.lp import branching
from standoff.exact.native.outcome import Counterexample, Outcome, Proof
from standoff.exact.native.pausing import Pausable
from standoff.exact.native.quadratic.bound import Layer, Square, certify
from standoff.exact.native.quadratic.relaxing import Leaves, Relaxer
from standoff.exact.native.reduce.reduction import Reduced
from standoff.exact.native.rows import Floats, Integers
from standoff.exact.native.splitting import TreeRecord, restricted
from standoff.exact.native.steps import CLOSE, step

_ROOT_STEPS, _STEPS = 32, 8
_BATCH = 16
# With so few signs left the LP takes over, since only it is exact.
_FEW_SIGNS = 10
_CLEARLY_NEGATIVE = -1e-9


def decide(reduced: Reduced, _start: Floats) -> Pausable[Outcome]:
    layer = Layer.of(reduced)
    relaxer, record = Relaxer(layer), TreeRecord(reduced) if reduced.derivation else None
    waiting, steps = relaxer.root(), _ROOT_STEPS
    while len(waiting.sides):
        leaves, waiting = waiting.take(slice(-_BATCH, None)), waiting.take(slice(-_BATCH))
        yield len(leaves.sides)
        (bounds, points, gains), steps = relaxer.run(leaves, steps), _STEPS
        corners = np.sign(points).astype(np.float64)
        if (heights := layer.margins(corners)).min() < _CLEARLY_NEGATIVE:
            return Counterexample((1 + corners[heights.argmin()]) / 2)
        left = []
        for k in np.argsort(-bounds):  # the worst ends on top of the stack
            sides, slopes, vectors = (part[k] for part in leaves)
            if bounds[k] > 0 and (square := certify(layer, sides, slopes, vectors.T)).bound > 0:
                if record:
                    record.close(sides, _steps(layer, square))
            elif layer.signed(sides).sum() > _FEW_SIGNS:
                left.append(k)
                if record:
                    record.split(sides, int(gains[k].argmax()))
            else:
                start = (1 + points[k].astype(np.float64)) / 2
                outcome = yield from branching.decide(restricted(reduced, sides), start)
                if isinstance(outcome, Counterexample):
                    return outcome
                if record:
                    record.close(sides, outcome.tape)
        if left:
            children = _children(layer, leaves.take(np.array(left)), gains[left].argmax(1))
            waiting = waiting.followed_by(children)
    return Proof(record.tape() if record else None)


def _children(layer: Layer, parents: Leaves, units: Integers) -> Leaves:
    """Two for each parent. The second has the side that its vector leans to."""
    each = np.arange(len(units))
    leaning = np.where(parents.vectors[each, 0, units] > 0, 1, -1)
    children, sides = parents.take(each.repeat(2)), np.outer(leaning, [-1, 1]).ravel()
    places = np.arange(len(sides)), units.repeat(2)
    children.sides[places], children.slopes[places] = sides, layer.costs[places[1]] * (sides > 0)
    return children


def _steps(layer: Layer, square: Square) -> bytes:
    """Lines take the place of the units without a sign, and the form bounds what is left."""
    costs, slopes, none = layer.costs.copy(), square.slopes.copy(), np.zeros(0, np.int8)
    costs[square.units] = slopes[square.units] = 0
    lines = step("bound", costs, slopes, none, none, none, none, none)
    first = len(layer.direct)
    return lines + step("square", first + square.units, square.widths, square.shifts) + CLOSE
