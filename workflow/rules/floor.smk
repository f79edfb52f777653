from standoff.data.downloads import DATASETS

FLOOR_OUTPUTS = [f"{RESULTS}/{output}" for output in STUDY.floor.outputs()]
FLOOR_JOBS = STUDY.floor.curve_jobs() | STUDY.floor.network_jobs()
FLOOR_STEP = launcher("standoff.run.floor_steps")


def floor_download(wildcards):
    curve = FLOOR_JOBS[wildcards.job].curve
    source = STUDY.dataset(curve.dataset).source_for(curve.split)
    marker = f"{RESULTS}/done/floor_data/{source}"
    return [ancient(marker)] if source in DATASETS else []


def floor_search(wildcards):
    wanted = FLOOR_JOBS[wildcards.job].networks.exact_seconds
    return [ancient(f"{RESULTS}/done/compile")] if wanted else []


def floor_key(wildcards):
    """A job's own settings are in its name."""
    return digest(PLAN.data_key(FLOOR_JOBS[wildcards.job].curve.dataset), STUDY.seed)


# Local, as compute nodes may have no internet.
rule floor_data:
    output:
        touch(f"{RESULTS}/done/floor_data/{{source}}"),
    log:
        f"{RESULTS}/logs/floor/data-{{source}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **job_resources(),
    params:
        step=FLOOR_STEP,
    shell:
        "{params.step} floor_data {wildcards.source} " + ALLOCATION


rule floor:
    input:
        floor_download,
    output:
        f"{RESULTS}/floor/curves/{{job}}.npz",
    log:
        f"{RESULTS}/logs/floor/{{job}}.log",
    conda:
        ENVIRONMENT
    resources:
        **job_resources(),
    params:
        step=FLOOR_STEP,
        key=floor_key,
    shell:
        "{params.step} floor {wildcards.job} " + ALLOCATION


rule floor_network:
    input:
        CHECKS,
        floor_download,
        floor_search,
    output:
        f"{RESULTS}/floor/networks/{{job}}.npz",
    log:
        f"{RESULTS}/logs/floor/{{job}}.log",
    conda:
        ENVIRONMENT
    threads: JOBS.training_cores
    resources:
        **job_resources(gpu=True),
    params:
        step=FLOOR_STEP,
        key=floor_key,
    shell:
        "{params.step} floor_network {wildcards.job} " + ALLOCATION


rule floor_gaussian:
    output:
        f"{RESULTS}/floor/gaussian.npz",
    log:
        f"{RESULTS}/logs/floor/gaussian.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **job_resources(),
    params:
        step=FLOOR_STEP,
        key=STUDY.seed,
    shell:
        "{params.step} floor_gaussian " + ALLOCATION
