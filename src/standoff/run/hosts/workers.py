"""Where work runs: in this process, or in others that can be killed and replaced."""

import errno
import logging
import multiprocessing.connection
import os
import secrets
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

import psutil
from threadpoolctl import threadpool_limits

from standoff import pulse
from standoff.errors import Interrupted, SolverUnavailableError, StandoffError, StandoffWarning
from standoff.run.hosts.ray_start import LOCAL, CheckRay, RayFailedError, ray_session

log = logging.getLogger("standoff")

_LOST = "its worker died: a crash, a kill or no memory left"
_TRIES_OF_RAY = 2
_SECONDS_BETWEEN_RAY_PULSES = 1.0

# Loads what a worker keeps between tasks, and returns the function that does one.
Build = Callable[[], Callable[[Any], Any]]
Trouble = Literal["error", "memory", "unavailable", "lost", "interrupted", "full"]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Placement:
    workers: int = 1
    ray: str | None = None  # "local", HOST:PORT, or None for this process or forks of it
    gpu: bool = False  # one for each worker
    threads: int = 1  # of each worker
    watched: bool = False  # even a single worker is a process that can be replaced
    fresh: bool = False  # new interpreters in place of forks

    @property
    def in_this_process(self) -> bool:
        return self.ray is None and self.workers == 1 and not self.watched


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
            except Interrupted as stop:
                reply = Reply(stop.found, "interrupted")
            except Exception as error:
                reply = _diagnose(error)
        reply.warned = [str(w.message) for w in caught if w.category is StandoffWarning]
        return reply


