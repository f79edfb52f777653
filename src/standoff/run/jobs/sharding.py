"""How many inputs a job gets where the config does not say: enough to outweigh its start."""

import math
from collections.abc import Iterator
from pathlib import Path

from standoff.attacks.pools import load_pool
from standoff.attacks.specs import AttackSpec
from standoff.errors import StandoffError
from standoff.models.files import model_files, runs_code
from standoff.run.results.progress import survey
from standoff.run.stages.attacking import CPU_BATCH, GPU_BATCH
from standoff.run.study.plan import Plan, PlannedModel, Results
from standoff.run.study.stages import PlannedStage

# The work of an average job. The shorter will do where cores would otherwise be idle.
_JOB_SECONDS, _SHORT_JOB_SECONDS = 300, 45
# Other shards would start finished jobs again, so former ones stay unless they are this far off.
_TOLERATED_FACTOR = 3
_LEAST_EVIDENCE = 10  # inputs

# Guesses, for a model that has not been measured.
_SMALL_ARCHITECTURES, _SMALL_FILE_BYTES = ("a", "b", "c"), 400_000
_SMALL_CALL_SECONDS, _LARGE_CALL_SECONDS, _GPU_SPEED_UP = 1e-4, 5e-3, 20
_SMALL_SEARCH_SECONDS = 0.15
_SHARE_LEFT_OPEN = 0.1  # by each round of a search that is not known to be quick


def size_shards(plan: Plan, *, local_cores: int = 1) -> Plan:
    """The plan with a size for the shards of each model's stages."""
    if plan.config.shard_size:
        return plan
    sizes = _former_sizes(plan)
    plan = plan.model_copy(update={"shard_sizes": dict(sizes)})
    unfinished = {model.slug: _unfinished_stages(plan, model) for model in plan.models}
    models = [model for model in plan.models if unfinished[model.slug]]
    at_once = math.ceil(local_cores / plan.config.jobs.cores / max(len(models), 1))
    for model, measured in _measured_seconds(plan, models):
        small, rules = _is_small(model), [stage.rule for stage in plan.stages(model)]
        for stage in unfinished[model.slug]:
            if stage.rule in measured:  # of all the rule's rounds together
                seconds = measured[stage.rule] / rules.count(stage.rule)
            else:
                seconds = _guess(stage, small=small)
            size = _ideal_size(stage, plan.count(model.dataset), seconds, at_once)
            if stage.solver is None:  # a smaller batch is hardly quicker
                jobs = plan.config.jobs
                size = max(
                    size, jobs.batch_size or (GPU_BATCH if jobs.gpus and small else CPU_BATCH)
                )
            before = sizes.get(stage.key(model.slug))
            if before is None or max(size / before, before / size) > _TOLERATED_FACTOR:
                sizes[stage.key(model.slug)] = size
    return plan.model_copy(update={"shard_sizes": sizes})


def _former_sizes(plan: Plan) -> dict[str, int]:
    """Of the last run's stages that had as many inputs."""
    try:
        former = Results(Path(plan.config.results)).plan
    except (StandoffError, ValueError):  # there is none, or it is damaged and about to be replaced
        return {}
    return {
        stage.key(model.slug): former.shard_size(model, stage)
        for model in former.models
        if former.count(model.dataset) == plan.count(model.dataset)
        for stage in former.stages(model)
    }


def _unfinished_stages(plan: Plan, model: PlannedModel) -> list[PlannedStage]:
    folder = Path(plan.config.results)
    return [
        stage
        for stage in plan.stages(model)
        if stage.key(model.slug) not in plan.shard_sizes
        or not all((folder / marker).exists() for marker in plan.markers(model, stage))
    ]


def _ideal_size(stage: PlannedStage, count: int, seconds: float, at_once: int) -> int:
    jobs = stage.config.jobs
    wall = count * seconds / (jobs.cores if stage.solver else jobs.gpus or jobs.cores)
    longest = min(_JOB_SECONDS, 60 * jobs.minutes / 2)
    shards = max(round(wall / longest), min(at_once, int(wall / _SHORT_JOB_SECONDS)), 1)
    return math.ceil(count / shards)


def _measured_seconds(
    plan: Plan, models: list[PlannedModel]
) -> Iterator[tuple[PlannedModel, dict[str, float]]]:
    """Each model with what an input takes, by rule, as far as the store can tell."""
    results = Results(Path(plan.config.results))
    results.plan = plan.model_copy(update={"models": models})
    for view in survey(results):
        rules, data = {"exact"}, view.data
        if data and data["pools"] == plan.recipes(view.model.dataset, tuple(data["shape"])):
            rules.add("attack")
        telling = (
            r for r in view.progress() if r.stage in rules and r.done + r.open >= _LEAST_EVIDENCE
        )
        yield (
            view.model,
            {r.stage: (r.core_seconds + (r.seconds_left or 0)) / r.planned for r in telling},
        )


def _is_small(model: PlannedModel) -> bool:
    """Whether it is of the size of the paper's networks."""
    if model.spec is None:
        return model.factory is None and model.architecture in _SMALL_ARCHITECTURES
    if runs_code(model.spec) and model.weights is None:
        return False
    files = model_files(model.spec, model.weights)
    return sum(file.stat().st_size for file in files) <= _SMALL_FILE_BYTES


def _guess(stage: PlannedStage, *, small: bool) -> float:
    """Seconds an input."""
    config = stage.config
    if stage.solver is None:
        pools = [load_pool(name, dataset=stage.dataset, shape=(1,)) for name in stage.pools]
        calls = sum(_calls(spec) for pool in pools for spec in pool.attacks.values())
        each = _SMALL_CALL_SECONDS if small else _LARGE_CALL_SECONDS
        return calls * each / (_GPU_SPEED_UP if config.jobs.gpus else 1)
    earlier = config.exact.time_limits.index(stage.time_limit) if stage.rule == "exact" else 0
    if small and stage.solver == "native":
        return _SMALL_SEARCH_SECONDS * 0.5**earlier
    return stage.time_limit * _SHARE_LEFT_OPEN**earlier * max(len(stage.epsilons), 1)


def _calls(spec: AttackSpec) -> int:
    """Roughly: a search over radii runs its attack about 20 times."""
    values = dict(spec)
    once = int(values.get("calls") or min(values.get("steps") or values.get("draws") or 100, 1000))
    return once * (20 if values.get("search") else 1)
