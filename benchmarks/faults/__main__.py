"""Run a small study through seeded faults, and audit what is left against a clean run.

    python -m benchmarks.faults FOLDER [forks] [damage] [ray] [slurm] [few] [--seed 0]

It needs `unshare` and `ip`, and for `slurm` root and Slurm's packages. The seed decides the faults
and when they are due; what they hit also depends on timing. Any complaint of an audit exits with 1.
"""

import argparse
import json
import signal
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.faults import processes
from benchmarks.faults.audit import audit, tables
from benchmarks.faults.history import stored
from benchmarks.faults.running import Run, environment, small_disk
from benchmarks.faults.study import write_study
from benchmarks.faults.trial import CRASH, Fault, StuckError, Trial, schedule


@dataclass(frozen=True)
class Setting:
    counts: dict[str, int]
    jobs: dict[str, Any] = field(default_factory=dict)
    options: tuple[str, ...] = ("--cores", "2")
    fixed: tuple[Fault, ...] = ()
    damages: int = 9  # at each crash


SETTINGS = {
    "forks": Setting(
        {"kill worker": 30, "kill job": 10, "kill job and workers": 8, "kill Snakemake": 10}
        | {"pause worker": 12, "pause job": 8, "pause job and workers": 16, "pause Snakemake": 4}
        | {"pause everything": 8, "full disk": 12, CRASH: 10},
        fixed=(Fault(CRASH, 0),),
    ),
    "damage": Setting({"full disk": 6, CRASH: 12}, damages=14),
    "ray": Setting(
        {"kill Ray": 8, "kill worker": 8, "kill job": 3, "kill Snakemake": 1}
        | {"pause Ray": 8, "pause worker": 6, "pause job and workers": 8},
        {"ray": "local"},
    ),
    "slurm": Setting(
        {"scancel": 9, "preempt": 9, "requeue": 4, "suspend": 10}
        | {"kill worker": 8, "kill job": 3, "kill Snakemake": 3},
        options=("--profile", "slurm", "--config", "jobs={cores: 1, partition: spare}"),
    ),
    # What the tests run.
    "few": Setting(
        {},
        fixed=(
            Fault(CRASH, 0),
            Fault("kill worker", 0.01),
            Fault("kill Snakemake", 0.05),
            Fault("full disk", 0.2),
            Fault("pause job and workers", 0.3),
            Fault(CRASH, 0.4),
        ),
        damages=3,
    ),
}


def run_cleanly(folder: Path, samples: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_study(folder, samples)
    with environment(slurm=False) as variables:
        run = Run(folder, variables, "--cores", "2")
        run.start()
        if run.snakemake.wait():
            sys.exit(f"the clean run failed: see {run.log}")


def run_trial(folder: Path, setting: Setting, samples: int, clean: Path) -> dict[str, Any]:
    chance, began = Random(folder.name), time.monotonic()
    with small_disk(folder), environment(slurm="slurm" in setting.options) as variables:
        write_study(folder, samples, **setting.jobs)
        run = Run(folder, variables, *setting.options)
        trial = Trial(run, len(stored(clean)), setting.damages, chance)
        try:
            trial.finish([*setting.fixed, *schedule(setting.counts, chance)])
            complaints = audit(trial.history, clean)
        except StuckError as error:
            complaints = [f"stuck: {error}"]
    processes.send(processes.everyone(), signal.SIGKILL)
    seen = trial.history.seen.values()
    return {
        "hits": trial.hits,
        "starts": run.starts,
        "entries": len(seen),
        "spoiled": len(trial.history.spoiled),
        "failed inputs": sum("error" in each for each in seen),
        "tables": len(tables(folder / "results")),
        "seconds": round(time.monotonic() - began),
        "complaints": complaints,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the clean run, and each trial and its log")
    parser.add_argument("settings", nargs="*", default=["forks", "damage", "ray", "slurm"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=150)
    given = parser.parse_args()
    if unknown := set(given.settings) - SETTINGS.keys():
        parser.error(f"{unknown.pop()} is none of {', '.join(SETTINGS)}")
    folders = {name: given.folder.absolute() / f"{name}-{given.seed}" for name in given.settings}
    if used := [folder for folder in folders.values() if folder.exists()]:
        parser.error(f"{used[0]} exists: take another seed or folder")
    processes.isolate()

    clean = given.folder.absolute() / f"clean-{given.samples}" / "results"
    if not (clean / "report.html").exists():
        run_cleanly(clean.parent, given.samples)
    hits, complaints = Counter[str](), 0
    for name, folder in folders.items():
        outcome = run_trial(folder, SETTINGS[name], given.samples, clean)
        folder.with_suffix(".json").write_text(json.dumps(outcome))
        print(name, json.dumps(outcome, indent=1), flush=True)
        hits, complaints = hits + outcome["hits"], complaints + len(outcome["complaints"])
    print(f"{hits.total()} faults hit, and the audit has {complaints} complaints")
    sys.exit(bool(complaints))


if __name__ == "__main__":
    main()
