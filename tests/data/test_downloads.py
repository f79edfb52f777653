import functools
import hashlib
import http.server
import tarfile
import threading

import pytest

from standoff.data import downloads
from standoff.data.datasets import load_dataset
from standoff.errors import StandoffError


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of a local server for `tmp_path`, to which every dataset then points."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{running.server_port}"
        for name, source in list(downloads.DATASETS.items()):
            monkeypatch.setitem(downloads.DATASETS, name, source._replace(url=url))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("STANDOFF_DATA", str(tmp_path / "cache"))
        yield url
        running.shutdown()


def test_official_mnist_passes_its_checksums_and_is_fetched_once(server, shared, tmp_path):
    (tmp_path / "mirror").symlink_to(shared / "data/mnist")
    downloads.download("mnist", mirror=f"{server}/mirror")
    (tmp_path / "mirror").unlink()
    assert load_dataset("MNIST").y[:3].tolist() == [7, 2, 1]


def test_archive_is_unpacked(server, tmp_path, monkeypatch):
    archive = tmp_path / "cifar-10-binary.tar.gz"
    (tmp_path / "batch").write_bytes(bytes([3, *[255] * 3072]))
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(tmp_path / "batch", "cifar-10-batches-bin/test_batch.bin")
    checksums = {archive.name: hashlib.sha256(archive.read_bytes()).hexdigest()}
    monkeypatch.setitem(downloads.DATASETS, "cifar10", downloads.Source(server, checksums))
    dataset = load_dataset("cifar10")
    assert (dataset.x.shape, dataset.x.min(), dataset.y[0]) == ((1, 3, 32, 32), 1, 3)


def test_missing_and_wrong_files_leave_nothing(server, tmp_path):
    with pytest.raises(StandoffError, match="404"):
        load_dataset("fashion-mnist")
    (tmp_path / "train-images-idx3-ubyte.gz").write_text("something else")
    with pytest.raises(StandoffError, match="checksum is wrong"):
        load_dataset("fashion-mnist")
    assert not list((tmp_path / "cache/fashion-mnist").iterdir())
