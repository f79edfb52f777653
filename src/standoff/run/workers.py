"""Where work runs: in this process, or on Ray actors that can be killed and replaced."""

import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from standoff.errors import SolverUnavailableError, StandoffError, StandoffWarning
from standoff.run.ray_start import ray_session

_THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "NUMBA")

# Loads what a worker keeps between tasks, and returns the function that does one.
Build = Callable[[], Callable[[Any], Any]]
Trouble = Literal["error", "memory", "unavailable", "lost"]


@dataclass(frozen=True)
class Placement:
    workers: int = 1
    ray: str | None = None  # "local", HOST:PORT, or None to work in this process
    gpu: bool = False  # one for each worker
    threads: int = 1  # of each worker


@dataclass
class Reply:
    result: Any = None
    trouble: Trouble | None = None
    cause: str = ""
    warned: list[str] = field(default_factory=list)


class Host:
    """Holds one worker, and turns whatever it raises into a reply."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._worker: Callable[[Any], Any] | None = None

    def call(self, task: object) -> Reply:
        """Do a task; with None, only get ready for one."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", StandoffWarning)
            try:
                self._worker = self._worker or self._build()
                reply = Reply(None if task is None else self._worker(task))
            except Exception as error:
                reply = _diagnose(error)
        reply.warned = [str(w.message) for w in caught if w.category is StandoffWarning]
        return reply


def _diagnose(error: Exception) -> Reply:
    if isinstance(error, SolverUnavailableError):
        return Reply(trouble="unavailable", cause=str(error))
    if isinstance(error, StandoffError | OSError):
        return Reply(trouble="error", cause=str(error))
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    if "MemoryError" in type(error).__name__ or "can't allocate memory" in cause:
        return Reply(trouble="memory", cause=cause)
    traceback.print_exception(error)
    return Reply(trouble="error", cause=cause)


class Pool(Protocol):
    def submit(self, worker: int, task: object) -> None: ...

    def wait(self, seconds: float) -> list[tuple[int, Reply]]: ...

    def replace(self, worker: int) -> None:
        """End a worker, whatever it is doing. Its next task starts a new one."""


class _ThisProcess:
    def __init__(self, build: Build) -> None:
        self._build, self._host = build, Host(build)
        self._replies: list[tuple[int, Reply]] = []

    def submit(self, worker: int, task: object) -> None:
        self._replies.append((worker, self._host.call(task)))

    def wait(self, seconds: float) -> list[tuple[int, Reply]]:
        replies, self._replies = self._replies, []
        if not replies:
            time.sleep(seconds)
        return replies

    def replace(self, worker: int) -> None:
        self._host = Host(self._build)


class _Actor(Host):
    def __init__(self, build: Build, folder: Path, home: str, threads: int) -> None:
        from threadpoolctl import threadpool_limits

        # Ray's processes have a home of their own; licences and caches are in the real one.
        os.environ["HOME"] = home
        os.environ.update({f"{name}_NUM_THREADS": str(threads) for name in _THREAD_VARIABLES})
        threadpool_limits(threads)
        os.chdir(folder)
        sys.path.insert(0, str(folder))
        super().__init__(build)


class _Actors:
    def __init__(self, build: Build, placement: Placement) -> None:
        import ray

        self._ray: Any = ray
        self._kind = self._ray.remote(num_cpus=placement.threads, num_gpus=int(placement.gpu))(
            _Actor
        )
        self._arguments = (build, Path.cwd(), str(Path.home()), placement.threads)
        self._actors: dict[int, Any] = {}
        self._calls: dict[Any, int] = {}

    def submit(self, worker: int, task: object) -> None:
        if worker not in self._actors:
            self._actors[worker] = self._kind.remote(*self._arguments)
        self._calls[self._actors[worker].call.remote(task)] = worker

    def wait(self, seconds: float) -> list[tuple[int, Reply]]:
        if not self._calls:
            time.sleep(seconds)
            return []
        finished, _ = self._ray.wait(list(self._calls), timeout=seconds)
        return [(self._calls.pop(call), self._receive(call)) for call in finished]

    def replace(self, worker: int) -> None:
        self._calls = {call: owner for call, owner in self._calls.items() if owner != worker}
        if worker in self._actors:
            self._ray.kill(self._actors.pop(worker))

    def _receive(self, call: object) -> Reply:
        try:
            reply: Reply = self._ray.get(call)
        except self._ray.exceptions.RayActorError:
            return Reply(trouble="lost", cause="its worker died: a crash, a kill or no memory left")
        return reply


@contextmanager
def open_pool(build: Build, placement: Placement) -> Iterator[Pool]:
    if placement.ray is None:
        yield _ThisProcess(build)
        return
    gpus = placement.workers if placement.gpu else 0
    with ray_session(placement.ray, placement.workers * placement.threads, gpus):
        yield _Actors(build, placement)


def run_alone(function: Callable[[Any], Any], argument: object, placement: Placement) -> Reply:
    """One call, on one worker."""
    with open_pool(lambda: function, placement) as pool:
        pool.submit(0, argument)
        while not (replies := pool.wait(60)):
            pass
    return replies[0][1]
