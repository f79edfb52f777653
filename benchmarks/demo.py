"""The CPU time of the demo, for each of several checkouts, on Linux.

    python benchmarks/demo.py . ../release-1

Each runs in an empty folder with an empty cache of compiled code, on two cores. Processes that
outlive their parents, as Ray's do, are counted.
"""

import argparse
import ctypes
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pandas as pd

PR_SET_CHILD_SUBREAPER = 36


def cpu_seconds_of_children():
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(checkout, folder):
    path = os.pathsep.join([str(checkout / "src"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": folder}
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", checkout / "Snakefile"]
    before = cpu_seconds_of_children()
    for part, targets in (("compiling", ["results/done/compile"]), ("the rest", [])):
        command = [*snakemake, *targets, "--cores", "2", "--quiet", "rules"]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        after = cpu_seconds_of_children()
        print(f"{checkout}: {part}: {after - before:.0f} CPU seconds", flush=True)
        before = after
    closed = pd.read_csv(Path(folder, "results/tables/tightness.csv"))["closed"].mean()
    print(f"{checkout}: {closed:.1%} of the distances closed", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkouts", type=Path, nargs="+")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    for checkout in parser.parse_args().checkouts:
        with tempfile.TemporaryDirectory() as folder:
            measure(checkout.resolve(), folder)


if __name__ == "__main__":
    main()
