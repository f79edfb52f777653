"""One job of the workflow: what it was allocated, its log, its record and how it ends."""

import argparse
import logging
import math
import os
import secrets
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from standoff.errors import StandoffError
from standoff.run.hosts import slurm
from standoff.run.hosts.workers import Placement
from standoff.run.results.history import job_journal
from standoff.run.stages.dispatch import Advance, Terms
from standoff.run.stages.dispatch import OutOfTime as OutOfTime
from standoff.run.study.config import Config
from standoff.run.study.plan import Plan, Results

log = logging.getLogger("standoff")

_SECONDS_BETWEEN_LINES = 20
_SECONDS_BETWEEN_SAMPLES = 3
_LEAST_EXTENSION = 10


@dataclass
class Job:
    folder: Results
    cores: int = 1
    gpus: int = 0
    memory_mb: int = 0
    deadline: float = math.inf  # when to have stopped, on the clock of `time.time`
    log_file: Path | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    ends: float = math.inf  # when Slurm ends it

    @property
    def results(self) -> Path:
        return self.folder.folder

    @property
    def plan(self) -> Plan:
        return self.folder.plan

    @property
    def config(self) -> Config:
        return self.plan.config

    def out_of_time(self) -> bool:
        return time.time() > self.deadline

    def log(self, text: str) -> None:
        log.info("%s", text)

    def cost(self, seconds: float, device: str) -> dict[str, float]:
        """Of training that held all of the job's cores."""
        return {"core_seconds": seconds * self.cores, "gpu_seconds": seconds * (device == "cuda")}

    def placement(self, *, gpu: bool = False, most: int | None = None) -> Placement:
        """A worker for each GPU, or else for each core."""
        jobs = self.config.jobs
        gpu = gpu and self.gpus > 0
        workers = self.gpus if gpu else self.cores
        if jobs.ray == "off":
            return Placement(1 if gpu else min(workers, most or workers), None, gpu)
        if jobs.ray == "auto":  # Ray's start would be most of a short job
            workers = min(workers, most or workers)
            return Placement(workers, "local" if gpu or workers > 1 else None, gpu, watched=True)
        if jobs.ray != "local":
            workers = jobs.ray_workers or workers
        return Placement(min(workers, most or workers), jobs.ray, gpu)

    def terms(self, model: str, placement: Placement) -> Terms:
        return Terms(
            placement,
            stamp={"model": model, "job": self.id},
            deadline=self.deadline,
            memory_mb=self.memory_mb,
            patience=60 * self.config.exact.patience_minutes,
            silence=60 * self.config.jobs.hang_minutes,
            unattended=True,
            progress=_logged_progress,
        )


@contextmanager
def _logged_progress(description: str, total: int) -> Iterator[Advance]:
    done, shown = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        if done == total or time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            log.info("%d of %d done", done, total)

    yield advance


def run_step(perform: Callable[..., None]) -> None:
    """Run the step that the command line names, as a recorded job."""
    parser = argparse.ArgumentParser()
    parser.add_argument("results", type=Path)
    parser.add_argument("step")
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--log", type=Path, required=True)
    for option in ("--cores", "--gpus", "--memory", "--minutes"):
        parser.add_argument(option, type=int, required=True)
    given = parser.parse_args()

    name = " ".join([given.step, *given.arguments])
    job = _allocated(given)
    job.log_file = _lasting_log(given.log, job.id)
    start_logging(name, job.log_file)
    warnings.showwarning = lambda message, *_: log.warning("warning: %s", message)
    try:
        with _recorded(job, given.step, given.arguments, given.minutes):
            _use_all_time(job, lambda: perform(job, given.step, *given.arguments))
    except OutOfTime as stop:
        _continue_in_new_job(stop)
    except (StandoffError, OSError) as error:
        log.error("error: %s", error)
        sys.exit(1)
    except Exception:
        log.exception("failed")
        sys.exit(1)


