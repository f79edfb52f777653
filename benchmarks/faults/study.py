"""A study with every kind of stage, on models so small that a run is mostly starting jobs."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

SLOPE = np.array([1.0, -2.0, 0.5, 0.25], np.float32)
LINEAR = "linear"
Layers = list[tuple[np.ndarray, np.ndarray]]  # weights and biases, with ReLUs between

_NETWORK = """
from torch import nn

def small():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))
"""
_POOL = {"attacks": {"deepfool": {"steps": 20, "overshoot": 0.02}, "fast_gradient": {}}}


def write_study(folder: Path, samples: int, **jobs: Any) -> None:
    x = np.random.default_rng(0).uniform(-1, 1, (200 + 2 * samples, 4)).astype(np.float32)
    y = (x @ SLOPE > 0).astype(np.int64)
    np.savez(folder / "table.npz", x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:])
    _write_linear_model(folder / "linear.onnx")
    (folder / "nets.py").write_text(_NETWORK)
    (folder / "pool.yaml").write_text(yaml.safe_dump(_POOL))
    config = {
        "datasets": {"table": {"source": "table.npz", "domain": [-3, 3]}},
        "grid": {"architectures": ["nets.py:small"], "trainings": ["adversarial"]},
        "training": {"epochs": 20, "learning_rate": 0.03, "pgd_steps": 1},
        "models": {LINEAR: "linear.onnx"},
        "samples": samples,
        "pools": ["pool.yaml"],
        "exact": {"time_limits": [120]},
        "certificates": True,
        "epsilons": [0.1],
        "guard": {"mode": "attack", "pool": "pool.yaml"},
        "jobs": {"batch_size": 4, **jobs},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def inputs(folder: Path) -> np.ndarray:
    return np.load(folder / "table.npz")["x_test"]


def layers(folder: Path, model: str) -> Layers:
    if model == LINEAR:
        return [(np.stack([0 * SLOPE, SLOPE]), np.zeros(2))]
    [weights] = map(load_file, folder.glob("results/training/*.safetensors"))
    return [(weights[f"{k}.weight"], weights[f"{k}.bias"]) for k in (0, 2)]


def _write_linear_model(path: Path) -> None:
    weights = numpy_helper.from_array(np.stack([0 * SLOPE, SLOPE], 1), "weights")
    x, logits = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])
        for name, size in (("x", 4), ("logits", 2))
    )
    node = helper.make_node("MatMul", ["x", "weights"], ["logits"])
    graph = helper.make_graph([node], LINEAR, [x], [logits], [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
