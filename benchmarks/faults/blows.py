"""The faults that meet a living run. Each says what it hit, or None if there was nothing to hit."""

import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random

import psutil

from benchmarks.faults import processes
from benchmarks.faults.running import Run

Blow = Callable[[Run, Random], str | None]
Targets = Callable[[Run], list[list[psutil.Process]]]  # the groups to choose from

_TARGETS: dict[str, Targets] = {
    "worker": lambda run: [[each] for each in processes.workers()],
    "job": lambda run: [[each] for each in processes.jobs()],
    "job and workers": lambda run: list(map(processes.family, processes.jobs())),
    "Ray": lambda run: [[each] for each in processes.ray_daemons()],
    "Snakemake": lambda run: [[run.snakemake]],
    "everything": lambda run: [[run.snakemake, *processes.everyone()]],
}


def _kill(targets: Targets, run: Run, chance: Random) -> str | None:
    group = chance.choice(targets(run) or [[]])
    name = "".join(map(processes.describe, group[:1]))
    return name if processes.send(group, signal.SIGKILL) else None


def _pause(targets: Targets, run: Run, chance: Random) -> str | None:
    group, seconds = chance.choice(targets(run) or [[]]), _seconds(chance)
    if not processes.send(group, signal.SIGSTOP):
        return None
    name = processes.describe(group[0])
    time.sleep(seconds)
    processes.send(group, signal.SIGCONT)
    return f"{name}, for {seconds:.1f} s"


def _seconds(chance: Random) -> float:
    """On both sides of the 2.5 s from which a job takes it for a pause."""
    return chance.uniform(0.5, 4.5)


def _fill_disk(run: Run, chance: Random) -> str | None:
    """Until a write of the run has failed."""
    if not processes.jobs():
        return None
    filler, said = run.folder / "filler", len(run.output())
    with filler.open("wb", buffering=0) as file:
        while run.is_alive() and "No space left" not in run.output()[said:]:
            with suppress(OSError):
                while True:
                    file.write(bytes(2**20))
            time.sleep(0.05)
        time.sleep(chance.uniform(0, 1))
    filler.unlink()
    return "a write failed" if "No space left" in run.output()[said:] else None


def _slurm(run: Run, *command: str) -> str:
    done = subprocess.run(command, env=run.environment, capture_output=True, text=True)
    return done.stdout.strip()


def _state(run: Run, number: str) -> str:
    return _slurm(run, "squeue", "--noheader", "--all", "--states=all", f"-j{number}", "-o%T")


def _on_slurm_job(
    act: Callable[[Run, Random, str, str], bool], run: Run, chance: Random
) -> str | None:
    """`act` gets a job's number and node, and says whether Slurm did as it was asked."""
    with suppress(psutil.Error, KeyError, IndexError):
        job = chance.choice(processes.jobs())
        name, given = processes.describe(job), job.environ()
        number, node = given["SLURM_JOB_ID"], given["SLURM_JOB_NODELIST"]
        if _state(run, number) == "RUNNING" and act(run, chance, number, node):
            return f"job {number}, {name}"
    return None


def _ends_as(run: Run, number: str) -> str:
    while (state := _state(run, number)) in ("RUNNING", "COMPLETING"):
        time.sleep(0.2)
    return state


def _cancel(run: Run, chance: Random, number: str, node: str) -> bool:
    _slurm(run, "scancel", number)
    return _ends_as(run, number) == "CANCELLED"


def _preempt(run: Run, chance: Random, number: str, node: str) -> bool:
    _slurm(run, "sbatch", "--exclusive", f"--nodelist={node}", "--output=/dev/null", "--wrap=true")
    return _ends_as(run, number) == "PREEMPTED"


def _requeue(run: Run, chance: Random, number: str, node: str) -> bool:
    _slurm(run, "scontrol", "requeue", number)
    hit = _ends_as(run, number) == "PENDING"
    _slurm(run, "scontrol", "update", f"JobId={number}", "StartTime=now")  # not in two minutes
    return hit


def _suspend(run: Run, chance: Random, number: str, node: str) -> bool:
    _slurm(run, "scontrol", "suspend", number)
    hit = _state(run, number) == "SUSPENDED"
    time.sleep(2 + _seconds(chance))  # Slurm stops a job 2 s after it has warned it
    _slurm(run, "scontrol", "resume", number)
    return hit


BLOWS: dict[str, Blow] = {
    **{f"kill {name}": partial(_kill, targets) for name, targets in _TARGETS.items()},
    **{f"pause {name}": partial(_pause, targets) for name, targets in _TARGETS.items()},
    "full disk": _fill_disk,
    "scancel": partial(_on_slurm_job, _cancel),
    "preempt": partial(_on_slurm_job, _preempt),
    "requeue": partial(_on_slurm_job, _requeue),
    "suspend": partial(_on_slurm_job, _suspend),
}
