"""Small networks, and their distances by a method that shares nothing with the solvers."""

import itertools
import math

import highspy
import numpy as np
import torch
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


def quiet_highs():
    highs = highspy.Highs()
    options = {"output_flag": False, "presolve": "off", "threads": 1}
    for name, value in (options | {"primal_feasibility_tolerance": 1e-10}).items():
        highs.setOptionValue(name, value)
    return highs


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
    # One programme for all, since setting one up takes longer than solving it.
    highs = quiet_highs()
    radius = highs.addVariable(0, math.inf, obj=1)
    for centre in x.tolist():
        value = highs.addVariable(low, high)
        highs.addConstrs(value - radius <= centre, value + radius >= centre)

    def nearest(rows):
        """The least radius at which every affine row, its constant last, is at most 0."""
        rows = np.reshape(rows, (-1, size + 1))
        lengths = np.abs(rows).sum(1, keepdims=True)
        rows, count = rows / np.where(lengths > 0, lengths, 1), len(rows)
        starts, columns = size * np.arange(count), np.tile(1 + np.arange(size), count)
        limits = np.full(count, -math.inf), -rows[:, -1]
        highs.addRows(count, *limits, len(columns), starts, columns, rows[:, :-1].ravel())
        highs.run()
        status, least = highs.getModelStatus().name, highs.getObjectiveValue()
        highs.deleteRows(count, 2 * size + np.arange(count))
        highs.clearSolver()
        return {"kOptimal": least, "kInfeasible": math.inf}[status]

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
