"""A stage without a model, whose inputs say what their worker should do, and other props."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml

from standoff import pulse
from standoff.data.datasets import Dataset
from standoff.errors import SolverUnavailableError
from standoff.question.domain import UNIT_BOX
from standoff.run.stages.tasks import Finding, Samples, Task
from standoff.run.store.ledger import Ledger, seconds_owed
from standoff.run.store.records import Record

ROOT = Path(__file__).parents[2]
STANDOFF = [sys.executable, "-m", "standoff"]
SNAKEMAKE = [sys.executable, "-m", "snakemake"]


def make_samples(count):
    x = np.arange(count, dtype=np.float32)[:, None] / 1000
    return Samples.of(Dataset(x, np.zeros(count, np.int64), UNIT_BOX, None), np.arange(count))


@dataclass(frozen=True)
class ToyStage:
    """Finds the distance `index + 1`, and notes each input that it starts on in `diary`."""

    diary: Path
    batch: int = 1
    limit: float | None = None
    pause: float = 0.0
    crashes: tuple = ()
    hangs: tuple = ()
    raises: tuple = ()
    memory: int = 10**6  # the largest batch that fits
    refusals: int = 0
    beats: int = 0  # signs of progress in each task, a tenth of a second apart
    bad_loads: tuple = ()  # what the first workers do while they load: "hang" or "die"
    name: str = "attack"

    def former_recipes(self):
        return {}

    def tasks(self, ledger, samples):
        keys = samples.keys.tolist()
        if self.limit is None:
            missing = set(keys) - ledger.cells(self.name, "toy").keys()
            return [
                Task(part, Record(recipe="toy")) for part in samples.batches(self.batch, missing)
            ]
        entries = ledger.records(self.name)
        owed = [
            seconds_owed([e for e in entries if e.inputs == [key]], "toy", self.limit)
            for key in keys
        ]
        header = Record(recipe="toy", limit=self.limit)
        return [Task(samples[[row]], header, left) for row, left in enumerate(owed) if left]

    def build(self):
        return self.worker

    def worker(self):
        for number, mishap in enumerate(self.bad_loads):
            if not (mark := self.diary.with_name(f"load-{number}")).exists():
                mark.touch()
                time.sleep(3600) if mishap == "hang" else os._exit(1)
        return self.run

    def started(self):
        return list(map(int, self.diary.read_text().split())) if self.diary.exists() else []

    def run(self, task):
        index = task.samples.index.tolist()
        if len(index) > self.memory:
            raise MemoryError("too many at once")
        with self.diary.open("a") as diary:
            diary.write("".join(f"{number}\n" for number in index))
        if self.refusals and len(self.started()) <= self.refusals:
            raise SolverUnavailableError("no licence is free")
        if set(index) & set(self.crashes):
            os._exit(1)
        if set(index) & set(self.raises):
            raise ValueError("a bad input")
        began = time.time()
        for _ in range(self.beats):
            pulse.beat()
            time.sleep(0.1)
        time.sleep(3600 if set(index) & set(self.hangs) else min(self.pause, task.seconds or 3600))
        where = {
            "pid": os.getpid(),
            "nice": os.nice(0),
            "threads": os.environ.get("OMP_NUM_THREADS"),
        }
        where |= {"home": os.environ["HOME"], "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
        return Finding.of(
            Record(seconds=time.time() - began),
            [n + 1.0 for n in index],
            task.samples.x + 1,
            traces=json.dumps(where).encode(),
        )


def outcomes(store):
    """Every stored (index, distance or error), repeats included."""
    return sorted(
        (index, entry.error or entry.distance[row])
        for entry in Ledger(store).records("attack")
        for row, index in enumerate(entry.index)
    )


@cache
def _namespace():
    up = 'ip link set lo up && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", up, "sh"]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0
    return prefix if works else None


def offline(command):
    """The command, in a network namespace that has only loopback."""
    if _namespace() is None:
        pytest.skip("needs unshare and ip, to keep Ray in a network namespace")
    return [*_namespace(), *map(str, command)]


def call(command, folder, *, succeeds=True, **options):
    done = subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, text=True, **options
    )
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, output[-6000:]
    return output


def scenario(name, *arguments):
    """The command that runs a function of scenarios.py in a process of its own."""
    return [sys.executable, "-m", "tests.run.scenarios", name, *map(str, arguments)]


def write_config(folder, **values):
    (folder / "config.yaml").write_text(yaml.safe_dump(values))
    return folder / "config.yaml"


def job_counts(output):
    """The first table of jobs that Snakemake printed."""
    if "Job stats:" not in output:
        return {}
    lines = output.split("Job stats:")[1].split("total")[0].strip().splitlines()[2:]
    return {name: int(count) for name, count in map(str.split, lines)}


NETWORKS = """
import torch
from torch import nn

def small():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))

def gelu():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 2))
"""
SLOPE = np.array([1.0, -2.0, 0.5, 0.25])


def write_linear_model(path, slope=SLOPE):
    """Class 1 wins where `slope @ x` is positive."""
    import torch

    from standoff.models.saving import export_onnx

    model = torch.nn.Linear(4, 2, bias=False)
    model.weight.data = torch.tensor(np.stack([0 * slope, slope]), dtype=torch.float32)
    export_onnx(model, path, (4,))


def linear_distances(x, slope=SLOPE):
    return np.abs(x @ slope) / np.abs(slope).sum()


def write_users_files(folder):
    """A table of four features in [-3, 3], a linear model of it, and two architectures."""
    x = np.random.default_rng(0).uniform(-1, 1, (240, 4)).astype(np.float32)
    y = (x @ SLOPE > 0).astype(np.int64)
    np.savez(folder / "table.npz", x_test=x[:40], y_test=y[:40], x_train=x[40:], y_train=y[40:])
    write_linear_model(folder / "linear.onnx")
    (folder / "nets.py").write_text(NETWORKS)
    return x[:40]


def invoke(*arguments):
    """A command's output, from within this process."""
    from typer.testing import CliRunner

    from standoff.cli.main import build_app

    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
