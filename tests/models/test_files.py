"""Architectures, and the files that models are kept in."""

import sys

import pytest
import torch
from torch import nn

from standoff.errors import StandoffError
from standoff.models import saving
from standoff.models.architectures import build
from standoff.models.inspection import weights_fingerprint
from standoff.models.layers import MaskedReLU
from standoff.models.loading import load_model
from standoff.models.masking import MaskedNetwork

OWN_MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)

    def forward(self, x):
        return self.out(torch.relu(self.hidden(x / {scale})))
"""


def same_outputs(model, other, shape):
    x = torch.rand(3, *shape)
    return torch.equal(model.eval()(x), other(x))


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own_net.py").write_text(OWN_MODEL.format(scale=2))
    yield load_model("own_net:Net").apply(lambda part: getattr(part, "reset_parameters", int)())
    del sys.modules["own_net"]


@pytest.mark.parametrize(
    ("dataset", "architecture", "parameters"),
    [
        ("mnist", "A", 79_510),
        ("mnist", "B", 2_674),
        ("mnist", "C", 3_098),
        ("cifar10", "A", 18_234),
        ("cifar10", "B", 11_330),
        ("cifar10", "C", 1_922),
        ("mnist", "cnn", 1_664 + 102_464 + 3_276_928 + 1_290),
        ("mnist", "cnn-wide", 6_656 + 1_638_656 + 52_429_312 + 5_130),
        ("cifar10", "resnet18", 11_173_962),
    ],
)
def test_published_sizes(dataset, architecture, parameters):
    with torch.device("meta"):
        model = build(dataset, architecture)
    assert sum(weight.numel() for weight in model.parameters()) == parameters


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [("a", (7,)), ("c", (3, 20, 15)), ("cnn", (1, 9, 10)), ("resnet18", (1, 8, 8))],
)
def test_sized_to_other_data(architecture, shape):
    assert build("own", architecture, input_shape=shape, classes=3)(
        torch.rand(2, *shape)
    ).shape == (2, 3)


@pytest.mark.parametrize(
    ("architecture", "shape", "cause"),
    [("d", None, "no architecture"), ("b", (7,), "needs images"), ("c", (3, 8, 8), "too small")],
)
def test_architecture_that_does_not_fit(architecture, shape, cause):
    with pytest.raises(StandoffError, match=cause):
        build("mnist", architecture, input_shape=shape)


def test_pruned_model_survives_saving(tmp_path):
    model, path = build("mnist", "b"), tmp_path / "m.safetensors"
    model[1] = MaskedReLU(*torch.rand(2, 4, 8, 8) < 0.3)
    saving.save_model(model, path, {"training": "relu"})
    state = torch.get_rng_state()
    loaded = load_model(path)
    assert torch.equal(state, torch.get_rng_state())
    assert same_outputs(model, loaded, (1, 28, 28))
    assert weights_fingerprint(loaded) == weights_fingerprint(model)
    assert saving.read_description(path) == {"training": "relu"}


def test_newer_or_torn_file(tmp_path, monkeypatch):
    path = tmp_path / "m.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", 2)
        saving.save_model(build("mnist", "b"), path)
    with pytest.raises(StandoffError, match="format version 2"):
        load_model(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(StandoffError, match="not a whole safetensors"):
        load_model(path)


@pytest.mark.parametrize("pruned", [False, True])
def test_stand_in_for_the_authors_weights(tmp_path, pruned):
    theirs = nn.Sequential(nn.Conv2d(1, 8, 5, 4), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))
    if pruned:
        theirs[1] = MaskedReLU(*torch.rand(2, 8, 6, 6) < 0.3)
    torch.save(theirs.state_dict(), tmp_path / "mnist-c.pth", _use_new_zipfile_serialization=pruned)
    assert same_outputs(theirs, load_model(tmp_path / "mnist-c.pth"), (1, 28, 28))


def test_pickled_model_is_never_unpickled(tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "m.pt")
    with pytest.raises(StandoffError, match=r"pickle.*state_dict\(\)"):
        load_model(tmp_path / "m.pt")


@pytest.mark.parametrize("spec", ["own_net:Net", "own_net.py:Net"])
def test_factory_with_a_checkpoint(own, spec):
    state = {f"module.{key}": value for key, value in own.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, "w.pt")
    assert same_outputs(own, load_model(spec, "w.pt"), (3,))


def test_masked_factory_model_survives_saving(own):
    masked = MaskedNetwork(
        own, [MaskedReLU(torch.tensor([1, 0, 0, 0]), torch.tensor([0, 1, 1, 0]))]
    )
    saving.save_model(masked, "m.safetensors", factory="own_net:Net")
    assert same_outputs(masked, load_model("m.safetensors"), (3,))


@pytest.mark.parametrize(
    ("spec", "weights", "cause"),
    [
        ("own_net:Missing", None, "no attribute 'Missing'"),
        ("absent:Net", None, "No module named 'absent'"),
        ("builtins:dict", None, "not a torch.nn.Module"),
        ("own_net:Net", "w.pt", "do not fit the model"),
        ("w.pt", None, "module:factory"),
        ("absent.onnx", None, "no model file"),
    ],
)
def test_bad_model(own, spec, weights, cause):
    torch.save(nn.Linear(2, 2).state_dict(), "w.pt")
    with pytest.raises(StandoffError, match=cause):
        load_model(spec, weights)


def test_fingerprint_follows_weights_and_code(own, tmp_path):
    first = weights_fingerprint(load_model("own_net:Net"))
    assert first == weights_fingerprint(load_model("own_net.py:Net").train())
    assert first != weights_fingerprint(own)
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited/own_net.py").write_text(OWN_MODEL.format(scale=3))
    assert first != weights_fingerprint(load_model("edited/own_net.py:Net"))
