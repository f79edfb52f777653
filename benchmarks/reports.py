"""Time and memory of `standoff tables` and `standoff export` on a made-up run of the paper's grid.

    python benchmarks/reports.py 400000

Each of the 18 models has inputs of MNIST's or CIFAR-10's size. Each input has the 8 attacks of
`fast` and `balanced` with their witnesses and traces, a bracket, and a checked certificate; one in
50 is still open after a second attempt. To save disk, a store's records share their attachments,
which are read for each record all the same. The networks are linear and the inputs nearly blank, so
a real export takes longer to replay and to compress them.
"""

import argparse
import io
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

SHAPES = {"mnist": (1, 28, 28), "cifar10": (3, 32, 32)}
BATCH = 100
TRACE_POINTS = 9  # of an attack on an input; real ones have 1 to 15
LEFT_OPEN = 50


def make_results(folder: Path, samples: int) -> None:
    from standoff.run.study.config_file import read_config
    from standoff.run.study.plan import Results, make_plan, write_card

    study = {"grid": {"datasets": list(SHAPES)}, "pools": ["fast", "balanced"]}
    plan = make_plan(read_config([], study | {"samples": -(-samples // 18), "certificates": True}))
    results = Results(folder)
    results.save_plan(plan)
    cards = {dataset: make_data(results, dataset) for dataset in SHAPES}
    for seed, model in enumerate(plan.models):
        network = results.model_file(model, ".onnx")
        card = {"key": model.key, "spec": str(network), "unsolvable": None}
        card["fingerprint"] = make_network(network, SHAPES[model.dataset], seed)
        write_card(results.model_file(model), card)
        data = cards[model.dataset]
        with mock.patch("os.fsync"):
            fill(results.store(card, data), model.name, data, seed)


def make_data(results, dataset: str) -> dict:
    import numpy as np

    from standoff.run.store.files import digest
    from standoff.run.store.samples import Samples
    from standoff.run.study.plan import write_card

    shape, index = SHAPES[dataset], np.arange(results.plan.count(dataset))
    x = np.zeros((len(index), *shape), np.float32)
    x[:, 0, 0, 0] = index / len(index)
    keys, labels = [digest(dataset, each) for each in index.tolist()], (index % 10 == 0) * 1
    low, high = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    Samples(index, x, labels, np.array(keys), low, high).save(results.data_file(dataset, ".npz"))
    card = {"index": index.tolist(), "labels": labels.tolist(), "keys": keys, "shape": shape}
    card |= {"domain": "", "span": 1.0, "pools": results.plan.recipes(dataset, shape)}
    write_card(results.data_file(dataset), card)
    return card


def make_network(path: Path, shape: tuple[int, ...], seed: int) -> str:
    """Dark inputs are of class 0, and white ones of class 1. Returns its fingerprint."""
    import torch

    from standoff.models.fingerprint import model_fingerprint
    from standoff.models.saving import export_onnx
    from standoff.run.stages.tasks import ModelFile

    layer = torch.nn.Linear(torch.Size(shape).numel(), 2)
    layer.weight.data[0], layer.weight.data[1] = 0, 1
    layer.bias.data = torch.tensor([100.0 + seed, 0.0])
    path.parent.mkdir(exist_ok=True)
    export_onnx(torch.nn.Sequential(torch.nn.Flatten(), layer), path, shape)
    return model_fingerprint(ModelFile(str(path), None, shape).load(), shape)


def shared_attachments(store, stage: str, **attachments: bytes) -> dict:
    """Store them once, and return the fields by which any record of the stage can point to them."""
    with closing(store.journal(stage)) as journal:
        journal.append({}, **attachments)
        (entry,) = journal.read()
        journal.withdraw([entry["id"]])
    return {name: entry[name] for name in ("checksums", *attachments)}


def fill(store, model: str, data: dict, seed: int) -> None:
    import numpy as np

    from standoff.exact.effort import COLUMNS
    from standoff.run.store.recipes import solver_recipe

    random, keys = np.random.default_rng(seed), data["keys"]
    exact = random.uniform(0.01, 0.1, len(keys)) * (1 + seed / 10)
    witness = np.ones(data["shape"], "<f4").tobytes()
    steps = np.arange(1, TRACE_POINTS + 1)
    traces = [
        list(zip((steps**3 + row).tolist(), (0.2 + random.random() / steps).tolist(), strict=True))
        for row in range(BATCH)
    ]
    stamp = {"model": model, "job": "0" * 12}
    attached = shared_attachments(
        store, "attack", witnesses=witness * BATCH, traces=json.dumps(traces).encode()
    )
    with closing(store.journal("attack")) as journal:
        for recipe in (recipe for pool in data["pools"].values() for recipe in pool.values()):
            found = (exact * (1 + random.exponential(0.1, len(keys)))).tolist()
            # The last batch is a whole one too, and so overlaps the one before it.
            for start in (min(start, len(keys) - BATCH) for start in range(0, len(keys), BATCH)):
                rows = slice(start, start + BATCH)
                record = {"recipe": recipe, "inputs": keys[rows], "index": data["index"][rows]}
                record |= {"prediction": [0] * BATCH, "witness_class": [1] * BATCH}
                record |= {"distance": found[rows], "calls": [1000] * BATCH, "seconds": 1.0}
                journal.append(stamp | record | attached)

    asked = {"recipe": solver_recipe("native", None), "solver": "native", "version": 1}
    asked |= {"limit": 10.0, "granted": 10.0, "witness_class": [1]}
    asked |= shared_attachments(store, "exact", witnesses=witness)
    certificates = store.folder / "certificates"
    certificates.mkdir()
    with ZipFile(blank := io.BytesIO(), "w") as archive:
        archive.writestr("claim.json", "{}")
        archive.writestr("proof.bin", "")
    with (
        closing(store.journal("exact")) as attempts,
        closing(store.journal("check_proofs")) as checks,
    ):
        for index, (key, upper) in enumerate(zip(keys, exact.tolist(), strict=True)):
            closed = index % LEFT_OPEN > 0
            for lower in [upper - 1e-6] if closed else [upper / 2, upper / 1.5]:
                prefix = f"{random.bytes(8).hex()}-"
                name, seconds = f"{prefix}{index}.cert", random.exponential(0.5)
                (certificates / name).write_bytes(blank.getvalue())
                record = stamp | {"inputs": [key], "index": [index], "prediction": [0]}
                record |= {"lower": lower, "onnx": "0" * 64, "seconds": seconds}
                found = {"distance": [upper], "status": "closed" if closed else "open"}
                found |= {"certificates": prefix, "effort": dict.fromkeys(COLUMNS, seconds)}
                attempts.append(record | asked | found)
                checks.append(record | {"checks": name, "result": "proved"})


def measure(*arguments: str | Path) -> str:
    began = time.monotonic()
    command = [sys.executable, "-m", "standoff", *map(str, arguments)]
    _, failed, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if failed:
        sys.exit(f"standoff {arguments[0]} failed")
    wall, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    return f"{wall:12.2f}  {cpu:11.2f}  {usage.ru_maxrss // 1024:7}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=int, nargs="+", help=f"at least {18 * BATCH} each")
    print("samples  command  wall seconds  CPU seconds  peak MB")
    for samples in parser.parse_args().samples:
        with tempfile.TemporaryDirectory() as scratch:
            results = Path(scratch) / "results"
            # In a process of its own, since a command inherits its parent's peak of memory.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(make_results, (results, samples))
            for command in ("tables", "export"):
                figures = measure(command, results, "-o", Path(scratch) / command)
                print(f"{samples:7}  {command:7}  {figures}", flush=True)


if __name__ == "__main__":
    main()
