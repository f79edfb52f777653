"""Count the ReLUs that a solver must decide, after adversarial and after ReLU training.

A unit is unstable if it can be on and off in the ε-box round a test input. With no arguments, the
MNIST networks are trained here on the demo digits, on one schedule. Given a folder of models named
DATASET-ARCHITECTURE-TRAINING.safetensors, such as a study's, it measures those.
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from standoff.data.datasets import load_dataset
from standoff.models.architectures import build
from standoff.models.layers import MaskedReLU
from standoff.models.loading import load_model
from standoff.training.loop import accuracy, train
from standoff.training.settings import TrainingSettings, settings_for
from standoff.training.stability import box_around, relu_bounds

SCHEDULE = TrainingSettings(
    epochs=10, batch_size=32, learning_rate=0.03, decay="cosine", pgd_steps=3, ramp_epochs=1
)
INPUTS = 500


def unstable_units(model, x, epsilon):
    """Per input: all units, those whose input changes sign, and those of them not pruned."""
    layers = [m for m in model.modules() if isinstance(m, torch.nn.ReLU | MaskedReLU)]
    counts = {"units": 0.0, "unstable": 0.0, "after_pruning": 0.0}
    for batch in x.split(50):
        with torch.no_grad():
            box = box_around(batch, epsilon, torch.zeros(()), torch.ones(()))
            bounds = relu_bounds(model, box)
        for layer, layer_bounds in zip(layers, bounds, strict=True):
            unstable = layer_bounds.unstable
            counts["units"] += unstable.numel()
            counts["unstable"] += unstable.sum().item()
            if isinstance(layer, MaskedReLU):
                unstable = unstable & ~layer.always_zero & ~layer.always_linear
            counts["after_pruning"] += unstable.sum().item()
    return {name: count / len(x) for name, count in counts.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder of trained models")
    parser.add_argument("--dataset", default="mnist", choices=["mnist", "cifar10"])
    parser.add_argument("--data", default="demo", help="where the test images are")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    test = load_dataset(arguments.data, "test")
    digits = None if arguments.models else load_dataset("demo", "train")
    epsilon = settings_for(arguments.dataset).epsilon
    rows = []
    for architecture in "abc":
        for method in ("adversarial", "relu"):
            name = f"{arguments.dataset}-{architecture}-{method}"
            if digits is None:
                model = load_model(arguments.models / f"{name}.safetensors")
            else:
                make = partial(build, "mnist", architecture)
                model = train(make, digits.x, digits.y, method, SCHEDULE).model
            counts = unstable_units(model, torch.tensor(test.x[:INPUTS]), epsilon)
            rows.append({"model": name, "accuracy": 100 * accuracy(model, test.x, test.y)} | counts)
    print(pd.DataFrame(rows).to_string(index=False, float_format="%.1f"))


if __name__ == "__main__":
    main()
