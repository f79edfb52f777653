"""The rules of proof. Each is sound for any arguments at all.

A proof works on a stack of nodes. An *aimed* node has one margin, which must be shown positive.
Suppose that it is not: then it has a minimiser, over the unit box, where it is 0 or less. Each rule
keeps that point in some node of the stack, and only a node that can hold no such point is closed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .network import BATCH, TINY, Array, Block, Network, lines, require
from .reduction import Reduction

MOST_STATES, MOST_SIGNS, MOST_ENTRIES = 4096, 1024, 2**27
OFF, EITHER, ON, BOTH = -1, 0, 1, 2


class Table(NamedTuple):
    """Units, and the combinations of their sides that are not yet ruled out."""

    units: Array
    sides: Array  # states x units
    columns: Array  # sorted
    weights: Array  # units x columns
    rest: Array  # 2 x units: the range of the part of each sum that the columns leave out


class Trend(NamedTuple):
    """Each sum is `weights @ inputs` plus a noise, whose range and that of the first add up."""

    units: slice
    weights: Array
    sizes: Array  # the absolute weights
    low: Array
    high: Array


@dataclass
class Node:
    net: Network
    positive: Array  # for each margin, whether it is known to be
    aimed: bool = False
    reduced: bool = False
    whole: bool = True  # whether the units' ranges hold at every input of the node's box
    derived: Array | None = None
    tables: Sequence[Table] = ()
    trends: Sequence[Trend] = ()

    @property
    def dead(self) -> bool:
        return self.aimed and bool(self.positive.any() or (self.net.low > self.net.high).any())

    @property
    def cut(self) -> Array:
        """Costs whose product with the values is at most the margin."""
        return self.net.margins if self.derived is None else self.derived

    def copy(self) -> "Node":
        return replace(self, net=self.net.copy(), positive=self.positive.copy())

    def among(self, indices: Array, first: int) -> Array:
        require(((first <= indices) & (indices < len(self.net.low))).all(), "no such value")
        require(len(indices) * len(self.net.low) <= MOST_ENTRIES, "a step is too large")
        return indices

    def reduce(self, fates: Array, exponents: Array, relax: Array) -> None:
        require(self.whole, "a reduction needs ranges that hold all over the box")
        self.net, floors = Reduction(self.net, fates, exponents, bool(relax.item())).run()
        self.positive = self.positive | (floors > 0)
        self.reduced, self.derived, self.tables, self.trends = True, None, (), ()

    def aim(self, chosen: Array) -> None:
        """Take the greatest of some margins, by max(a, b) = a + ReLU(b - a)."""
        net, added = self.net, len(chosen) - 1
        self.aimed, self.positive = True, np.array([self.positive[chosen].any()])
        margins = net.margins[:, chosen]
        net.margins = margins[:, :1]
        if added:
            require(added * (added + len(margins)) <= MOST_ENTRIES, "a step is too large")
            count, layer = len(margins), net.blocks[-1].layer + 1 if net.blocks else 0
            rows = np.hstack([(margins[:, 1:] - margins[:, :1]).T, -np.tri(added)])
            net.blocks = net.blocks + [
                Block(layer + k, np.array([unit]), np.arange(unit), rows[k : k + 1, :unit])
                for k, unit in enumerate(range(count, count + added))
            ]
            net.margins = np.append(margins[:, 0], np.ones(added))[:, None]
            net.margins[0] -= net.allowance(net.weigh(margins).sum())
            net.floor, self.reduced = np.append(net.floor, np.zeros(added)), False
            net.low = np.append(net.low, np.full(added, -np.inf))
            net.high = np.append(net.high, np.full(added, np.inf))

    def hold(self, value: int, at: float, side: int) -> None:
        """Keep to one side of a split."""
        net = self.net
        net.narrow(self.among(np.array([value]), 1), *((at, np.inf) if side > 0 else (-np.inf, at)))
        if value >= net.first:
            require(at == 0, "a unit is split at 0")
            self.whole = False
            self.tables = [
                table._replace(sides=table.sides[table.sides[:, members.index(value)] != -side])
                if value in (members := table.units.tolist())
                else table
                for table in self.tables
            ]

    def pin(self) -> None:
        """Put each input at the end of the unit box towards which the margin only falls."""
        net = self.net
        rounding = net.allowance(1.0)
        centre = net.margins[:, 0].copy()  # of the margin's derivative in each output
        spread = rounding * np.abs(centre) + TINY
        for _, units, columns, weights in reversed(net.blocks):
            least, most = centre[units] - spread[units], centre[units] + spread[units]
            low, high, kink = net.low[units], net.high[units], net.floor[units]
            # On its kink, a unit that lowers the margin may be taken as either on or off.
            off = (high < kink) | ((high == kink) & (most <= 0))
            on = (low > kink) | ((low == kink) & (most <= 0))
            least = np.where(on, least, np.minimum(least, 0)) * ~off
            most = np.where(on, most, np.maximum(most, 0)) * ~off
            centre[columns] += (least + most) / 2 @ weights
            radius = (most - least) / 2 + rounding * np.maximum(most, -least)
            spread[columns] += radius @ np.abs(weights)
        sure = (np.abs(centre) > spread) & np.isfinite(centre)
        inputs = 1 + np.flatnonzero(sure[1 : net.first])
        ends = np.where(centre[inputs] > 0, 0.0, 1.0)
        net.narrow(inputs, ends, ends)

    def bound(
        self,
        costs: Array,
        slopes: Array,
        units: Array,
        prices: Array,
        counts: Array,
        columns: Array,
        entries: Array,
    ) -> None:
        """Derive a cut: take `cost * y - slope * z` of each unit out of the margin, at its least.

        For each of `units` and any row k, also add a price times `y - k @ values` less its most.
        """
        net = self.net
        own, given = np.zeros((2, len(net.low), 1))
        own[net.first :, 0], given[net.first :, 0] = costs, slopes
        cut, mass = net.margins - own, net.weigh(net.margins)
        net.push(cut, lambda block, _: given[block])
        if len(self.among(units, net.first)):
            require((prices >= 0).all() and (columns >= 0).all(), "malformed facets")
            require(counts.sum() == len(columns), "an array has the wrong length")
            rows, each = np.zeros((len(cut), len(units))), np.arange(len(units))
            rows[columns, np.repeat(each, counts)] = entries
            # The output is 0 or the sum, so `k @ values - y` is at least the lesser of these.
            sums, size = net.sums(units), net.weigh(rows) + net.mass[units]
            least = np.minimum(net.least(rows), net.least(rows - sums, None, size))
            rows[units, each] -= 1
            cut[:, 0] -= rows @ prices
            cut[0] += least @ prices
            mass += (size + net.weigh(rows) + np.abs(least)) @ prices
        cut[0] += net.least(own, given, mass)
        self.derived = cut
        self.positive |= net.least(cut) > 0

    def square(self, units: Array, widths: Array, shifts: Array) -> None:
        """Bound the cut by a quadratic form in the signs s of some sums, as y = (z + s z) / 2."""
        net, first = self.net, self.net.first
        require((np.diff(self.among(units, first)) > 0).all(), "units are out of order")
        require((net.floor[units] == 0).all() and (widths > 0).all(), "malformed squares")
        require(len(units) <= MOST_SIGNS, "a step is too large")
        rest, halves = self.cut.copy(), self.cut[units, 0] / 2
        rest[units], signed = 0, net.sums(units) * halves
        # The cut is `values @ rows @ s`, where the first sign is 1.
        rows = np.hstack([rest + signed.sum(1, keepdims=True), signed])
        bottom, top = net.outputs()
        centre, spread = (top + bottom) / 2 @ rows, ((top - bottom) / 2)[:, None] * rows
        # An input can take off |u|, for u = its spread @ s, which is at most (u² / d + d) / 2.
        inputs, widths = spread[1:first], widths.reshape(first - 1)
        form = inputs.T @ (inputs / widths[:, None]) / -2
        form[0] += centre / 2
        form[:, 0] += centre / 2
        # Whatever the factor, its product with itself is nowhere negative.
        factor = np.linalg.cholesky(form + np.diag(shifts))
        left = form - factor @ factor.T
        lost = widths.sum() / 2 + np.abs(spread[first:]).sum() - left.trace()
        np.fill_diagonal(left, 0)
        mass = net.weigh(self.cut) + 2 * np.abs(halves) @ net.mass[units] + widths.sum()
        sizes = np.abs(inputs).sum(1)
        mass += sizes @ (sizes / widths) + np.square(np.abs(factor).sum(0)).sum()
        self.positive |= lost + np.abs(left).sum() + net.allowance(mass) < 0

    def narrow(
        self, units: Array, signs: Array, rates: Array, relax: Array, below: Array, above: Array
    ) -> None:
        """At the minimiser the cut is not positive: add any positive multiple of it to a sum."""
        net, cut = self.net, self.cut
        require((rates >= 0).all(), "a rate is negative")
        self.whole, (bottom, top), cost = False, net.outputs(), cut[:, 0]
        reach = np.nextafter(-net.least(cut) / np.abs(cost), np.inf)
        low, high = np.nextafter(top - reach, -np.inf), np.nextafter(bottom + reach, np.inf)
        net.low = np.fmax(net.low, np.where((cost < 0) & (low > net.floor), low, -np.inf))
        net.high = np.fmin(net.high, np.where(cost > 0, high, np.inf))
        costs, slopes = net.sums(self.among(units, net.first)) * np.sign(signs), None
        if relax.any():
            choose = lines(*(np.append(np.zeros(net.first), part) for part in (below, above)))
            slopes = net.push(costs, lambda block, cost: choose(block, cost) * (relax != 0))
        mass = net.mass[units] + net.weigh(costs) + rates * net.weigh(cut)
        costs += cut * rates
        layer = np.zeros(len(cut), int)
        for block in net.blocks:
            layer[block.units] = block.layer
        for k in (np.flatnonzero(layer[units] == each) for each in np.unique(layer[units])):
            least = net.least(costs[:, k], None if slopes is None else slopes[:, k], mass[k])
            self._narrow_sums(units[k], signs.reshape(len(units))[k], least)
        self.positive |= net.least(cut) > 0

    def _narrow_sums(self, units: Array, signs: Array, least: Array) -> None:
        low, high = np.where(signs > 0, least, -np.inf), np.where(signs < 0, -least, np.inf)
        self.net.narrow(units, low, high)

    def tabulate(self, units: Array, kinds: Array, counts: Array, columns: Array) -> None:
        """Begin a table for each unit, with a state for each side that it may take, or for both."""
        net, tables = self.net, []
        require((np.diff(self.among(units, net.first)) > 0).all(), "units are out of order")
        require((net.floor[units] == 0).all() and (columns > 0).all(), "malformed tables")
        require((net.low[units][kinds == ON] >= 0).all(), "a state is missing")
        require((net.high[units][kinds == OFF] <= 0).all(), "a state is missing")
        states = {OFF: [OFF], EITHER: [EITHER], ON: [ON], BOTH: [OFF, ON]}
        sums, rest = net.sums(units), np.empty((2, len(units)))
        for k, (kind, own) in enumerate(zip(kinds, _pieces(columns, counts), strict=True)):
            sides, own = np.array(states[kind])[:, None], np.unique(own)
            tables.append(Table(units[k : k + 1], sides, own, sums[own, k][None], rest[:, k, None]))
            sums[own, k] = 0
        rest[:] = net.least(sums), -net.least(-sums)
        self.tables = tables

    def merge(self, pairs: Array) -> None:
        """Make a table of each pair, with all combinations of their states. -1 is no partner."""
        used = pairs[pairs != -1]
        require((used >= 0).all() and len(np.unique(used)) == len(used), "a table is used twice")
        require((pairs[::2] >= 0).all(), "malformed tables")
        self.tables = [
            self.tables[a] if b < 0 else _product(self.tables[a], self.tables[b])
            for a, b in pairs.reshape(-1, 2).tolist()
        ]

    def states(self, shares: Array, slopes: Array, alive: Array) -> None:
        """Bound the cut by the worst state of each table, and drop those that make it positive."""
        net, tables = self.net, self.tables
        if any(len(table.sides) == 0 for table in tables):
            self.positive[:] = True
            return
        counts = np.array([len(table.sides) for table in tables])
        units = np.concatenate([np.tile(table.units, len(table.sides)) for table in tables])
        sides = np.concatenate([table.sides.ravel() for table in tables])
        columns = np.concatenate([table.columns for table in tables])
        # With these costs and slopes, `cost * y >= slope * z` on the side that each state takes.
        costs = np.zeros(len(net.low))
        costs[units] = self.cut[units, 0]
        costs[units[sides == EITHER]] = np.maximum(costs[units[sides == EITHER]], 0)
        slopes = np.where(sides == OFF, slopes, np.minimum(slopes, costs[units]))
        slopes = np.where(sides == ON, slopes, np.maximum(slopes, 0))
        (bottom, top), heights = net.outputs(), []
        for table, share, slope in zip(
            tables,
            _pieces(shares, [len(table.columns) for table in tables]),
            _pieces(slopes, [table.sides.size for table in tables]),
            strict=True,
        ):
            slope = slope.reshape(table.sides.shape)
            own = slope @ table.weights + share
            height = np.minimum(own * bottom[table.columns], own * top[table.columns]).sum(1)
            heights.append(height + np.minimum(slope * table.rest[0], slope * table.rest[1]).sum(1))
        height = np.concatenate(heights)
        worst = np.minimum.reduceat(height, np.cumsum(counts) - counts)
        steepest = np.zeros(len(costs))
        np.maximum.at(steepest, units, np.abs(slopes))
        mass = steepest @ net.mass + np.abs(shares) @ np.maximum(-bottom, top)[columns]
        left = self.cut - (costs + np.bincount(columns, shares, len(costs)))[:, None]
        bound = worst.sum() + net.least(left, None, 4 * mass + net.weigh(self.cut))
        self.positive |= bound > 0
        if not self.dead:
            ruled_out = height - np.repeat(worst, counts) + bound > 0
            require((ruled_out | (alive != 0)).all(), "a state is dropped that is not ruled out")
            kept = zip(tables, _pieces(alive != 0, counts), strict=True)
            self.tables = [t if k.all() else t._replace(sides=t.sides[k]) for t, k in kept]

    def settle(self) -> None:
        """Hold each unit on the side that all the states of its table agree on."""
        self.whole = False
        for table in self.tables:
            on, off = (table.sides == ON).all(0), (table.sides == OFF).all(0)
            self.net.narrow(table.units, np.where(on, 0, -np.inf), np.where(off, 0, np.inf))

    def trend(self, span: Array) -> None:
        """Follow some sums back to the inputs along the chords, which also bounds them."""
        net, (start, stop) = self.net, self.among(span - [0, 1], self.net.first) + np.arange(2)
        inputs, done = slice(1, net.first), self.trends[-1].units.stop if self.trends else 0
        in_unit_box = (net.low[inputs] == 0).all() and (net.high[inputs] == 1).all()
        require(in_unit_box and done <= start, "trends are taken once, in order, in the unit box")
        require((stop - net.first) * net.first <= MOST_ENTRIES, "a step is too large")
        chords = net.chords()
        for part in (slice(k, min(k + BATCH, stop)) for k in range(start, stop, BATCH)):
            units = np.arange(part.start, part.stop)
            costs, mass = net.sums(units), net.mass[units]
            slopes = net.push(costs, lines(chords, chords))
            weights = costs[inputs].T.astype(np.float32).astype(float)
            moved = (
                2.0**-22 * np.abs(costs[inputs]).sum(0) + 1e-35
            )  # to the noise, by that rounding
            low = net.least(costs, slopes, mass) - moved
            high = moved - net.least(-costs, -slopes, mass)
            net.narrow(units, low, high)
            trend = Trend(part, weights, np.abs(weights), low[:, None], high[:, None])
            self.trends = [*self.trends, trend]

    def tune(self, targets: Array, signs: Array, slopes: Array, mixes: Array, pulls: Array) -> None:
        """Bound sums, or margins where the sign is 0, with soft pins. Each has its own column."""
        net, count = self.net, len(targets)
        require(count <= BATCH and len(signs) == count, "a step is too large")
        if of_margins := not signs.any():
            costs = net.margins[:, targets]
        else:
            costs = net.sums(self.among(targets, net.first)) * np.sign(signs)
        mass, pull = net.weigh(costs), np.clip(pulls, -1, 1).reshape(net.first - 1, count)
        given, asked, mix, steep, lift = np.zeros((5, *costs.shape))
        given[net.first :].flat[: len(slopes)] = slopes
        asked[net.first :].flat[: len(mixes)] = np.clip(mixes, 0, 1)
        trends = [trend for trend in self.trends if asked[trend.units].any()]
        for units, weights, sizes, low, high in trends:
            # The range of each sum once the inputs are pulled, and the chord over that.
            moved, lost = weights @ pull, sizes @ np.abs(pull)
            low, high = low + (lost + moved) / 2, high - (lost - moved) / 2
            low, high = np.minimum(low, 0), np.maximum(high, 0)
            mix[units] = asked[units] * net.unstable()[units, None]
            steep[units] = high / (high - low + 1e-30)
            lift[units] = np.maximum(-steep[units] * low, (1 - steep[units]) * high)
        above = mix * steep + (1 - mix) * net.chords()[:, None]
        on, off = (net.low >= net.floor)[:, None], (net.high <= net.floor)[:, None]

        def choose(units: Array, cost: Array) -> Array:
            free = cost * np.where(cost < 0, above[units], given[units])
            unless_off: Array = np.where(on[units], cost - given[units], free)
            return np.asarray(np.where(off[units], given[units], unless_off))

        slopes = net.push(costs, choose)
        mass += net.weigh(costs, slopes)
        pinned = mix * np.minimum(costs, 0)  # the part of each cost that takes the pinned chord
        charge = np.zeros(pull.shape)  # for each step of an input away from where it is pulled
        for units, weights, sizes, low, high in trends:
            part = pinned[units]
            charge += np.abs(pull) * (sizes.T @ part) / 2
            charge += pull * (weights.T @ (part * (steep[units] - 0.5)))
            mass -= ((1 + 4 * (np.abs(low) + np.abs(high))) * part).sum(0)
        costs -= pinned
        costs[0] += (pinned * lift).sum(0) + (charge * (pull > 0)).sum(0)
        costs[1 : net.first] += np.where(pull > 0, -charge, charge)
        least = net.least(costs, slopes - pinned * steep, mass)
        if of_margins:
            self.positive[targets[least > 0]] = True
        else:
            self._narrow_sums(targets, signs, least)


def _pieces(array: Array, counts: Iterable[int]) -> list[Array]:
    ends = [0, *np.cumsum(list(counts)).tolist()]
    require(ends[-1] == len(array) and ends == sorted(ends), "an array has the wrong length")
    return [array[ends[k] : ends[k + 1]] for k in range(len(ends) - 1)]


def _product(a: Table, b: Table) -> Table:
    units, columns = np.append(a.units, b.units), np.union1d(a.columns, b.columns)
    require(len(a.sides) * len(b.sides) <= MOST_STATES, "a table has too many states")
    sides = np.hstack([np.repeat(a.sides, len(b.sides), 0), np.tile(b.sides, (len(a.sides), 1))])
    weights = np.zeros((len(units), len(columns)))
    weights[: len(a.units), np.searchsorted(columns, a.columns)] = a.weights
    weights[len(a.units) :, np.searchsorted(columns, b.columns)] = b.weights
    return Table(units, sides, columns, weights, np.hstack([a.rest, b.rest]))
