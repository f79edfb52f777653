"""`snakemake --profile slurm` on a real Slurm of two nodes, as an ordinary user."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest
import yaml
from numba.core.caching import UserWideCacheLocator

from standoff.run.results.collect import collect
from standoff.run.results.history import read_jobs
from standoff.run.store.journal import Journal
from tests.run.helpers import (
    ROOT,
    SNAKEMAKE,
    STANDOFF,
    call,
    linear_distances,
    write_config,
    write_users_files,
)

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(1500)]

RUN = ["inside", *SNAKEMAKE, "--profile", "slurm"]
STUDY = {
    "datasets": {"table": {"source": "table.npz", "domain": [-3, 3]}},
    "models": {"linear": "linear.onnx"},
    "pools": ["pool.yaml"],
}
# Takes its time over each batch, and finds nothing.
SLOW_ATTACK = """
import time

def attack(model, x, *args, seconds, **options):
    time.sleep(seconds)
    return x
"""


class Checkout:
    def __init__(self, cluster, login, *, seconds, site=None, **study):
        folder, self.environment = login
        self.cluster, self.folder = cluster, folder
        shutil.copy(ROOT / "Snakefile", folder)
        for name in ("workflow", "profiles"):
            shutil.copytree(ROOT / name, folder / name)
        (folder / "slurm").symlink_to((ROOT / "slurm").readlink())
        if site:
            settings = folder / "slurm" / "cluster.yaml"
            settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_text()) | site))
        self.x = write_users_files(folder)
        (folder / "slow.py").write_text(SLOW_ATTACK)
        slow = {"method": "slow:attack", "arguments": {"seconds": seconds}}
        (folder / "pool.yaml").write_text(yaml.safe_dump({"attacks": {"slow": slow}}))
        write_config(folder, **STUDY | study)

    def call(self, *command):
        return call(["inside", *command], self.folder, env=self.environment)

    def start(self, *options):
        with (self.folder / "snakemake.log").open("a") as log:
            return subprocess.Popen(
                [*RUN, *options], cwd=self.folder, env=self.environment, stderr=log, stdout=log
            )

    def wait_for(self, run, condition):
        while not (found := condition()):
            assert run.poll() is None, (self.folder / "snakemake.log").read_text()[-6000:]
            time.sleep(0.5)
        return found

    def finish(self, run):
        while run.poll() is None:
            # Slurm holds a requeued job back for two minutes, which a test can do without.
            for line in self.call("squeue", "-h", "-o", "%i %r").splitlines():
                if line.endswith("BeginTime"):
                    self.cluster.administer(f"scontrol update Job={line.split()[0]} StartTime=now")
            time.sleep(1)
        assert run.returncode == 0, (self.folder / "snakemake.log").read_text()[-6000:]

    def status(self):
        return json.loads(self.call(*STANDOFF, "status", "--json"))

    def stored(self, stage):
        stores = (self.folder / "results" / "store").glob("*")
        return Counter(i for s in stores for e in Journal(s, stage).read() for i in e["index"])

    def jobs(self, stage):
        return [job for job in read_jobs(self.folder / "results", None) if job.stage == stage]


@pytest.fixture
def login(cluster):
    """The user cannot write beside the source, and would spend minutes on compiling it again."""
    with cluster.login() as (home, environment):
        for compiled in {path.parent for path in (ROOT / "src").rglob("*.nbi")}:
            name = UserWideCacheLocator.get_suitable_cache_subpath(compiled)
            shutil.copytree(compiled, home / "numba" / name)
            shutil.chown(home / "numba" / name, home.owner())
        yield home, environment | {"XDG_CACHE_HOME": str(home)}


def test_a_study_survives_scancel_and_the_death_of_snakemake(cluster, login):
    study = {"samples": 12, "exact": {"time_limits": [5]}, "jobs": {"batch_size": 1}}
    checkout = Checkout(cluster, login, seconds=4, **study)
    run = checkout.start()
    checkout.wait_for(run, lambda: checkout.stored("attack"))
    number, name = checkout.call("squeue", "-h", "-n", "attack:linear:0-12", "-o", "%i %j").split()
    checkout.call("scancel", number)

    checkout.wait_for(run, lambda: len(checkout.jobs("attack")) == 2)
    assert [job.asked_mb for job in checkout.jobs("attack")] == [5000, 8000]
    run.send_signal(signal.SIGKILL)
    run.wait()
    status = checkout.status()
    (orphan,) = (job["id"] for job in status["slurm"] if job["name"] == name)
    assert orphan in status["orphans"]["cancel"].split()[1:]

    checkout.call(*SNAKEMAKE, "--unlock")
    checkout.finish(checkout.start())
    assert checkout.stored("attack") == checkout.stored("exact")
    assert list(checkout.stored("exact").values()) == [1] * 12
    study = collect(checkout.folder / "results")
    expected = linear_distances(checkout.x[study.brackets["index"]])
    assert study.brackets["upper"].to_numpy() == pytest.approx(expected, abs=1e-5)
    (exact,) = study.jobs.query("stage == 'exact'").itertuples()
    assert (exact.cores, exact.asked_seconds) == (min(2, len(os.sched_getaffinity(0))), 240 * 60)
    assert 0 < exact.used_mb < exact.asked_mb
    assert (checkout.folder / "results" / "report.html").stat().st_uid > 0


def test_gpu_work_goes_on_in_new_jobs_without_spending_a_retry(cluster, login):
    """Without Ray, whose start would take much of a one-minute job on a busy machine."""
    site = {"gpus": 1, "gpu_partition": "gpu", "require_cuda": False, "max_gpu_minutes": 1}
    study = {"samples": 12, "exact": "off", "jobs": {"batch_size": 1, "ray": "off"}}
    checkout = Checkout(cluster, login, seconds=4, site=site, **study)
    checkout.finish(checkout.start("--retries", "0"))
    jobs = checkout.jobs("attack")
    assert [job.state for job in jobs] == ["continued"] * (len(jobs) - 1) + ["done"]
    assert len(jobs) > 1
    assert {job.gpus for job in jobs} == {1}
    assert list(checkout.stored("attack").values()) == [1] * 12
    assert checkout.call("squeue", "-h", "-t", "all", "-j", jobs[0].slurm, "-o", "%P") == "gpu\n"
