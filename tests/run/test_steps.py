"""The workflow's steps, called in this process in the order that Snakemake would."""

import json
import os
import time
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from standoff.errors import StandoffError
from standoff.models.architectures import build
from standoff.models.saving import export_onnx, save_model
from standoff.run.hosts import slurm, workers
from standoff.run.hosts.ray_start import RayFailedError
from standoff.run.hosts.workers import Placement
from standoff.run.jobs import modelling, preparing, steps
from standoff.run.jobs.job import Job, OutOfTime, log, run_step
from standoff.run.jobs.licence import check_gurobi_licence
from standoff.run.results.collect import collect, load_study_model
from standoff.run.results.history import job_journal, read_jobs
from standoff.run.results.status import read_status
from standoff.run.store.journal import Journal
from standoff.run.store.recipes import solver_version
from standoff.run.study.config_file import read_config
from standoff.run.study.plan import Results, make_plan, write_card
from tests.run.helpers import SLOPE, invoke, linear_distances, write_linear_model, write_users_files

RESULTS = Path("results")
STUDY = {
    "datasets": {"table": {"source": "table.npz", "domain": [-3, 3]}},
    "models": {"linear": "linear.onnx"},
    "samples": 4,
    "exact": {"time_limits": [5]},
    "jobs": {"ray": "off"},
}
FLAT_NETWORK = """
import torch

class Flat(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(75, 8), torch.nn.Linear(8, 2)

    def forward(self, x):
        return self.second(torch.relu(self.first(x - 0.5)))
"""
FAULTY_ATTACK = """
def attack(model, x, *args, **options):
    raise ValueError("a faulty version")
"""


