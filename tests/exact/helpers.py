"""Small networks, and their distances by a method that shares nothing with the solvers."""

import itertools
import math

import numpy as np
import torch
from scipy.optimize import linprog
from torch import nn


def network(*layers):
    """A dense ReLU network from (weight, bias) pairs."""
    modules = []
    for weight, bias in layers:
        weight = torch.tensor(np.asarray(weight), dtype=torch.float32)
        linear = nn.Linear(weight.shape[1], weight.shape[0])
        linear.weight.data = weight
        linear.bias.data = torch.tensor(np.asarray(bias), dtype=torch.float32)
        modules += [linear, nn.ReLU()]
    return nn.Sequential(*modules[:-1]).eval()


def random_layers(seed, widths):
    """Layers, from inputs to classes, whose kinks and class boundaries cross the unit box."""
    rng = np.random.default_rng(seed)
    values = rng.random((8, widths[0]))
    layers = []
    for fan_in, fan_out in itertools.pairwise(widths):
        weight = rng.normal(size=(fan_out, fan_in))
        bias = -(values @ weight.T).mean(0) + 0.05 * rng.normal(size=fan_out)
        values = np.maximum(values @ weight.T + bias, 0)
        layers.append((weight, bias))
    return layers


def random_network(seed, widths):
    return network(*random_layers(seed, widths))


def random_input(seed, features):
    return np.random.default_rng([seed, 1]).random(features).astype(np.float32)


def enumerated_distance(model, x, target=None, low=0.0, high=1.0):
    """The L∞ distance by one LP for each ReLU pattern and rival class; inf if there is none."""
    layers = [
        (module.weight.detach().double().numpy(), module.bias.detach().double().numpy())
        for module in model
        if isinstance(module, nn.Linear)
    ]
    prediction = int(model(torch.as_tensor(x)[None]).argmax())
    x = np.asarray(x, np.float64)
    size = len(x)
    # Over (input, radius): |input - x| <= radius.
    box = np.block([[np.eye(size), -np.ones((size, 1))], [-np.eye(size), -np.ones((size, 1))]])

    def nearest(rows):
        """The least radius at which every affine row, its constant last, is at most 0."""
        rows = np.reshape(rows, (-1, size + 1))
        lengths = np.abs(rows).sum(1, keepdims=True)
        rows = rows / np.where(lengths > 0, lengths, 1)
        result = linprog(
            np.r_[np.zeros(size), 1],
            np.vstack([box, np.c_[rows[:, :-1], np.zeros(len(rows))]]),
            np.r_[x, -x, -rows[:, -1]],
            bounds=[(low, high)] * size + [(0, None)],
            options={"primal_feasibility_tolerance": 1e-10},
        )
        return result.fun if result.status == 0 else math.inf

    def search(depth, values, rows, best):
        weight, bias = layers[depth]
        z = weight @ values
        z[:, -1] += bias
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
            best = choose([*states, 1], [*rows, -z[len(states)]], best)
            return choose([*states, 0], [*rows, z[len(states)]], best)

        return choose([], rows, best)

    return search(0, np.eye(size, size + 1), [], math.inf)
