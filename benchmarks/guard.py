"""Measure the guard: `speed` in inputs a second for each mode, or `evasion` by an adaptive attack.

Both use one thread, the benchmark's MNIST networks and the demo's test digits.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch

import standoff
from standoff.data.datasets import load_dataset
from standoff.guard.calibration import Calibration
from standoff.guard.evasion import propose, submit

NETWORKS = Path(__file__).parent / "networks"
TIME_LIMIT = 5
CALIBRATION_INPUTS = 99
RATIOS = (0.5, 1, 1.5, 2, 3, 4, 5, 6, 8)


def speed(arguments, digits):
    rows = []
    for path in sorted(NETWORKS.glob(arguments.networks or "mnist-*.onnx")):
        model, row = standoff.load_model(path), {"network": path.stem}
        for mode in ("bound", "attack", "exact"):
            guard = standoff.Guard(model, arguments.epsilon, mode=mode, time_limit=TIME_LIMIT)
            guard(digits[-1:])  # reads the network and compiles
            began = time.process_time()
            result = guard(digits[: arguments.inputs])
            row[f"{mode}/s"] = arguments.inputs / (time.process_time() - began)
            row[f"{mode} accepts"] = int(result.accepted.sum())
        rows.append(row | {"exact unknown": result.verdict.count("unknown")})
    print(pd.DataFrame(rows).to_string(index=False, float_format="%.0f"))


def calibrated(model, x):
    brackets = standoff.exact(model, x, time_limit=TIME_LIMIT)
    distances = standoff.attack(model, x).distance
    return Calibration.fit(model, x.shape[1:], distances, brackets.lower, brackets.upper)


def evasion(arguments, digits):
    path = next(NETWORKS.glob(arguments.networks or "mnist-b-standard.onnx"))
    model, x, epsilon = standoff.load_model(path), digits[: arguments.inputs], arguments.epsilon
    calibration = calibrated(model, digits[-CALIBRATION_INPUTS:])
    guards = {
        "attack": standoff.Guard(model, epsilon, mode="attack"),
        "attack, calibrated": standoff.Guard(
            model, epsilon, mode="attack", calibration=calibration
        ),
        "exact": standoff.Guard(model, epsilon, time_limit=TIME_LIMIT),
        "bound": standoff.Guard(model, epsilon, mode="bound"),
    }
    shares = {}
    for ratio in RATIOS:
        candidates = propose(model, x, epsilon, ratio * epsilon)
        fooled = {"no guard": candidates.flatten(1).isfinite().all(1)}
        fooled |= {name: submit(guard, candidates).success for name, guard in guards.items()}
        shares[ratio] = {name: 100 * hits.double().mean().item() for name, hits in fooled.items()}
    table = pd.DataFrame(shares).T.rename_axis("ε′/ε")
    print(table.to_string(float_format="%.0f"))
    print(f"conformal factor {calibration.slope:.4f} at alpha {calibration.alpha}")
    if arguments.plot:
        plot(table, f"{path.stem}, ε = {epsilon}, {len(x)} digits", arguments.plot)


def plot(table, title, path):
    styles = {
        "no guard": {"color": "0.45", "linestyle": ":"},
        "attack": {"color": "#D55E00", "marker": "o", "markersize": 10, "fillstyle": "none"},
        "attack, calibrated": {"color": "#E69F00", "marker": "x", "linestyle": "--"},
        "exact": {"color": "#0072B2", "marker": "."},
        "bound": {"color": "#009E73", "marker": "s", "markersize": 4},
    }
    figure, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
    axes.axvspan(0, 1, color="0.93")
    axes.text(0.5, 97, "Theorem 4.1", rotation=90, ha="center", va="top", color="0.35")
    for name, shares in table.items():
        axes.plot(shares, label=name, **styles[name])
    axes.set(xlim=(0, None), xlabel="Attacker's radius over the guard's, ε′/ε", title=title)
    axes.set(ylim=(-3, 103), ylabel="Accepted as another class, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", nargs="?", default="speed", choices=["speed", "evasion"])
    parser.add_argument("--networks", help="a pattern of file names in benchmarks/networks")
    parser.add_argument("--epsilon", type=float, default=0.02)
    parser.add_argument("--inputs", type=int, default=50)
    parser.add_argument("--plot", type=Path, help="where `evasion` draws its figure")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    digits = torch.tensor(load_dataset("demo", "test").x)
    {"speed": speed, "evasion": evasion}[arguments.measure](arguments, digits)


if __name__ == "__main__":
    main()
