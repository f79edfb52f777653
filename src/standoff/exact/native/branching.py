"""Depth-first branch and cut on one margin, for a network of any depth."""

import numpy as np

from standoff.exact.native.reduction import Reduced
from standoff.exact.native.relaxation import Relaxation, Snapshot
from standoff.exact.native.rows import Floats
from standoff.exact.native.tasks import Task

# Rounds of narrowing and cutting, and the share of the gap that one must close to earn another.
_AT_THE_ROOT, _BELOW_THE_ROOT = (200, 0.01), (8, 0.1)
_EXACT = 1e-10


def find_counterexample(reduced: Reduced, start: Floats) -> Task[Floats | None]:
    """Inputs at which the margin may be negative; None if it is proved that there are none."""
    node = Relaxation(reduced)
    inputs, vertex = reduced.net.inputs, node.vertex
    node.start_at(node.evaluate(start)[1])
    low, high = node.ranges.low[inputs:], node.ranges.high[inputs:]
    stack: list[tuple[Snapshot, int, bool]] = []
    effort = _AT_THE_ROOT
    while True:
        if (yield from _survives(node, *effort)):
            unstable = (low < 0) & (high > 0)
            excess = unstable * (vertex.point[inputs:] - np.maximum(vertex.sums, 0))
            if not excess.max(initial=0) > _EXACT or node.evaluate(vertex.point)[0] < 0:
                return vertex.point[:inputs].copy()
            unit = int((excess * (np.abs(node.price) + 1e-9)).argmax())
            active = bool(vertex.sums[unit] > 0)
            node.cut()
            stack.append((node.snapshot(), unit, not active))
        elif stack:
            snapshot, unit, active = stack.pop()
            node.restore(snapshot)
        else:
            return None
        (low if active else high)[unit] = 0.0
        effort = _BELOW_THE_ROOT
        yield


def _survives(node: Relaxation, rounds: int, worthwhile: float) -> Task[bool]:
    bound = yield from node.solve()
    for _ in range(rounds):
        if bound >= 0 or not node.narrow():
            return False
        node.cut()
        yield
        before, bound = bound, (yield from node.solve())
        if bound - before < worthwhile * -before:
            break
    return not bound >= 0