def _use_all_time(job: Job, resumable: Callable[[], None]) -> None:
    """The wall time moves when a job is suspended or given more."""
    progressed = False
    while True:
        try:
            return resumable()
        except OutOfTime as stop:
            stop.progressed = progressed = progressed or stop.progressed
            former, ends = job.ends, _end_of_allocation()
            if not former + _LEAST_EXTENSION < ends < math.inf:
                raise
            job.ends, job.deadline = ends, job.deadline + ends - former


def _lasting_log(declared: Path, job: str) -> Path:
    """Snakemake deletes a rule's log before each try, so that is only a link to this one's."""
    lasting = declared.with_suffix(f".{job}.log")
    declared.parent.mkdir(parents=True, exist_ok=True)
    declared.unlink(missing_ok=True)
    with suppress(FileExistsError):  # made meanwhile by a job of another run
        declared.symlink_to(lasting.name)
    return lasting


def start_logging(name: str, path: Path) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler(), logging.FileHandler(path)]
    for handler in handlers:
        handler.setFormatter(logging.Formatter(f"%(asctime)s {name}: %(message)s", "%H:%M:%S"))
    log.handlers, log.propagate = handlers, False
    log.setLevel(logging.INFO)


def _allocated(given: argparse.Namespace) -> Job:
    """What Slurm gave counts, not what the node has."""
    job = Job(Results(given.results), given.cores, given.gpus)
    if hasattr(os, "sched_getaffinity"):
        job.cores = min(job.cores, len(os.sched_getaffinity(0)))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        job.gpus = min(job.gpus, len([name for name in visible.split(",") if name]))
    if slurm.own_job():
        job.cores = min(job.cores, int(os.environ.get("SLURM_CPUS_PER_TASK", job.cores)))
        job.memory_mb = given.memory
        job.ends = _end_of_allocation()
        job.deadline = job.ends - min(max((job.ends - time.time()) / 10, 15), 300)
    return job


def _end_of_allocation() -> float:
    number = slurm.own_job()
    left = slurm.seconds_left(number) if number else None
    return math.inf if left is None else time.time() + left


@contextmanager
def _recorded(job: Job, step: str, arguments: list[str], minutes: int) -> Iterator[None]:
    meter = _MemoryMeter()
    meter.start()
    with closing(job_journal(job.results)) as journal:
        journal.append(
            {
                "job": job.id,
                "state": "started",
                "stage": step,
                "arguments": arguments,
                "host": socket.gethostname(),
                "pid": os.getpid(),
                "slurm": slurm.own_job(),
                "cores": job.cores,
                "gpus": job.gpus,
                "asked_mb": job.memory_mb or None,
                "asked_seconds": 60 * minutes if slurm.own_job() else None,
                "log": str(job.log_file),
            }
        )
        end = {"state": "failed", "cause": "interrupted"}
        try:
            yield
            end = {"state": "done"}
        except Exception as error:
            went_on = isinstance(error, OutOfTime) and error.progressed
            cause = str(error).partition("\n")[0] or type(error).__name__
            end = {"state": "continued" if went_on else "failed", "cause": cause}
            raise
        finally:
            with suppress(OSError):  # a full disk must not hide the error that it caused
                journal.append({"job": job.id, "used_mb": meter.sample(), **end})


def _continue_in_new_job(stop: OutOfTime) -> None:
    number = slurm.own_job()
    if not stop.progressed:
        log.error("error: the wall time is too short to finish anything")
    elif number and slurm.requeue(number):
        log.info("the wall time is near; going on in a new job")
        time.sleep(120)  # Slurm ends this process; exiting first would count as a failure
    else:
        log.error("error: the wall time is near, and Slurm would not requeue this job")
    sys.exit(1)


class _MemoryMeter(threading.Thread):
    """The peak resident memory of this process and its descendants, summed as Slurm sums it."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._peak = 0

    def run(self) -> None:
        while True:
            self.sample()
            time.sleep(_SECONDS_BETWEEN_SAMPLES)

    def sample(self) -> int:
        total, own = 0, psutil.Process()
        for process in (own, *own.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
        self._peak = max(self._peak, total)
        return self._peak // 2**20
