"""Depth-first branch and cut on one margin."""

import os
from dataclasses import dataclass

import numpy as np

from standoff.exact.native.reduction import Reduced
from standoff.exact.native.relaxation import Relaxation, Snapshot
from standoff.exact.native.rows import Floats
from standoff.exact.native.tasks import Task

STATS = {"nodes": 0, "pivots": 0, "rounds": 0}
P = dict(root=0.01, gain=0.1, env=1, verbose=0, rounds=8)


def find_counterexample(reduced: Reduced, start: Floats) -> Task[Floats | None]:
    """Inputs at which the margin may be negative; None if it is proved that there are none."""
    node = Relaxation(reduced)
    inputs = reduced.net.inputs
    node.start_at(node.evaluate(start)[1])
    low, high = node.ranges.low[inputs:], node.ranges.high[inputs:]
    stack = []
    root = True
    while True:
        STATS["nodes"] += 1
        before = node.basis.tally[3]
        alive = yield from _settle(node, root)
        STATS["pivots"] += node.basis.tally[3] - before
        if root and P["verbose"]:
            print("  root", inputs, len(low), "floor %.4f bound %.5f" % (reduced.floors[0], node.bound), "unstable", ((low < 0) & (high > 0)).sum(), "rows", node.lp.count[0], "tight", node.basis.tally[1], dict(STATS))
        root = False
        if alive:
            vertex = node.vertex
            if node.evaluate(vertex.point)[0] < 0:
                return vertex.point[:inputs].copy()
            excess = vertex.point[inputs:] - np.maximum(vertex.sums, 0)
            unstable = (low < 0) & (high > 0)
            if not unstable.any():
                return vertex.point[:inputs].copy()
            score = np.where(unstable, excess * (np.abs(node.price) + 1e-9), -np.inf)
            unit = int(score.argmax())
            if excess.max() < 1e-10:
                return vertex.point[:inputs].copy()
            active = vertex.sums[unit] > 0
            node.cut(P["env"])
            stack.append((node.snapshot(), unit, not active))
        elif stack:
            snapshot, unit, active = stack.pop()
            node.restore(snapshot)
        else:
            return None
        (low if active else high)[unit] = 0.0
        yield


def _settle(node: Relaxation, root: bool) -> Task[bool]:
    bound = yield from node.solve()
    for _ in range(200 if root else int(P["rounds"])):
        STATS["rounds"] += 1
        if bound >= 0 or not node.narrow():
            return False
        node.cut(P["env"])
        yield
        before, bound = bound, (yield from node.solve())
        if root and P["verbose"] > 1:
            print("    %.5f" % bound, node.basis.tally)
        if bound - before < (P["root"] if root else P["gain"]) * -before:
            break
    return not bound >= 0
