"""What the Snakefile needs: the plan, the resources of jobs, and the start of a run."""

import fcntl
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from standoff.data.yaml_file import read_yaml
from standoff.errors import StandoffError
from standoff.run.hosts import slurm
from standoff.run.hosts.slurm_plugin import Abandoned, adapt_plugin
from standoff.run.jobs.owed import inherited_floor, owed_outputs
from standoff.run.jobs.sharding import size_shards
from standoff.run.results.history import read_jobs
from standoff.run.study import bundle
from standoff.run.study.config import Jobs
from standoff.run.study.config_file import read_config
from standoff.run.study.plan import Card, Plan, Results, make_plan, read_card, write_card

# Slurm jobs read the Snakefile again, and inherit this.
_RUNNING_IN = "STANDOFF_RESULTS"
_held: list[IO[bytes]] = []
_noting = threading.Lock()


def load_plan(workflow: Any) -> Plan:
    """A config file that is named stands alone: nothing of `config.yaml` is merged into it."""
    try:
        if not workflow.is_main_process:
            return Results(Path(os.environ[_RUNNING_IN])).plan
        settings = workflow.config_settings
        paths = settings.configfiles or [bundle.find(Path("config.yaml"))]
        plan = make_plan(read_config(paths, *_cluster_settings(), settings.config))
        # The executor is not chosen yet, but only a cluster's has a number of nodes.
        limits = workflow.resource_settings
        return size_shards(plan, local_cores=1 if limits.nodes else limits.cores or 1)
    except (StandoffError, OSError) as error:
        sys.exit(f"error: {error}")


def force_owed(workflow: Any, plan: Plan) -> set[str]:
    """Have Snakemake make the outputs that are owed, and return them, within the results folder."""
    if not workflow.is_main_process:
        return set()
    try:
        owed, build_dag = set(owed_outputs(plan)), workflow._build_dag
    except (StandoffError, OSError) as error:
        sys.exit(f"error: {error}")

    # --forcerun would also add them to the targets that the user named.
    def build_forced_dag() -> None:
        workflow.dag.forcefiles.update(f"{plan.config.results}/{output}" for output in owed)
        build_dag()

    workflow._build_dag = build_forced_dag
    return owed


def _cluster_settings() -> list[dict[str, Any]]:
    """The `cluster.yaml` of each profile in use."""
    from snakemake.cli import get_argument_parser, get_profile_dir

    profiles = get_argument_parser().parse_known_args(sys.argv[1:])[0].profile or []
    settings = []
    for name in profiles:
        # With --directory, Snakemake has by now left the folder in which it found the profile.
        places = (name, Path(os.environ.get("PWD", ""), name), bundle.root() / name)
        found = next(filter(None, map(get_profile_dir, map(str, places))), None)
        if found and (path := found[0] / "cluster.yaml").is_file():
            settings.append({"jobs": read_yaml(path)})
    return settings


def begin(plan: Plan, *, on_slurm: bool) -> None:
    """Take the results folder for this run, and leave the plan there for its jobs.

    This lock stands in for Snakemake's own. It ends with its process, so even a killed run can be
    started again at once.
    """
    results = Results(Path(plan.config.results))
    results.folder.mkdir(parents=True, exist_ok=True)
    _held.append((results.folder / "run.lock").open("ab"))
    try:
        fcntl.lockf(_held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        sys.exit(f"error: another run is at work in {results.folder}; see `standoff status`")
    _inherit_floor(plan, results)
    results.save_plan(plan)
    # A local run may follow one on Slurm, whose jobs can still be alive.
    used_slurm = on_slurm or (read_card(results.folder / "run.json") or {}).get("slurm", False)
    earlier = [job.id for job in slurm.jobs_in(Path.cwd()) or []] if used_slurm else []
    card: Card = {"started": time.time(), "slurm": used_slurm, "earlier_jobs": earlier}
    card["host"] = socket.gethostname()
    write_card(results.folder / "run.json", card)
    os.environ[_RUNNING_IN] = str(results.folder)
    if on_slurm:
        adapt_plugin(partial(_note_abandoned, results.folder / "run.json", card))


def _note_abandoned(path: Path, card: Card, job: Abandoned) -> None:
    """For `status`: a job that never started has left no record of its own."""
    with _noting, suppress(OSError):  # a full disk must not keep the failure from Snakemake
        card.setdefault("abandoned", []).append(job._asdict())
        write_card(path, card)


def _inherit_floor(plan: Plan, results: Results) -> None:
    """Give release 1's floor results their cards, before the plan that vouches for them goes."""
    for output in inherited_floor(plan, results):
        card = {"key": plan.floor_keys()[output], "core_seconds": 0.0, "gpu_seconds": 0.0}
        for job in read_jobs(results.folder, None):
            if job.ended and job.arguments == [Path(output).stem]:
                for cost, count in (("core_seconds", "cores"), ("gpu_seconds", "gpus")):
                    card[cost] += getattr(job, count) * (job.ended - job.time)
        write_card(results.floor_card(output), card)


def resources(
    jobs: Jobs, *, gpus: int = 0, seconds: float = 0, short: bool = False
) -> dict[str, Any]:
    """Each retry doubles the memory and the time, up to the partition's limits.

    `seconds` is the time limit of one input, which a job should be long enough to hold.
    """
    longest = (gpus and jobs.max_gpu_minutes) or jobs.max_minutes
    minutes = min(jobs.minutes, 20) if short else max(jobs.minutes, int(1.5 * seconds / 60))

    def doubling(first: Callable[[int], int], most: int) -> Callable[..., int]:
        return lambda wildcards, threads, attempt: min(first(threads) << (attempt - 1), most)

    generic = [each for each in (jobs.gres or "").split(",") if gpus or not slurm.names_gpus(each)]
    asked = {
        "mem_mb": doubling(
            lambda cores: jobs.memory_mb + cores * jobs.memory_per_core_mb, jobs.max_memory_mb
        ),
        "runtime": doubling(lambda cores: minutes, longest),
        "gpu": gpus,
        "gpu_model": jobs.gpu_type if gpus else None,
        "slurm_partition": (jobs.gpu_partition if gpus else None) or jobs.partition,
        "slurm_account": jobs.account,
        "qos": jobs.qos,
        "nodes": 1 if gpus else None,  # Slurm would take GPUs from several
        "gres": ",".join(generic) or None,
        "constraint": (jobs.gpu_constraint if gpus else None) or jobs.constraint,
        "reservation": jobs.reservation,
    }
    return {name: value for name, value in asked.items() if value is not None}
