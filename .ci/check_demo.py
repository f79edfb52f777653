"""Check that a finished demo run keeps the demo's promises."""

import sys
from pathlib import Path

import pandas as pd

results = Path(sys.argv[1])
models = pd.read_csv(results / "tables/models.csv")
tightness = pd.read_csv(results / "tables/tightness.csv")
distance = models.pivot(index="architecture", columns="training", values="mean_distance")
print(models.to_string())

assert (models["accuracy"] >= 0.8).all()
assert (distance["adversarial"] >= 1.5 * distance["standard"]).all()
assert (tightness["n"] >= 40).all()
assert tightness["closed"].mean() >= 0.9
assert len(pd.read_csv(results / "tables/pool_accuracy.csv")) >= len(models)
assert (results / "report.html").stat().st_size > 0
