"""A job as plain arrays and numbers, for Julia."""

import time
from typing import Any

import numpy as np
from scipy import sparse

from standoff.exact.milp.job import SOLVER_GAP, Job, Vector
from standoff.exact.milp.tightening import interval_bounds


def plain_job(job: Job) -> dict[str, Any]:
    """Positions and classes count from 1."""
    return {
        "layers": _layers(job),
        "x": job.x,
        "low": job.low,
        "high": job.high,
        "class": 1 + int(job.prediction if job.target is None else job.target),
        "targeted": job.target is not None,
        "closest": job.goal == "distance",
        "gap": SOLVER_GAP,
        "tightening": job.tightening.method,
        "tightening_seconds": job.tightening.seconds,
        "tightening_gaps": (job.tightening.relative_gap, job.tightening.absolute_gap),
        "seconds": job.seconds,
        "deadline": time.time() + job.seconds_left,
    }


def _layers(job: Job) -> tuple[dict[str, Any], ...]:
    """The layers and then the logits, with small units magnified lest a tolerance swallow them."""
    graph = job.graph
    low, high = (np.append(end, np.zeros(graph.units)) for end in (job.low, job.high))
    scales = np.ones(len(low))

    def describe(
        weights: sparse.csr_array, biases: Vector, own: Vector, rectified: Any
    ) -> dict[str, Any]:
        rows = np.repeat(own, np.diff(weights.indptr))
        return {
            "starts": weights.indptr.astype(int) + 1,
            "columns": weights.indices.astype(int) + 1,
            "weights": weights.data * scales[weights.indices] / rows,
            "biases": biases / own,
            "rectified": np.broadcast_to(rectified, len(own)).astype(int),
        }

    layers = []
    for layer in graph.layers:
        weights, biases, rectified = (
            graph.weights[layer],
            graph.biases[layer],
            graph.rectified[layer],
        )
        own = slice(graph.inputs + layer.start, graph.inputs + layer.stop)
        bounds = interval_bounds(weights, biases, low, high)
        low[own], high[own] = np.where(rectified, np.maximum(bounds, 0), bounds)
        scales[own] = _scale(np.abs(bounds).max(axis=0))
        layers.append(describe(weights, biases, scales[own], rectified))
    largest = np.abs(interval_bounds(graph.logit_weights, graph.logit_biases, low, high)).max()
    shared = _scale(np.full(graph.classes, largest))
    return (*layers, describe(graph.logit_weights, graph.logit_biases, shared, False))


def _scale(sizes: Vector) -> Vector:
    """Powers of two, by which division is exact, and at most 1."""
    return np.asarray(np.ldexp(1.0, np.minimum(np.frexp(sizes)[1], 0)))
