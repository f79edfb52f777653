"""Branch and bound with tuned bounds, on a batch of leaves at a time."""

import numpy as np

from standoff.exact.native.lp import branching
from standoff.exact.native.outcome import Counterexample, Outcome, Proof
from standoff.exact.native.pausing import Pausable
from standoff.exact.native.reduce.network import as_matrix
from standoff.exact.native.reduce.reduction import Reduced
from standoff.exact.native.rows import Floats, Integers
from standoff.exact.native.splitting import TreeRecord, restricted
from standoff.exact.native.steps import CLOSE
from standoff.exact.native.tuned.ascent import Ascent, first_guess
from standoff.exact.native.tuned.bound import Multipliers, certify
from standoff.exact.native.tuned.frontier import Frontier, Outlook
from standoff.exact.native.tuned.layers import BIAS, Layered
from standoff.exact.native.tuned.matrix import Columns
from standoff.exact.native.tuned.recording import rounded, trend_step, tune_step

_ROOT_RATES = np.geomspace(0.4, 0.01, 60)
_RATES = np.geomspace(0.2, 0.03, 6)
_BATCH = 32
# Where the chords account for less than this share of a leaf's gap, splits will not close it.
_LEAST_LOSS = 0.5
_CLEARLY_NEGATIVE = -1e-5  # in float32


def decide(reduced: Reduced, _start: Floats, outlook: Outlook | None = None) -> Pausable[Outcome]:
    tree = _Tree(reduced, (yield from Layered.whole(reduced)))
    found = yield from tree.bound(first_guess(tree.layered, 1), np.array([-np.inf]), _ROOT_RATES)
    while found is None and len(tree.frontier):
        parents, bounds, units = tree.frontier.pop(_BATCH)
        found = yield from tree.bound(_children(parents, units), np.tile(bounds, 2), _RATES)
        if outlook:
            outlook.review(tree.frontier)
    return found or tree.proof()


def _children(parents: Multipliers, units: Integers) -> Multipliers:
    """Each parent with its unit held on, and then each with it held off."""
    count = len(units)
    children = parents.take(np.tile(np.arange(count), 2))
    places = np.tile(units, 2), np.arange(2 * count)
    children.side[places], children.slope[places] = np.repeat([1, -1], count), 0
    return children


class _Tree:
    def __init__(self, reduced: Reduced, layered: Layered) -> None:
        self.reduced, self.layered = reduced, layered
        self.frontier = Frontier(layered.units, layered.inputs)
        self.record = TreeRecord(reduced) if reduced.derivation else None
        self._margin = as_matrix(reduced.net.margins, layered.inputs + layered.units).toarray().T
        self._offset = float(reduced.net.offset[0])

    def bound(
        self, leaves: Multipliers, inherited: Floats, rates: Floats
    ) -> Pausable[Counterexample | None]:
        """Close the leaves that can be closed, and put the others on the frontier."""
        yield len(inherited)
        ascent = Ascent(self.layered, len(inherited))
        bounds = yield from ascent.run(*self._objective(len(inherited)), leaves, rates, 0)
        closed = np.zeros(len(bounds), np.bool_)
        if len(hopeful := np.flatnonzero(bounds >= 0)):
            chosen = leaves.take(hopeful)
            chosen = rounded(self.layered, chosen) if self.record else chosen
            proved = certify(self.layered, *self._objective(len(hopeful)), chosen)
            closed[hopeful] = proved >= 0
            if self.record:
                for k in np.flatnonzero(closed[hopeful]):
                    steps = tune_step(0, 0, chosen.take(np.array([k]))) + CLOSE
                    self.record.close(chosen.side[:, k], steps)
        left = np.flatnonzero(~closed)
        if not len(left):
            return None
        points, loss = ascent.values[: self.layered.inputs, left], ascent.loss[:, left]
        heights = self._evaluate(points)
        if heights.min() < _CLEARLY_NEGATIVE:
            return Counterexample(points[:, heights.argmin()].astype(np.float64))
        stuck = ~(loss.sum(0) > _LEAST_LOSS * np.abs(bounds[left]))
        for k in np.flatnonzero(stuck):
            leaf = restricted(self.reduced, leaves.side[:, left[k]])
            outcome = yield from branching.decide(leaf, points[:, k].astype(np.float64))
            if isinstance(outcome, Counterexample):
                return outcome
            if self.record:
                self.record.close(leaves.side[:, left[k]], outcome.tape)
        if len(left := left[~stuck]):
            costliest = loss[:, ~stuck].argmax(0)
            self.frontier.push(leaves.take(left), np.fmax(bounds, inherited)[left], costliest)
            if self.record:
                for sides, unit in zip(leaves.side.T[left], costliest.tolist(), strict=True):
                    self.record.split(sides, unit)
        return None

    def proof(self) -> Proof:
        trends = (trend_step(self.layered.inputs, each.units) for each in self.layered.layers)
        return Proof(self.record.tape(b"".join(trends)) if self.record else None)

    def _objective(self, columns: int) -> tuple[Columns, Floats]:
        shape = (len(self._margin), columns)
        return np.broadcast_to(self._margin, shape), np.full(columns, self._offset)

    def _evaluate(self, points: Columns) -> Floats:
        layered = self.layered
        values = np.empty((len(self._margin), points.shape[1]), np.float32)
        values[: layered.inputs], outputs = points, values[layered.inputs :]
        outputs[:] = layered.table[BIAS, :, None]
        for layer in layered.layers:
            layer.weights.add_product(values[: layer.reads], outputs[layer.units])
            np.maximum(outputs[layer.units], 0, out=outputs[layer.units])
        return np.asarray(self._margin[:, 0] @ values + self._offset)
