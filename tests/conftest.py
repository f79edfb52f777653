import gc
import io
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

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


def pytest_collection_finish():
    """Each full collection would go through the million objects of the imports again."""
    gc.freeze()


@pytest.fixture
def _undrawn(monkeypatch):
    """Blank figures, for a test of a report's tables and text: drawing is most of its time."""
    png = io.BytesIO()
    Image.new("L", (8, 8)).save(png, "png")
    for module in ("writing", "publish"):
        monkeypatch.setattr(
            f"standoff.analysis.{module}.draw_figure", lambda _: (b"", png.getvalue())
        )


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
