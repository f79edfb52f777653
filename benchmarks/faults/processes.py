"""The processes of a run, by their part in it. Nothing else lives in the script's PID namespace."""

import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

_ISOLATED = "STANDOFF_FAULTS_ISOLATED"
_JOB = "standoff.run.jobs.steps"


def isolate() -> None:
    """Start this script again where it can see no other process, network or mount."""
    if os.environ.get(_ISOLATED) and os.getppid() == 1:
        return
    spaces = ["--pid", "--fork", "--kill-child", "--mount-proc", "--net"]
    spaces += ["--map-root-user"] if os.geteuid() else []
    # The shell stays, as the first process, to reap orphans.
    shell = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]
    os.environ[_ISOLATED] = "1"
    os.execvp("unshare", ["unshare", *spaces, *shell, *sys.orig_argv])


def everyone() -> list[psutil.Process]:
    assert os.environ.get(_ISOLATED), "this would reach other people's processes"
    assert os.getppid() == 1
    return [each for each in psutil.process_iter() if each.pid not in (1, os.getpid())]


def jobs() -> list[psutil.Process]:
    found = {each.pid: each for each in everyone() if _JOB in _words(each)}
    # A forked worker has its job's command line, and is an orphan once the job is killed.
    return [each for each in found.values() if _parent(each) not in (*found, 1, None)]


def family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def workers() -> list[psutil.Process]:
    def is_worker(words: list[str]) -> bool:
        return (
            _JOB in words or "--multiprocessing-fork" in words or "::_Actor" in "".join(words[:1])
        )

    return [each for job in jobs() for each in family(job)[1:] if is_worker(_words(each))]


def ray_daemons() -> list[psutil.Process]:
    members = (each for job in jobs() for each in family(job))
    return [each for each in members if describe(each) in ("raylet", "gcs_server")]


def describe(process: psutil.Process) -> str:
    words = _words(process)
    if _JOB in words:
        return " ".join(words[words.index(_JOB) + 2 : words.index("--cores")])
    return "".join(words[:1]).rpartition("/")[2]


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> bool:
    """Whether it reached a living process."""
    reached = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                reached = True
    return reached


def _words(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):
        return process.cmdline()
    return []


def _parent(process: psutil.Process) -> int | None:
    with suppress(psutil.Error):
        return process.ppid()
    return None