def _diagnose(error: Exception) -> Reply:
    if isinstance(error, SolverUnavailableError):
        return Reply(trouble="unavailable", cause=str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Reply(trouble="full", cause=str(error))
    if isinstance(error, StandoffError | OSError):
        return Reply(trouble="error", cause=str(error))
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    if "MemoryError" in type(error).__name__ or "can't allocate memory" in cause:
        return Reply(trouble="memory", cause=cause)
    traceback.print_exception(error)
    return Reply(trouble="error", cause=cause)


class Workers(Protocol):
    def submit(self, worker: int, task: object) -> None: ...

    def wait(self, seconds: float) -> list[tuple[int, Reply]]: ...

    def replace(self, worker: int) -> None:
        """End a worker, whatever it is doing. Its next task starts a new one."""

    def pulse(self, worker: int) -> object:
        """Changes with each sign of progress. None while the worker waits for a place."""

    def interrupt(self) -> bool:
        """Pass Ctrl-C on. True if the workers may then reply with what they have found."""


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

    def pulse(self, worker: int) -> object:
        return None

    def interrupt(self) -> bool:
        return False


def _limit_threads(threads: int) -> None:
    """For the libraries that are loaded, and for those that will be."""
    os.environ.update({f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS")})
    threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


def _serve(
    build: Build,
    placement: Placement,
    worker: int,
    pipe: Connection,
    inherited: list[Connection],
    beats: Any,
) -> None:
    def count_beat() -> None:
        beats[worker] += 1

    pulse.listen(count_beat)
    # With the parent's ends closed here, its death ends this loop.
    for end in inherited:
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    _limit_threads(placement.threads)
    if placement.gpu:
        allocated = os.environ.get("CUDA_VISIBLE_DEVICES", str(worker)).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = allocated[worker % len(allocated)]
    host = Host(build)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(host.call(pipe.recv()))


class _Forks:
    """They start with all that this process has imported, where Ray's actors take seconds."""

    def __init__(self, build: Build, placement: Placement) -> None:
        self._build, self._placement = build, placement
        self._forks: dict[int, tuple[Any, Connection]] = {}
        self._beats = multiprocessing.RawArray("Q", placement.workers)

    def submit(self, worker: int, task: object) -> None:
        if worker not in self._forks:
            ours, theirs = multiprocessing.Pipe()
            placement = self._placement
            inherited = [ours, *(pipe for _, pipe in self._forks.values())]
            arguments = (self._build, placement, worker, theirs, inherited, self._beats)
            context: Any = multiprocessing.get_context("spawn" if placement.fresh else "fork")
            fork = context.Process(target=_serve, args=arguments)
            self._forks[worker] = (fork, ours)
            fork.start()
            theirs.close()
        with suppress(ConnectionError):  # `wait` reports its death
            self._forks[worker][1].send(task)

    def wait(self, seconds: float) -> list[tuple[int, Reply]]:
        pipes = {worker: pipe for worker, (_, pipe) in self._forks.items()}
        ready = multiprocessing.connection.wait(pipes.values(), seconds)
        return [(worker, self._receive(pipe)) for worker, pipe in pipes.items() if pipe in ready]

    def replace(self, worker: int) -> None:
        fork, pipe = self._forks.pop(worker)
        with suppress(psutil.NoSuchProcess):
            for solver in psutil.Process(fork.pid).children(recursive=True):
                solver.kill()
        fork.kill()
        fork.join()
        pipe.close()

    def pulse(self, worker: int) -> object:
        return self._beats[worker]

    def interrupt(self) -> bool:
        for fork, _ in self._forks.values():
            with suppress(ProcessLookupError):
                os.kill(fork.pid, signal.SIGUSR1)
        return True

    def close(self) -> None:
        for worker in list(self._forks):
            self.replace(worker)

    @staticmethod
    def _receive(pipe: Connection) -> Reply:
        try:
            reply: Reply = pipe.recv()
        except (EOFError, ConnectionError):
            return Reply(trouble="lost", cause=_LOST)
        return reply


class _Actor(Host):
    def __init__(self, build: Build, folder: Path, home: str, threads: int, key: str) -> None:
        from ray.experimental.internal_kv import _internal_kv_put

        def report() -> None:
            _internal_kv_put(key, str(time.time()))

        # A busy actor answers no call, so its pulse goes by way of Ray's key-value store.
        pulse.listen(report, _SECONDS_BETWEEN_RAY_PULSES)
        pulse.beat()
        # Ray's processes have a home of their own; licences and caches are in the real one.
        os.environ["HOME"] = home
        _limit_threads(threads)
        os.chdir(folder)
        sys.path.insert(0, str(folder))
        super().__init__(build)


class _Actors:
    def __init__(self, build: Build, placement: Placement, check: CheckRay) -> None:
        import ray

        self._ray: Any = ray
        self._check, self._private = check, placement.ray == LOCAL
        self._name = f"standoff-{secrets.token_hex(8)}"
        self._kind = self._ray.remote(num_cpus=placement.threads, num_gpus=int(placement.gpu))(
            _Actor
        )
        self._arguments = (build, Path.cwd(), str(Path.home()), placement.threads)
        self._actors: dict[int, Any] = {}
        self._calls: dict[Any, int] = {}

    def submit(self, worker: int, task: object) -> None:
        self._check()
        if worker not in self._actors:
            self._actors[worker] = self._kind.remote(*self._arguments, f"{self._name}-{worker}")
        self._calls[self._actors[worker].call.remote(task)] = worker

    def wait(self, seconds: float) -> list[tuple[int, Reply]]:
        if not self._calls:
            time.sleep(seconds)
            return []
        finished, _ = self._ray.wait(list(self._calls), timeout=seconds)
        self._check()  # first, as no input is to blame for actors that died with Ray
        return [(self._calls.pop(call), self._receive(call)) for call in finished]

    def replace(self, worker: int) -> None:
        from ray.experimental import internal_kv

        self._calls = {call: owner for call, owner in self._calls.items() if owner != worker}
        if worker in self._actors:
            self._ray.kill(self._actors.pop(worker))
            internal_kv._internal_kv_del(f"{self._name}-{worker}")

    def pulse(self, worker: int) -> object:
        from ray.experimental import internal_kv

        latest = internal_kv._internal_kv_get(f"{self._name}-{worker}")
        # A shared cluster may be full for hours. A private one has a place for every worker.
        return latest or (b"" if self._private else None)

    def interrupt(self) -> bool:
        return False

    def _receive(self, call: object) -> Reply:
        try:
            reply: Reply = self._ray.get(call)
        except self._ray.exceptions.RayActorError:
            return Reply(trouble="lost", cause=_LOST)
        return reply


@contextmanager
def open_workers(build: Build, placement: Placement) -> Iterator[Workers]:
    if placement.ray is not None:
        gpus = placement.workers if placement.gpu else 0
        with ray_session(placement.ray, placement.workers * placement.threads, gpus) as check:
            yield _Actors(build, placement, check)
    elif placement.in_this_process:
        yield _ThisProcess(build)
    else:
        with closing(_Forks(build, placement)) as forks:
            yield forks


def despite_ray(resumable: Callable[[Placement], Result], placement: Placement) -> Result:
    """Begin again if Ray fails, and in the end do without it."""
    for left in reversed(range(_TRIES_OF_RAY)):
        try:
            return resumable(placement)
        except RayFailedError as error:
            log.warning("%s; %s", error, "starting it again" if left else "going on without it")
    # What Ray has left in this process would crash a fork.
    return resumable(replace(placement, ray=None, watched=True, fresh=True))


def _itself(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Unlike a lambda, this can be sent to a new interpreter."""
    return function


def run_alone(function: Callable[[Any], Any], argument: object, placement: Placement) -> Reply:
    """One call, on one worker."""

    def call(placement: Placement) -> Reply:
        with open_workers(partial(_itself, function), placement) as workers:
            workers.submit(0, argument)
            while not (replies := workers.wait(1)):
                pass
        return replies[0][1]

    return despite_ray(call, placement)
