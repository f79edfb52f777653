import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests run two at a time; threads within one would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data that lies beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the third-party data in ../shared")
    return folder


@pytest.fixture(scope="session")
def networks():
    """The folder of the benchmark's ONNX networks."""
    return ROOT / "benchmarks" / "networks"
