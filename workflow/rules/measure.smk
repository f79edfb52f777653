# A rule for each kind of stage in the plan: attack, exact, cross_check, guard and check_proofs.

STAGES = {model.slug: PLAN.stages(model) for model in PLAN.models}
MEASURED = [
    f"{RESULTS}/{marker}"
    for model in PLAN.models
    for stage in STAGES[model.slug]
    for marker in PLAN.markers(model, stage)
]


for name in dict.fromkeys(stage.rule for stages in STAGES.values() for stage in stages):
    kind = Measuring(name)

    rule:
        name:
            name
        input:
            kind.inputs,
        output:
            f"{RESULTS}/done/{name}/{kind.file}",
        log:
            f"{RESULTS}/logs/{name}/{kind.file}.log",
        priority: kind.priority
        conda:
            ENVIRONMENT
        threads: kind.threads
        resources:
            **launch.resources(JOBS, gpus=kind.gpus, seconds=kind.seconds),
            gurobi_sessions=sessions(kind.solver),
        params:
            step=launcher,
            # A shell line is read again when its job runs, so `name` must be bound here.
            work=re.sub("[./]", " ", f"{name} {kind.file}"),
        # The marker is dated, since Snakemake takes a file with the same content for unchanged.
        shell:
            step("{params.work}") + " && date > {output:q}"
