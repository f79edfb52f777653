"""`fast` beside adversarial-library's attacks at equal cost, and beside the exact distances.

    python benchmarks/rivals.py MNIST_FOLDER CIFAR10_FOLDER RESULTS --run exact,fast
    python benchmarks/rivals.py MNIST_FOLDER CIFAR10_FOLDER RESULTS --run rivals:3,rivals:9,rivals:0
    python benchmarks/rivals.py MNIST_FOLDER CIFAR10_FOLDER RESULTS

Each run leaves a file in RESULTS and is not repeated, and the tables cover all files there. So the
rivals can run in an environment of their own, which has `pip install --no-deps adv-lib==0.2.8`.
"""

import argparse
import multiprocessing
import sys
import time
from functools import cache, partial
from itertools import product
from pathlib import Path

import pandas as pd
import torch

import standoff
from standoff.attacks.pools import Pool, load_pool
from standoff.attacks.specs import Annealed, Custom
from standoff.data.datasets import load_dataset
from standoff.data.selection import parse_indices

HERE = Path(__file__).parent
# Networks of VNN-COMP 2021 that expect normalised pixels.
NORMALISED = {
    "cifar_base_kw": {"mean": [0.485, 0.456, 0.406], "std": [0.225] * 3},
    "resnet_2b": {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]},
}
# Each rival's first step, where it takes one.
RIVALS = {
    "linf": {"apgd-t": 0, "fab": 0, "fmn": 10, "pdpgd": 0.1},
    "l2": {"apgd-t": 0, "fab": 0, "fmn": 1, "pdpgd": 0.1, "alma": 1, "ddn": 1},
    "l1": {},
}
TARGETED = ("apgd-t", "fab")


def contestants(name, norm):
    """Each with its setting: for a rival, the likeliest classes that share its budget, or 0."""
    name, _, number = name.partition(":")
    if name == "rivals":
        untargeted = number == "0"
        return [(rival, number) for rival in RIVALS[norm] if not (untargeted and rival in TARGETED)]
    return [(f"{name}:{number}" if number else name, "")]


def pool_for(name, setting, norm, x):
    if not setting:
        name, _, calls = name.partition(":")
        # At equal cost: its search for masked gradients would spend calls beyond the budget.
        own = Pool(name, {name: Annealed(fallback=0)})
        pool = own if name == "fast" else load_pool(name, shape=x.shape[1:])
        return pool.adjusted(calls=int(calls) if calls else None)
    arguments = {"rival": name, "classes": int(setting), "step": RIVALS[norm][name], "calls": 1000}
    source = HERE / "rival_attacks.py"
    return Pool(name, {name: Custom(name=f"{source}:attack", source=source, arguments=arguments)})


@cache
def images(folder):
    return load_dataset(folder).channels_first().x


def measure(arguments, job):
    path, norm, (name, setting) = job
    network = path.name.partition(".")[0]
    file = arguments.results / f"{network} {norm} {name} {setting}.csv"
    if file.exists():
        return
    torch.set_num_threads(1)
    model = standoff.load_model(path, **NORMALISED.get(network, {}))
    data = images(
        arguments.cifar10 if "cifar" in network or "resnet" in network else arguments.mnist
    )
    indices = list(parse_indices(arguments.indices, len(data)))
    x, began = data[indices], time.process_time()
    if name == "exact":
        result = standoff.exact(model, x, norm=norm, time_limit=arguments.time_limit)
        columns = {"distance": result.upper, "lower": result.lower, "closed": result.closed}
    else:
        pool = pool_for(name, setting, norm, x)
        result = standoff.attack(
            model, x, pool=pool, norm=norm, indices=indices, device=arguments.device
        )
        columns = {"distance": result.distance, "calls": result.calls}
    keys = {"network": network, "norm": norm, "attack": name, "setting": setting, "index": indices}
    pd.DataFrame(keys | columns).to_csv(file, index=False)
    print(file.stem, f"{time.process_time() - began:.1f} s", file=sys.stderr, flush=True)


def excess(rows, truth):
    """Mean distance over mean truth, less 1. A miss counts as the worst find of any attack."""
    rows = rows.dropna(subset=truth)
    sums = rows.groupby(["network", "attack", "setting"])[["distance", truth]].sum()
    by_setting = 100 * (sums["distance"] / sums[truth] - 1)
    return by_setting.groupby(["network", "attack"]).min().unstack()


def report(rows):
    each = ["network", "index"]
    exact = rows[rows["attack"] == "exact"]
    found = rows.groupby(each)["distance"].agg(best="min", worst="max")
    closed = exact[exact["closed"].eq(True)].set_index(each)["distance"].rename("truth")
    attacks = rows[rows["attack"] != "exact"].join(found, on=each).join(closed, on=each)
    missed = attacks["distance"].isna().groupby(attacks["attack"]).mean()
    attacks["distance"] = attacks["distance"].fillna(attacks["worst"])
    bounds = exact.join(found, on=each)
    print(
        f"{len(closed)} of {len(exact)} distances closed; witnesses below a proved bound:", end=" "
    )
    print((bounds["best"] < bounds["lower"]).sum())
    for truth, title in (("truth", "closed distances"), ("best", "nearest witness of any run")):
        table = excess(attacks, truth)
        if len(table):
            table = pd.concat([table, table.agg(["mean", "max"])])
            print(f"\n% over the {title}, with each rival's best setting for the network")
            print(table.to_string(float_format="%.3f"))
    calls = attacks.groupby("attack")["calls"].agg(["mean", "max"]).add_suffix(" calls")
    print(f"\n{calls.assign(**{'missed %': 100 * missed}).T.to_string(float_format='%.1f')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mnist", type=Path, help="MNIST's test images")
    parser.add_argument("cifar10", type=Path, help="CIFAR-10's test images")
    parser.add_argument("results", type=Path, help="a folder, for one choice of --indices")
    parser.add_argument("--run", default="", help="exact, rivals:CLASSES, a pool, or fast:CALLS")
    parser.add_argument("--networks", type=Path, nargs="+", default=sorted(HERE.glob("networks/*")))
    parser.add_argument("--norms", default="linf,l2,l1")
    parser.add_argument("--indices", default="250:350")
    parser.add_argument("--time-limit", type=float, default=2, help="of the search, an input")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()

    arguments.results.mkdir(exist_ok=True)
    wanted, norms = arguments.run.replace(",", " ").split(), arguments.norms.split(",")
    jobs = [
        (path, norm, contestant)
        for name, path, norm in product(wanted, arguments.networks, norms)
        for contestant in contestants(name, norm)
    ]
    with multiprocessing.get_context("fork").Pool(arguments.workers) as workers:
        workers.map(partial(measure, arguments), jobs, chunksize=1)
    files = arguments.results.glob("*.csv")
    rows = pd.concat([pd.read_csv(file, dtype={"setting": str}) for file in files])
    rows = rows.reset_index(drop=True)
    rows = rows.reindex(columns=rows.columns.union(["closed", "lower", "calls"]))
    for norm, own in rows.fillna({"setting": ""}).groupby("norm"):
        if norm in norms:
            print(f"\n== {norm}")
            report(own)


if __name__ == "__main__":
    main()
