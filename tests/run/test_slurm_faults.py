"""What a real Slurm may do to an ordinary user's job. A rule that waits stands in for a study."""

import hashlib
import inspect
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.run.helpers import ROOT, SNAKEMAKE, STANDOFF, call, write_config

SNAKEFILE = """
from standoff.run.jobs import launch

PLAN = launch.load_plan(workflow)
JOBS = PLAN.config.jobs

onstart:
    launch.begin(PLAN, on_slurm=True)

rule wait:
    output: "done"
    resources: **launch.resources(JOBS, gpus=JOBS.gpus)
    shell:
        "echo $SLURM_JOB_ID {resources.mem_mb} $SLURM_JOB_NODELIST >> started; "
        "until [ -e go ]; do sleep 0.2; done; touch {output}"
"""
on_slurm = pytest.mark.slurm


class Run:
    def __init__(self, folder, environment, *options, **jobs):
        self.folder, self.environment = folder, environment
        (folder / "Snakefile").write_text(SNAKEFILE)
        for name in ("table.npz", "linear.onnx"):  # only planned, never read
            (folder / name).touch()
        study = {"datasets": {"table": {"source": "table.npz"}}, "models": {"m": "linear.onnx"}}
        write_config(folder, **study, jobs=jobs)
        (folder / "slurm").mkdir()
        shutil.copy(ROOT / "profiles" / "slurm" / "config.yaml", folder / "slurm")
        command = [*SNAKEMAKE, "--profile", "slurm", "--configfile", "config.yaml", *options]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                ["inside", *command], cwd=folder, env=environment, stdout=log, stderr=log
            )

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, condition):
        while not condition():
            assert self.process.poll() is None, self.log
            time.sleep(0.3)

    def starts(self):
        path = self.folder / "started"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def start(self, count):
        """The number, memory and nodes of a job, once it has started."""
        self.wait_for(lambda: len(self.starts()) >= count)
        return self.starts()[count - 1]

    def finish(self):
        (self.folder / "go").touch()
        assert self.process.wait() == 0, self.log

    def status(self):
        command = ["inside", *STANDOFF, "status", "--json"]
        return json.loads(call(command, self.folder, env=self.environment))


class User:
    def __init__(self, home, environment):
        self.home, self.environment, self.runs = home, environment, []

    def launch(self, *options, environment=None, **jobs):
        self.runs.append(Run(self.home, self.environment | (environment or {}), *options, **jobs))
        return self.runs[-1]

    def call(self, *command):
        return call(command, self.home, env=self.environment).strip()


@contextmanager
def logged_in(cluster):
    with cluster.login() as login:
        user = User(*login)
        yield user
        for run in user.runs:
            run.process.kill()
            run.process.wait()
        user.call("scancel", "--me")


@pytest.fixture
def user(cluster):
    with logged_in(cluster) as user:
        yield user


@on_slurm
def test_a_job_in_a_hidden_partition_is_preempted_and_spends_no_retry(user, cluster):
    hiding = {"SQUEUE_PARTITION": "cpu", "SQUEUE_NAMES": "other", "LOGNAME": "root"}
    run = user.launch("--retries", "0", environment=hiding, partition="spare", account="lab")
    first, memory, node = run.start(1)
    assert not user.call("squeue", "-h")
    cluster.administer(f"sbatch --exclusive --nodelist={node} --output=/dev/null --wrap=true")
    second, memory_again, _ = run.start(2)
    assert cluster.administer(f"squeue -h -tall -j{first} -o%T,%u") == "PREEMPTED,nobody\n"
    assert memory_again == memory

    cluster.administer(f"scontrol suspend {second}")
    status = run.status()
    assert [(job["name"], job["state"]) for job in status["slurm"]] == [("wait", "SUSPENDED")]
    assert not status["failures"]
    cluster.administer(f"scontrol resume {second}")
    run.finish()


