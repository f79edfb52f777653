import re
import shlex
import sys

from standoff.data.downloads import DATASETS
from standoff.run.study import bundle
from standoff.run.jobs import launch
from standoff.run.study.plan import slug

STUDY = PLAN.config
JOBS = STUDY.jobs
RESULTS = STUDY.results
KEYS = PLAN.marker_keys()
ENVIRONMENT = str(bundle.root() / "envs" / "standoff.yaml")

CHECKS = ["done/check/cpu", "done/check/gpu"] if JOBS.gpus else ["done/check/cpu"]

if STUDY.exact.gurobi_sessions:
    workflow.register_resource("gurobi_sessions", STUDY.exact.gurobi_sessions)


wildcard_constraints:
    model=r"[\w-]+",
    dataset=r"[\w-]+",
    shard=r"\d+-\d+",


def launcher(wildcards):
    """Through the interpreter that runs Snakemake, whatever is on the path."""
    return shlex.join([sys.executable, "-P", "-m", "standoff.run.jobs.steps", RESULTS])


def step(arguments):
    """The command of a rule whose `params.step` is the launcher."""
    return (
        f"{{params.step}} {arguments} "
        "--cores {threads} --gpus {resources.gpu} --memory {resources.mem_mb} "
        "--minutes {resources.runtime} --log {log:q}"
    )


def keyed_step(arguments):
    """The rule's `output.marker` holds `params.key`."""
    return f"{step(arguments)} && echo {{params.key}} > {{output.marker:q}}"


def gates(output, paths):
    """What a job waits for if it is owed. Making these again is no reason to repeat the job.

    `ancient` will not do: behind such an input, Snakemake overlooks jobs that have to run.
    """
    return [f"{RESULTS}/{path}" for path in paths if output in OWED]


def job_resources(gpu=False, **options):
    return launch.resources(JOBS, gpus=min(JOBS.gpus, 1) if gpu else 0, **options)


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


def solver_cores(solver):
    sessions = STUDY.exact.gurobi_sessions if "gurobi" in solver else None
    return min(JOBS.cores, sessions or JOBS.cores)


def sessions(solver):
    """The Gurobi sessions that a job holds; `solver` is a function of its wildcards."""
    return lambda wildcards, threads: threads * ("gurobi" in solver(wildcards))


def model_gates(wildcards):
    data = f"data/{slug(PLAN.by_slug[wildcards.model].dataset)}.json"
    return gates(f"models/{wildcards.model}.json", [data, *CHECKS])


def floor_gates(output):
    planned = FLOOR_JOBS[output]
    source = STUDY.dataset(planned.curve.dataset).source_for(planned.curve.split)
    needed = [f"done/floor_data/{source}"] if source in DATASETS else []
    if networks := getattr(planned, "networks", None):
        needed += CHECKS + (["done/compile"] if networks.exact_seconds else [])
    return gates(output, needed)


class Measuring:
    """What the jobs of one rule need, as functions of their wildcards."""

    def __init__(self, name):
        self.name = name
        stages = [s for each in STAGES.values() for s in each if s.rule == name]
        self.seconds = max(stage.time_limit for stage in stages)
        self.gpus = 0 if stages[0].solver else JOBS.gpus
        self.file = "{model}/{shard}" + (stages[0].label and ".{label}")

    def place(self, wildcards):
        kinds = [(stage.rule, stage.label) for stage in STAGES[wildcards.model]]
        return kinds.index((self.name, wildcards.get("label", "")))

    def stage(self, wildcards):
        return STAGES[wildcards.model][self.place(wildcards)]

    def inputs(self, wildcards):
        stage, model = self.stage(wildcards), wildcards.model
        needed = [f"data/{slug(stage.dataset)}.json", f"models/{model}.json"]
        if stage.after:
            needed = PLAN.markers(PLAN.by_slug[model], stage.after, wildcards.shard)
        compiled = gates(stage.marker(model, wildcards.shard), ["done/compile"])
        return [f"{RESULTS}/{path}" for path in needed] + (
            compiled if stage.solver else []
        )

    def solver(self, wildcards):
        return self.stage(wildcards).solver or ""

    def threads(self, wildcards):
        return self.gpus or solver_cores(self.solver(wildcards))

    def priority(self, wildcards):
        """Earlier stages go first, so that every model has results soon."""
        return 1 - self.place(wildcards)
