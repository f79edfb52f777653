"""What the workflow's rules call, as `python -m standoff.run.jobs.steps`."""

from collections.abc import Callable

from standoff.errors import StandoffError
from standoff.run.jobs import floor_steps, modelling, preparing
from standoff.run.jobs.job import Job, run_step
from standoff.run.stages.dispatch import work
from standoff.run.stages.tasks import ModelFile, Samples
from standoff.run.study.plan import question_of
from standoff.startup import spare_full_collections


def measure(job: Job, rule: str, slug: str, shard: str, label: str = "") -> None:
    """One of the plan's stages, on one shard of a model's inputs."""
    folder, model = job.folder, job.plan.by_slug[slug]
    card, data = folder.model_card(model), folder.data_card(model.dataset)
    if card is None or data is None:
        raise StandoffError(f"{model.name} or its data is being made anew by another run")
    start, stop = map(int, shard.split("-"))
    samples = Samples.load(folder.data_file(model.dataset, ".npz"))[start:stop]
    file, question = ModelFile.of_card(job.results, card, data), question_of(data, samples.domain)
    # Snakemake also starts the solvers' jobs for a model that turns out to have no such stage.
    for planned in job.plan.stages(model, solvable=not card["unsolvable"]):
        if (planned.rule, planned.label) == (rule, label):
            # Snakemake counts a session for each of the job's cores, and no more may be opened.
            capped = "gurobi" in (planned.solver or "") and job.config.exact.gurobi_sessions
            placement = job.placement(gpu=not planned.solver, most=job.cores if capped else None)
            stage = planned.build(file, samples, question, gpu=placement.gpu)
            work(stage, folder.store(card, data), samples, job.terms(model.name, placement))


def report(job: Job) -> None:
    from standoff.analysis.publish import publish
    from standoff.run.results.collect import collect

    results = job.results
    publish(
        collect(results),
        tables=results / "tables",
        figures=results / "figures",
        report=results / "report.html",
        seed=job.config.seed,
    )
    job.log(f"wrote {results / 'report.html'}")


_STEPS: dict[str, Callable[..., None]] = {
    "data": preparing.data,
    "check": preparing.check,
    "compile": preparing.compile_search,
    "train": modelling.train,
    "load": modelling.load,
    "floor_data": floor_steps.fetch,
    "floor": floor_steps.curve,
    "floor_network": floor_steps.network,
    "floor_gaussian": floor_steps.gaussian,
    "report": report,
}


def perform(job: Job, rule: str, *wildcards: str) -> None:
    """The work of a rule. Those that are not listed above are the plan's stages."""
    job.plan.trust_own_code()
    if rule in _STEPS:
        _STEPS[rule](job, *wildcards)
    else:
        measure(job, rule, *wildcards)


if __name__ == "__main__":
    spare_full_collections()
    run_step(perform)