@pytest.fixture
def x(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_users_files(tmp_path)


def begin(**changes):
    plan = make_plan(read_config([], STUDY | changes))
    Results(RESULTS).save_plan(plan)
    write_card(RESULTS / "run.json", {"started": time.time(), "earlier_jobs": []})
    job = Job(Results(RESULTS))
    for dataset in plan.datasets:
        preparing.data(job, dataset)
    return job


def stored():
    folders = (RESULTS / "store").glob("*")
    entries = [
        (s, e) for f in folders for s in ("attack", "exact", "guard") for e in Journal(f, s).read()
    ]
    return Counter(stage for stage, entry in entries for _ in entry["inputs"])


def run(**changes):
    """How many results of each stage the run added."""
    before, job = stored(), begin(**changes)
    for model in job.plan.models:
        (modelling.load if model.spec else modelling.train)(job, model.slug)
        for stage in job.plan.stages(model):
            for shard in job.plan.shards(model, stage):
                steps.perform(job, stage.rule, model.slug, shard, stage.label)
    return stored() - before


def counts(stage):
    (row,) = (row for row in read_status(RESULTS)["stages"] if row["stage"] == stage)
    return [row[name] for name in ("done", "open", "failed", "waiting")]


def test_a_change_computes_only_what_is_new(x):
    assert run() == {"attack": 4, "exact": 4}
    assert not run(shard_size=1, exact={"time_limits": [5, 50]})
    assert run(samples=6) == {"attack": 2, "exact": 2}
    Path("pool.yaml").write_text("attacks: [deepfool]")
    assert run(samples=6, pools=["fast", "pool.yaml"]) == {"attack": 6}
    assert not run(epsilons=[0.1])  # the brackets answer it
    assert run(epsilons=[0.1, 0.2], guard={"mode": "attack"}) == {"guard": 8}
    assert run(exact={"time_limits": [5], "cross_check": ["highs"]}) == {"exact": 4}
    study = collect(RESULTS)
    assert list(study.cross_checks["status"]) == ["closed"] * 4
    assert set(study.brackets["solver"]) == {"native"}


def test_new_weights_never_reuse_old_results(x):
    run()
    write_linear_model("linear.onnx", SLOPE[::-1])
    begin()
    assert collect(RESULTS).brackets.empty
    assert run() == {"attack": 4, "exact": 4}
    brackets = collect(RESULTS).brackets
    expected = linear_distances(x[brackets["index"]], SLOPE[::-1])
    assert brackets["upper"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_users_networks_appear_in_every_table_even_if_unsolvable(x):
    run(
        models={"<b>_50%&": "nets.py:gelu"},
        grid={"architectures": ["nets.py:small", "a"], "trainings": ["relu"]},
        training={"epochs": 10, "learning_rate": 0.03, "pgd_steps": 1},
        epsilons=[0.1],
    )
    study = collect(RESULTS, examples=None)
    models = study.models.set_index("model")
    assert list(models.index) == ["table-small-relu", "table-a-relu", "<b>_50%&"]
    assert (models["accuracy"][:2] > 0.8).all()
    assert list(models["unsolvable"].notna()) == [False, False, True]
    assert (len(study.brackets), len(study.attacks), len(study.verdicts)) == (8, 12, 12)
    assert set(study.verdicts["mode"][8:]) == {"attack"}
    examples, model = study.examples["table-a-relu"], load_study_model(RESULTS, "table-a-relu")
    classes = [model(torch.tensor(batch)).argmax(1) for batch in (examples.x, examples.witness)]
    assert classes[1].tolist() == list(examples.witness_class) == (1 - classes[0]).tolist()


def test_a_flat_network_with_functional_relus_trains_on_channels_last_images(x):
    images = np.random.default_rng(0).random((400, 5, 5, 3), np.float32)
    y = (images[:, 0, 1, 2] > images[:, 3, 2, 0]).astype(np.int64)
    np.savez("images.npz", x_train=images[50:], y_train=y[50:], x_test=images[:50], y_test=y[:50])
    Path("flat.py").write_text(FLAT_NETWORK)
    run(
        datasets={"images": "images.npz"},
        models={},
        grid={"architectures": ["flat.py:Flat"], "trainings": ["standard", "relu"]},
        training={"epochs": 15, "learning_rate": 0.01, "pgd_steps": 1, "epsilon": 0.01},
        samples=1,
    )
    study = collect(RESULTS)
    assert (study.models["accuracy"] > 0.75).all()
    assert len(study.brackets) == 2


def test_training_stops_at_the_wall_time_and_goes_on_to_the_same_weights(x):
    small = {"grid": {"architectures": ["a"], "trainings": ["standard"]}, "training": {"epochs": 1}}
    job = begin(**small)
    modelling.train(job, "table-a-standard")
    whole = job.folder.model_card(job.plan.models[0])
    (RESULTS / whole["saved"]).unlink()
    job.deadline = 0
    for _ in range(3):
        with pytest.raises(OutOfTime):
            modelling.train(job, "table-a-standard")
    modelling.train(begin(**small), "table-a-standard")
    assert job.folder.model_card(job.plan.models[0])["fingerprint"] == whole["fingerprint"]


def test_stand_ins_for_the_authors_weights_are_set_beside_their_brackets(x):
    torch.manual_seed(0)
    folder = Path("trained-models/classifiers")
    (folder / "relu" / "relu-pruned").mkdir(parents=True)
    torch.save(build("mnist", "b").state_dict(), folder / "relu" / "relu-pruned" / "mnist-b.pth")
    save_model(build("mnist", "b"), "mnist-b-standard.safetensors")
    Path("ug100/distances/mip").mkdir(parents=True)
    theirs = {"7": {"lower": 0.1, "upper": 0.2}, "3": {"lower": 0.1, "upper": None}}
    Path("ug100/distances/mip/mnist-b-relu.json").write_text(json.dumps(theirs))
    run(
        datasets={"mnist": "demo"},
        models={},
        grid={"architectures": ["b"], "trainings": ["standard", "relu"]},
        weights=".",
        ug100="ug100",
        pools=[],
        exact={"time_limits": [0.1]},
    )
    study = collect(RESULTS)
    assert list(study.brackets["index"]) == [3, 7, 3, 7]
    assert np.array_equal(study.reference["upper"], [0.2, np.nan], equal_nan=True)


def test_status_shows_failures_and_forget_has_them_computed_again(x):
    Path("faulty.py").write_text(FAULTY_ATTACK)
    Path("pool.yaml").write_text("attacks: {mine: {method: 'faulty:attack'}}")
    begin()
    assert counts("exact") == [0, 0, 0, 4]
    run(pools=["fast", "pool.yaml"])
    assert (counts("attack"), counts("exact")) == ([0, 0, 4, 0], [4, 0, 0, 0])
    assert "a faulty version" in invoke("status")

    assert "4 of attack" in invoke("forget", "--status", "error", "--dry-run")
    assert counts("attack") == [0, 0, 4, 0]
    assert "no result" in invoke("forget", "--status", "error", "--model", "another")
    invoke("forget", "--status", "error")
    assert counts("attack") == [0, 0, 0, 4]
    assert run(pools=["fast", "pool.yaml"]) == {"attack": 4}
    invoke("forget", "--model", "linear", "--attack", "smoothed")
    invoke("forget", "--solver", "native", "--version", solver_version("native"))
    assert run() == {"attack": 4, "exact": 4}


def test_status_projects_the_work_left_from_the_work_done(x):
    job = begin(samples=8)
    modelling.load(job, "linear")
    steps.perform(job, "attack", "linear", "0-2")
    steps.perform(job, "exact", "linear", "0-2", "5s")
    status = read_status(RESULTS)
    assert counts("attack") == counts("exact") == [2, 0, 0, 6]
    assert status["core_hours_left"] == pytest.approx(3 * status["core_hours"])
    assert status["core_hours"] > 0
    assert list(collect(RESULTS).progress["done"]) == [1, 2, 2]


def test_status_names_a_killed_job_and_an_orphan_without_slurm(x, monkeypatch):
    begin(models={'a "b"\\': "linear.onnx"})
    write_card(RESULTS / "run.json", {"started": 0, "slurm": True, "earlier_jobs": []})
    monkeypatch.setenv("PATH", "")
    common = {"state": "started", "stage": "exact", "host": os.uname().nodename, "slurm": None}
    journal = job_journal(RESULTS)
    for name, pid in (("dead", 2**22 + 1), ("alive", os.getpid())):
        journal.append(
            common | {"job": name, "arguments": [name], "pid": pid, "cores": 1, "log": "l"}
        )
    journal.close()
    status = json.loads(invoke("status", "--json", "--prometheus", "metrics.prom"))
    assert status["slurm"] is None
    assert [(f["job"], f["cause"]) for f in status["failures"]] == [
        ("exact:dead", "its process was killed")
    ]
    assert status["orphans"]["cancel"] == f"kill {os.getpid()}"
    study = f'study="Robustness study",folder="{RESULTS.resolve()}"'
    line = r'standoff_inputs{stage="exact",model="a \"b\"\\",state="waiting",' + study + "} 4"
    lines = Path("metrics.prom").read_text().splitlines()
    assert {line, f"standoff_slurm_silent{{{study}}} 1"} <= set(lines)
    assert not any(line.startswith("standoff_slurm_jobs") for line in lines)


@pytest.mark.parametrize(
    ("state", "host", "at_work", "cancel"),
    [
        ("RUNNING", None, True, "scancel 7"),
        ("RUNNING", "another login node", True, None),
        ("SUSPENDED", "another login node", False, None),
        (None, None, False, None),
    ],
)
def test_status_says_only_what_it_knows_of_a_job(x, monkeypatch, state, host, at_work, cancel):
    job = begin(samples=8)
    modelling.load(job, "linear")
    steps.perform(job, "attack", "linear", "0-2")
    run = {"started": 0, "slurm": True, "earlier_jobs": [], "host": host or os.uname().nodename}
    write_card(RESULTS / "run.json", run)
    started = {"job": "j", "state": "started", "stage": "attack", "arguments": [], "slurm": "7"}
    journal = job_journal(RESULTS)
    journal.append(started | {"host": "node", "pid": 1, "cores": 1, "log": "l"})
    journal.close()
    queue = state and [slurm.SlurmJob("7", state, "attack", "0:01", "node")]
    monkeypatch.setattr(slurm, "jobs_in", lambda workdir: queue)
    status = read_status(RESULTS)
    assert bool(status["running_jobs"]) == bool(status["seconds_left"]) == at_work
    assert status["orphans"]["cancel"] == cancel
    assert ("started on another login node" in invoke("status")) == bool(host)


def test_the_first_job_tries_gurobis_licence_on_the_largest_network(x):
    pytest.importorskip("gurobipy")
    study = {"exact": {"solver": "gurobi"}}
    check_gurobi_licence(begin(**study).folder)
    wide = torch.nn.Sequential(torch.nn.Linear(4, 2000), torch.nn.ReLU(), torch.nn.Linear(2000, 2))
    export_onnx(wide, "wide.onnx", (4,))
    job = begin(**study, models={"linear": "linear.onnx", "wide": "wide.onnx"})
    with pytest.raises(StandoffError, match="wide takes at least 2,004 variables"):
        preparing.check(job, "cpu")


def test_a_single_worker_needs_no_ray(x):
    assert run(jobs={}) == {"attack": 4, "exact": 4}
    job = Job(Results(RESULTS), gpus=1)
    assert job.placement() == Placement(1, None, watched=True)
    assert job.placement(gpu=True).ray == Job(job.folder, cores=2).placement().ray == "local"


def test_stages_run_in_new_interpreters_when_ray_will_not_start(x, monkeypatch):
    monkeypatch.setattr(workers, "ray_session", mock.Mock(side_effect=RayFailedError("too slow")))
    assert run(jobs={"ray": "local"}) == {"attack": 4, "exact": 4}
    assert counts("exact") == [4, 0, 0, 0]


def test_each_try_keeps_its_log_and_goes_on_when_slurm_gives_more_time(x, monkeypatch):
    begin()
    declared, left = RESULTS / "logs" / "step.log", iter([100, 200, 200] * 2)
    options = "--cores 1 --gpus 0 --memory 1 --minutes 1"
    monkeypatch.setattr("sys.argv", f"steps {RESULTS} step --log {declared} {options}".split())
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(slurm, "seconds_left", lambda job: next(left))
    for name in ("handlers", "propagate", "level"):  # to have them put back
        monkeypatch.setattr(log, name, getattr(log, name))
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)

    def perform(job, step):
        job.log("at work")
        raise OutOfTime(progressed=False)

    for _ in range(2):
        declared.unlink(missing_ok=True)  # as Snakemake does
        with pytest.raises(SystemExit):
            run_step(perform)
    logs = [Path(job.log) for job in read_jobs(RESULTS, None)]
    assert [path.read_text().count("at work") for path in logs] == [2, 2]
    assert declared.samefile(logs[1])
