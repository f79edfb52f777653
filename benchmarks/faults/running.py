"""A study's folder on a small disk of its own, and the commands that an operator types there."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

_SANDBOX = Path(__file__).parents[2] / "tests" / "run" / "slurm-sandbox"
_STANDOFF = [sys.executable, "-m", "standoff"]


class Run:
    """One `standoff run` after another. Their output goes beside the folder, which may be full."""

    def __init__(self, folder: Path, environment: dict[str, str], *options: str) -> None:
        self.folder, self.environment, self._options = folder, environment, options
        self.log = folder.with_suffix(".log")
        self.starts = 0

    def start(self) -> None:
        self.starts += 1
        with self.log.open("a") as log:
            log.write(f"\n=== start {self.starts}\n")
            log.flush()
            self._begins = log.tell()
            self.snakemake = psutil.Popen(
                [*_STANDOFF, "run", *self._options],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )

    def is_alive(self) -> bool:
        return self.snakemake.poll() is None

    def output(self) -> str:
        """Since the latest start."""
        return self.log.read_bytes()[self._begins :].decode(errors="replace")

    def forget_errors(self) -> None:
        command = [*_STANDOFF, "forget", "results", "--status", "error"]
        subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    """Afterwards its files lie at the same paths on the real disk."""
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "faults", folder], check=True)
    try:
        yield
    finally:
        kept = shutil.copytree(folder, folder.with_suffix(".kept"), symlinks=True)
        subprocess.run(["umount", "--lazy", folder], check=True)
        kept.replace(folder)


@contextmanager
def environment(*, slurm: bool) -> Iterator[dict[str, str]]:
    # Killed jobs leave their temporary files behind.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        plain = os.environ | {"TMPDIR": scratch, "OMP_NUM_THREADS": "1"}
        if not slurm:
            yield plain
            return
        cluster = f"{scratch}/slurm"
        subprocess.run(
            [_SANDBOX, "up", cluster], env=plain | {"SANDBOX_ACCOUNTING": "0"}, check=True
        )
        try:
            path = f"{cluster}/bin:{plain['PATH']}"
            yield plain | {"SLURM_CONF": f"{cluster}/etc/slurm.conf", "PATH": path}
        finally:
            subprocess.run([_SANDBOX, "down", cluster], check=True)
