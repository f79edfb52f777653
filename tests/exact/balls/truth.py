"""Small networks, and their L2 and L1 distances by enumeration with SciPy and HiGHS."""

import math
from functools import cache
from typing import NamedTuple

import highspy
import numpy as np
import torch
from scipy.optimize import nnls

from standoff.exact.problem import Bracket, Problem
from standoff.models.lowering import to_graph
from standoff.question.metric import Metric
from standoff.question.question import Question
from tests.exact.helpers import network, quiet_highs, random_input, random_layers

WIDTHS = {"shallow": (6, 8, 3), "patches": (7, 9, 2), "deep": (4, 4, 3, 3, 3)}
_HIGHS = quiet_highs()


def _least_l2(rows, sides):
    """Lawson and Hanson's least distance programming, for `rows @ move <= sides`."""
    system = -np.vstack([rows.T, sides])
    wanted = np.append(np.zeros(rows.shape[1]), 1)
    residual = system @ nnls(system, wanted, maxiter=1000)[0] - wanted
    return np.linalg.norm(residual[:-1] / residual[-1]) if residual[-1] < -1e-9 else math.inf


def _least_l1(rows, sides):
    highs, rows = _HIGHS, np.hstack([rows, -rows])
    (height, width), free = rows.shape, np.full(rows.size, np.inf)
    highs.clearModel()
    highs.addVars(width, np.zeros(width), free)
    highs.changeColsCost(width, np.arange(width), np.ones(width))
    places = width * np.arange(height), np.tile(np.arange(width), height)
    highs.addRows(height, -free, sides, rows.size, *places, rows.ravel())
    highs.run()
    solved = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getObjectiveValue() if solved else math.inf


def enumerated_distance(model, x, norm, target=None, scale=1.0):
    """By one programme for each ReLU pattern and rival class, in the unit box; inf if none."""
    layers = [(m.weight.detach().double().numpy(), m.bias.detach().numpy()) for m in model[::2]]
    prediction, size = int(model(torch.as_tensor(x)[None]).argmax()), len(x)
    # Affine functions of the scaled move, with their constants last.
    point = np.c_[np.eye(size) * scale, x]

    def nearest(rows):
        rows = np.array(rows)
        rows /= np.abs(rows).sum(1, keepdims=True) + 1e-300
        return (_least_l2 if norm == "l2" else _least_l1)(rows[:, :-1], -rows[:, -1])

    def search(depth, values, rows, best):
        z = layers[depth][0] @ values
        z[:, -1] += layers[depth][1]
        if depth == len(layers) - 1:
            if target is not None:
                return min(best, nearest([*rows, *(np.delete(z, target, 0) - z[target])]))
            rivals = np.delete(z, prediction, 0)
            return min(best, *(nearest([*rows, z[prediction] - rival]) for rival in rivals))

        def choose(states, rows, best):
            if nearest(rows) >= best:
                return best
            if len(states) == len(z):
                return search(depth + 1, z * np.array(states)[:, None], rows, best)
            own = z[len(states)]
            for on in (own[-1] > 0, own[-1] <= 0):
                best = choose([*states, on], [*rows, -own if on else own], best)
            return best

        return choose([], rows, best)

    return search(0, point, [*-point, *(point - np.eye(size + 1)[-1])], math.inf)


class Case(NamedTuple):
    model: torch.nn.Module
    x: np.ndarray
    metric: Metric
    target: int | None
    distance: float

    @property
    def options(self):
        return {"norm": self.metric.norm, "scale": self.metric.scale, "target": self.target}

    def bracket(self, deadline=math.inf):
        """No point replays, so that no witness can hide a false proof."""
        graph, x = to_graph(self.model, self.x.shape), self.x.astype(np.float64)
        goal = Question(target=self.target).goal(int(graph.logits(x).argmax()), graph.classes)
        low, high = self.metric.box(x, 1e6)
        low, high = np.maximum(low, 0), np.minimum(high, 1)
        return Bracket(Problem(graph, x, low, high, goal, lambda _: False, deadline, self.metric))


@cache
def case(family, norm, seed):
    """By turns plain, with inputs at their ends, scaled, badly conditioned, and targeted."""
    rng, layers = np.random.default_rng([seed, 2]), random_layers(seed, WIDTHS[family])
    x, style = random_input(seed, WIDTHS[family][0]), seed % 5
    if family == "patches":
        weight, bias = layers[0]
        kept = np.abs(np.arange(7) - (1 + np.arange(9) // 3 * 2)[:, None]) <= 1
        layers[0] = weight * kept, bias + (weight * ~kept).sum(1) / 2
    if style == 1:
        x[::2] = x[::2].round()
    if style == 3:
        size = 10 ** rng.uniform(-4, 4, len(layers[0][1]))
        layers[0] = layers[0][0] * size[:, None], layers[0][1] * size
        layers[1] = layers[1][0] / size, layers[1][1]
    scale = (0.0, *10 ** rng.uniform(-1, 1, len(x) - 1)) if style == 2 else None
    logits = network(*layers)(torch.as_tensor(x)[None])[0]
    layers[-1][1][logits.argmax()] += 0.3 * (style != 4)  # farther, so more units are unstable
    model, target = network(*layers), int(logits.argmin()) if style == 4 else None
    distance = enumerated_distance(model, x, norm, target, np.array(scale or 1.0))
    return Case(model, x, Metric(norm, scale), target, distance)
