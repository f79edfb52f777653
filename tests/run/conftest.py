import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.run.helpers import ROOT, call

SANDBOX = Path(__file__).with_name("slurm-sandbox")
USER = "nobody"


class Cluster:
    """A real Slurm, as an ordinary user sees it."""

    def __init__(self, folder):
        path = f"{folder}/bin:{os.environ['PATH']}"
        self.folder = folder
        self._as_root = os.environ | {"SLURM_CONF": f"{folder}/etc/slurm.conf", "PATH": path}

    def administer(self, command):
        return call(command.split(), "/", env=self._as_root)

    @contextmanager
    def login(self):
        """A home folder, and an environment in which `inside COMMAND` is the user's."""
        with tempfile.TemporaryDirectory(dir="/tmp") as home:
            shutil.chown(home, USER)
            yield Path(home), self._as_root | {"SANDBOX_USER": USER, "HOME": home}


@contextmanager
def _sandbox(accounting):
    if os.geteuid() or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("needs root and Slurm's daemons")
    shown = ":".join([sys.base_prefix, sys.prefix, str(ROOT)])
    settings = {"SANDBOX_ACCOUNTING": str(int(accounting)), "SANDBOX_SHOW": shown}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        call([SANDBOX, "up", folder], ROOT, env=os.environ | settings)
        try:
            yield Cluster(Path(folder))
        finally:
            call([SANDBOX, "down", folder], ROOT)


@pytest.fixture(scope="module")
def cluster():
    with _sandbox(accounting=False) as cluster:
        yield cluster


@pytest.fixture
def cluster_with_accounts():
    with _sandbox(accounting=True) as cluster:
        cluster.administer("sacctmgr --immediate add account lab")
        cluster.administer(f"sacctmgr --immediate add user {USER} account=lab MaxSubmitJobs=1")
        yield cluster
