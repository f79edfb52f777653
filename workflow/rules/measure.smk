SOLVER = STUDY.exact.solver
GUARD_SOLVER = "" if STUDY.guard.mode == "attack" else SOLVER

MEASURED = markers("attack")
for limit in ROUNDS:
    MEASURED += markers("exact", f".{limit}")
for solver in STUDY.exact.cross_check if ROUNDS else []:
    MEASURED += markers("cross_check", f".{solver}")
if STUDY.epsilons:
    MEASURED += markers("guard")


rule attack:
    input:
        data_card,
        f"{RESULTS}/models/{{model}}.json",
    output:
        f"{RESULTS}/done/attack/{{model}}/{{shard}}",
    log:
        f"{RESULTS}/logs/attack/{{model}}/{{shard}}.log",
    priority: 1
    conda:
        ENVIRONMENT
    threads: JOBS.gpus or JOBS.cores
    resources:
        **launch.resources(JOBS, gpus=JOBS.gpus),
    params:
        step=launcher(),
    shell:
        marked_step("attack {wildcards.model} {wildcards.shard}")


rule exact:
    input:
        before_round,
        COMPILED,
    output:
        f"{RESULTS}/done/exact/{{model}}/{{shard}}.{{limit}}",
    log:
        f"{RESULTS}/logs/exact/{{model}}/{{shard}}.{{limit}}.log",
    priority: lambda wildcards: -ROUNDS.index(wildcards.limit)
    conda:
        ENVIRONMENT
    threads: solver_cores(SOLVER)
    resources:
        **job_resources(seconds=max(STUDY.exact.time_limits, default=0)),
        gurobi_sessions=sessions(lambda wildcards: SOLVER),
    params:
        step=launcher(),
        key=solver_key(SOLVER),
    shell:
        marked_step("exact {wildcards.model} {wildcards.shard} {wildcards.limit}")


rule cross_check:
    input:
        lambda wildcards: f"{RESULTS}/done/exact/{wildcards.model}/{wildcards.shard}.{ROUNDS[-1]}",
    output:
        f"{RESULTS}/done/cross_check/{{model}}/{{shard}}.{{solver}}",
    log:
        f"{RESULTS}/logs/cross_check/{{model}}/{{shard}}.{{solver}}.log",
    priority: -len(ROUNDS)
    conda:
        ENVIRONMENT
    threads: lambda wildcards: solver_cores(wildcards.solver)
    resources:
        **job_resources(seconds=STUDY.exact.cross_check_time_limit),
        gurobi_sessions=sessions(lambda wildcards: wildcards.solver),
    params:
        step=launcher(),
        key=lambda wildcards: solver_key(wildcards.solver),
        limit=STUDY.exact.cross_check_time_limit,
    shell:
        marked_step(
            "cross_check {wildcards.model} {wildcards.shard} {wildcards.solver}"
        )


rule guard:
    input:
        data_card,
        f"{RESULTS}/models/{{model}}.json",
        COMPILED,
    output:
        f"{RESULTS}/done/guard/{{model}}/{{shard}}",
    log:
        f"{RESULTS}/logs/guard/{{model}}/{{shard}}.log",
    conda:
        ENVIRONMENT
    threads: solver_cores(GUARD_SOLVER)
    resources:
        **job_resources(gpu=not GUARD_SOLVER, seconds=STUDY.guard.time_limit),
        gurobi_sessions=sessions(lambda wildcards: GUARD_SOLVER),
    params:
        step=launcher(),
        key=recipes.guard_recipe(0, "exact", solver_key(SOLVER), []),
        asked=digest(STUDY.epsilons, STUDY.guard.model_dump()),
    shell:
        marked_step("guard {wildcards.model} {wildcards.shard}")