@on_slurm
def test_a_job_outlives_its_node_and_the_controller(user, cluster):
    run = user.launch()
    number, _, node = run.start(1)
    cluster.administer(f"scontrol update JobId={number} Requeue=0")
    cluster.administer(f"scontrol update NodeName={node} State=DOWN Reason=test")
    try:
        assert run.start(2)[2] != node
    finally:
        cluster.administer(f"scontrol update NodeName={node} State=RESUME")
    assert "ended as NODE_FAIL" in run.log

    controller = int((cluster.folder / "pids" / "slurmctld").read_text().split()[0])
    os.kill(controller, signal.SIGSTOP)
    try:
        assert run.status()["slurm"] is None
        run.wait_for(lambda: "Slurm does not answer" in run.log)
    finally:
        os.kill(controller, signal.SIGCONT)
    run.finish()
    assert len(run.starts()) == 2


@on_slurm
def test_a_job_that_slurm_has_forgotten_is_judged_by_its_output(user):
    """This `squeue` lists no job that has ended, as if MinJobAge were 0."""
    forgetful = user.home / "bin" / "squeue"
    forgetful.parent.mkdir()
    real = shutil.which("squeue", path=user.environment["PATH"])
    forgetful.write_text(f'#!/bin/sh\nexec {real} "$@" --states=PD,R,CG\n')
    forgetful.chmod(0o755)
    run = user.launch(environment={"PATH": f"{forgetful.parent}:{user.environment['PATH']}"})
    user.call("scancel", run.start(1)[0])
    run.start(2)
    assert "left the queue unfinished" in run.log
    run.finish()
    assert len(run.starts()) == 2


@on_slurm
@pytest.mark.parametrize(
    ("jobs", "cause"),
    [
        ({"partition": "absent"}, "invalid partition"),
        ({"reservation": "absent"}, "reservation is invalid"),
        ({"partition": "spare", "minutes": 600}, "cannot start (PartitionTimeLimit)"),
    ],
)
def test_what_slurm_will_never_run_stops_at_once_and_status_says_why(user, jobs, cause):
    run = user.launch(**jobs)
    assert run.process.wait()
    assert "Trying to restart" not in run.log
    status = run.status()
    (failure,) = status["failures"]
    assert cause in failure["cause"]
    assert status["slurm"] == []


@on_slurm
@pytest.mark.parametrize("asked", [{"gpu_type": "a100-80gb"}, {"gres": "gpu:a100-80gb:2"}])
def test_a_jobs_gpus_are_on_one_node(user, asked):
    """One GPU is free on each of two nodes, until the job has been seen to wait."""
    hold = ["sbatch", "--parsable", "--gpus=1", "--output=/dev/null", "--wrap=sleep 600", "-w"]
    others = [user.call(*hold, node) for node in ("n1", "n2")]
    run = user.launch(gpus=2, constraint="roomy", **asked)
    run.wait_for(lambda: "(Resources)" in user.call("squeue", "-h", "-nwait", "-o%R"))
    user.call("scancel", others[1])
    assert run.start(1)[2] == "n2"
    run.finish()


@on_slurm
def test_a_limit_on_submitted_jobs_is_waited_out_but_a_wrong_account_is_not(cluster_with_accounts):
    with logged_in(cluster_with_accounts) as user:
        run = user.launch(account="other")
        assert run.process.wait()
        assert "Invalid account" in run.status()["failures"][0]["cause"]
    with logged_in(cluster_with_accounts) as user:
        other = user.call("sbatch", "--parsable", "--hold", "--wrap=true")
        run = user.launch("--retries", "0", account="lab")
        run.wait_for(lambda: "will be submitted again" in run.log)
        user.call("scancel", other)
        run.start(1)
        run.finish()


def test_the_plugin_is_the_one_that_was_adapted():
    """If this fails, see that `slurm_plugin.py` still fits, and run `make test-slurm`."""
    import snakemake_executor_plugin_slurm as plugin

    parts = [plugin.get_submit_command, plugin.set_gres_string, plugin.validate_account]
    parts += [getattr(plugin.Executor, name) for name in ("run_job", "check_active_jobs")]
    source = "".join(map(inspect.getsource, parts))
    assert hashlib.sha256(source.encode()).hexdigest()[:12] == "d6ef2cd6eebc"
