"""Following a proof: which rule may act on which node, and when a claim is covered."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .ball_rules import Ball, BallNode
from .network import Array, Network, require
from .rules import MOST_ENTRIES, Node

MOST_WAITING = 10_000

# In the order of their codes. Each argument is a flat array of integers (i) or of numbers (f).
STEPS = {
    "ball": "fiif",
    "box": "ffiif",
    "fork": "",
    "aim": "i",
    "split": "ifi",
    "close": "",
    "reduce": "iii",
    "trend": "i",
    "tune": "iifff",
    "pin": "",
    "bound": "ffifiif",
    "narrow": "iififf",
    "tabulate": "iiii",
    "merge": "i",
    "states": "ffi",
    "settle": "",
    "confine": "fff",
    "weigh": "fff",
    "tolls": "ffffffi",
    "square": "iff",
}
TYPES = ("<i1", "<i4", "<f2", "<f4", "<f8")  # of such arrays, in the order of their codes
_UNAIMED = ("fork", "aim", "close", "reduce", "trend", "tune", "confine")

# The pairs (k, weight) of a linear function of the outputs, which the inputs follow in number.
Terms = frozenset[tuple[int, float]]
Condition = tuple[Terms, float]  # it holds where the terms and this offset add up to 0 or less


class Case(NamedTuple):
    """What must not happen: an input of the box at which all the conditions hold."""

    low: Array
    high: Array
    conditions: dict[Terms, float]


class Proof:
    def __init__(
        self,
        net: Network,
        observed: Array,
        cases: list[Case],
        ball: Callable[[float], tuple[Array, Array]] | None = None,
        within: Ball | None = None,
    ) -> None:
        """`observed` holds the value of each output and each input. `within` cuts all cases."""
        self.within = within
        self.net, self.observed, self.cases, self.ball = net, observed, cases, ball
        self.owed = set(range(len(cases)))
        self.stack: list[Node] = []
        # What the bottom of the stack began with: the cases in its box, and its margins.
        self.inside: list[int] = []
        self.margins: list[Condition] = []

    def follow(self, steps: Iterable[tuple[str, list[Array]]]) -> None:
        for rule, arguments in steps:
            self.take(rule, *arguments)
        require(not self.stack, "a branch is left open")
        require(not self.owed, f"{len(self.owed)} of {len(self.cases)} cases have no proof")

    def take(self, rule: str, *arguments: Array) -> None:
        if rule == "ball":
            require(self.ball, "a property has no ball")
            assert self.ball
            return self.begin(*self.ball(arguments[0].item()), *arguments[1:])
        if rule == "box":
            return self.begin(*arguments)
        require(0 < len(self.stack) < MOST_WAITING, f"{rule} has no node, or too many")
        node = self.stack[-1]
        require(node.aimed or rule in _UNAIMED, f"{rule} comes before aim")
        require(node.reduced or node.dead or rule == "reduce", f"{rule} comes before reduce")
        require(len(self.stack) * len(node.net.low) <= MOST_ENTRIES, "too many nodes are waiting")
        require(not self.within or rule in BallNode.RULES, f"{rule} does not hold in a ball")
        if rule == "close":
            require(node.dead or not node.aimed, "a branch is closed that is not ruled out")
            self.stack.pop()
        elif rule in ("fork", "split"):
            self.stack.append(node.copy())
            if rule == "split" and not node.dead:
                value, at, first = (each.item() for each in arguments)
                self.stack[-1].hold(value, at, 1 if first > 0 else -1)
                node.hold(value, at, -1 if first > 0 else 1)
        elif rule == "aim":
            require(len(arguments[0]) and not node.aimed, "a node is aimed once, at some margin")
            node.aim(*arguments)
            aims = [self.margins[k] for k in arguments[0].tolist()]
            self.owed -= {k for k in self.inside if _implies(self.cases[k], aims)}
        elif not node.dead:
            getattr(node, rule)(*arguments)
        return None

    def begin(self, low: Array, high: Array, counts: Array, terms: Array, numbers: Array) -> None:
        """A node for a box. The numbers are the weights of the terms, then each margin's offset."""
        net = self.net.copy()
        require(not self.stack and (low <= high).all(), "a box is empty, or a branch is left open")
        require(len(counts) * len(net.low) <= MOST_ENTRIES, "a step is too large")
        require(counts.sum() == len(terms) and (terms >= 0).all(), "malformed margins")
        net.low[1 : net.first], net.high[1 : net.first] = low, high
        net.margins = np.zeros((len(net.low), len(counts)))
        places = self.observed[terms], np.repeat(np.arange(len(counts)), counts)
        net.margins[places], net.margins[0] = np.split(numbers, [len(terms)])
        self.margins = [
            (frozenset((k, row[k]) for k in np.flatnonzero(row).tolist()), offset)
            for row, offset in zip(net.margins[self.observed].T, net.margins[0], strict=True)
        ]
        self.inside = [
            k
            for k, case in enumerate(self.cases)
            if (low <= case.low).all() and (case.high <= high).all()
        ]
        known = np.zeros(len(counts), bool)
        self.stack.append(
            BallNode(net, known, ball=self.within) if self.within else Node(net, known)
        )


def _implies(case: Case, margins: list[Condition]) -> bool:
    """Whether the case's conditions make each of these margins 0 or less."""
    return all(offset <= case.conditions.get(terms, -np.inf) for terms, offset in margins)
