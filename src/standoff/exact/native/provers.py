"""The complete provers, and which of them gets a problem."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from standoff.exact.native import bisection
from standoff.exact.native.clusters import cluster_search
from standoff.exact.native.clusters.top import MOST_TOP_UNITS, hidden_layer
from standoff.exact.native.falsify.descent import descend
from standoff.exact.native.lp import branching
from standoff.exact.native.outcome import Counterexample, Outcome
from standoff.exact.native.pausing import Pausable, race, within
from standoff.exact.native.quadratic import tree as sign_tree
from standoff.exact.native.reduce.reduction import Reduced
from standoff.exact.native.rows import Floats
from standoff.exact.native.tuned import tree
from standoff.exact.native.tuned.frontier import Outlook
from standoff.exact.native.tuned.layers import fits

_FEW_UNITS = 20
_HEAD_START = 0.03
_UNITS_AN_INPUT, _MOST_SIGNS = 2, 1000


class Prover(NamedTuple):
    suits: Callable[[Reduced], bool]
    # Whether the one margin is negative anywhere, from a guess at where it is lowest.
    decide: Callable[[Reduced, Floats], Pausable[Outcome]]


def _descend_then_branch(reduced: Reduced, start: Floats) -> Pausable[Outcome]:
    height, start = yield from descend(reduced, start)
    if height < 0:
        return Counterexample(start)
    return (yield from branching.decide(reduced, start))


def _is_large(reduced: Reduced) -> bool:
    return len(reduced.net.bias) > _FEW_UNITS and fits(reduced.net)


def _is_one_dense_layer(reduced: Reduced) -> bool:
    """Units that all read the same inputs form no clusters, and make the LP slow."""
    net, hidden = reduced.net, hidden_layer(reduced.net)
    return bool(
        _is_large(reduced)
        and len(net.bias) - len(hidden.bias) <= MOST_TOP_UNITS
        and 2 * np.count_nonzero(hidden.units.value) > net.inputs * len(hidden.bias)
    )


def _is_wide_dense_layer(reduced: Reduced) -> bool:
    """Its bound ignores the units' ranges, which say much only where inputs are few."""
    units = len(reduced.net.bias)
    return (
        _is_one_dense_layer(reduced)
        and units == len(hidden_layer(reduced.net).bias)
        and units <= min(_UNITS_AN_INPUT * reduced.net.inputs, _MOST_SIGNS)
    )


def _bisect(reduced: Reduced, start: Floats) -> Pausable[Outcome]:
    """Halving never gets clear of a margin that is flat and near 0, which the LP soon settles."""
    return race(bisection.decide(reduced, start), _descend_then_branch(reduced, start))


def _race(reduced: Reduced, start: Floats) -> Pausable[Outcome]:
    """The LP's cuts and pins end the narrow cases, and tuned bounds the wide ones.

    The tree leads unless it stalls.
    """
    exact, outlook = _descend_then_branch(reduced, start), Outlook()
    tuned = tree.decide(reduced, start, outlook)
    outcome, _ = yield from within(exact, _HEAD_START)
    return outcome or (yield from race(tuned, exact, lambda: outlook.stalled))


# In the order of preference. The last takes any network.
PROVERS = (
    Prover(bisection.suits, _bisect),
    Prover(_is_wide_dense_layer, sign_tree.decide),
    Prover(_is_one_dense_layer, tree.decide),
    Prover(cluster_search.suits, cluster_search.decide),
    Prover(_is_large, _race),
    Prover(lambda _: True, _descend_then_branch),
)


def prover_for(reduced: Reduced) -> Prover:
    return next(prover for prover in PROVERS if prover.suits(reduced))
