"""Torch modules as graphs."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from standoff.errors import StandoffError, UnsupportedModelError
from standoff.models import affine
from standoff.models.layers import MaskedReLU, ResidualBlock
from standoff.models.loading import load_model
from standoff.models.lowering import to_graph
from standoff.models.saving import export_onnx

IMAGE = (2, 6, 7)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x).flatten(1)


def in_place(x):
    y = x * 2
    view = y[:, 0]
    view.relu_()
    y += x
    out = torch.zeros(len(x), 3, 6, 7)
    out[:, 1:] = y
    out[:, 2, 0] = 5
    return out


def assert_lowered(model, shape=IMAGE):
    graph = to_graph(model, shape)
    x = torch.randn(6, *shape)
    assert graph.logits(x) == pytest.approx(model.eval()(x).detach().numpy(), abs=2e-5)
    for layer in graph.layers:
        assert graph.weights[layer].indices.max() < graph.inputs + layer.start
    read = np.union1d(graph.weights.indices, graph.logit_weights.indices)
    assert np.isin(graph.inputs + np.arange(graph.units), read).all()
    return graph


FUNCTIONS = {
    "in place": in_place,
    "relu6": lambda x: functional.relu6(5 * x),
    "clamps": lambda x: x.clamp(min=-1).clamp(max=0.5) + functional.hardtanh(x),
    "abs": lambda x: (1 - x).abs() - functional.leaky_relu(x, 0.3),
    "maximum": lambda x: torch.max(x[:, 0], x[:, 1]) - x.min(1).values,
    "pool ceil": lambda x: functional.avg_pool2d(x, 3, 2, 1, True, False),
    "max pool": lambda x: functional.max_pool2d(x, (3, 2), 2, 1, ceil_mode=True),
    "max pool 1d": lambda x: functional.max_pool1d(x.flatten(2), 3),
    "adaptive": lambda x: (
        functional.adaptive_avg_pool2d(x, (4, 3)) + functional.adaptive_max_pool2d(x, 1)
    ),
    "moves": lambda x: torch.stack([x.flip(2), x.roll(1, 3)], 1).permute(0, 4, 1, 2, 3)[:, [0, 2]],
    "pads": lambda x: functional.pad(functional.pad(x, (1, 2, 0, 1), "reflect"), (1, 0), value=3),
    "upsample": lambda x: functional.interpolate(x, scale_factor=2),
    "einsum": lambda x: torch.einsum("nchw,wk->nkc", x, torch.arange(21.0).view(7, 3) / 20),
    "means": lambda x: x - x.mean((1, 3), keepdim=True) + x.sum(2, keepdim=True),
    "constant": lambda x: torch.ones_like(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    assert_lowered(Function(FUNCTIONS[name]))


def residual_network():
    return nn.Sequential(
        nn.Conv2d(2, 3, (2, 4), padding="valid"),
        nn.BatchNorm2d(3),
        nn.PReLU(3),
        ResidualBlock(3, 4, 2),
        nn.Dropout(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(4, 3),
    )


def test_train_mode_is_set_aside_and_restored():
    model = residual_network()
    model(torch.randn(9, *IMAGE))
    model[1].eval()
    before = copy.deepcopy(model)
    with torch.inference_mode():
        to_graph(model, IMAGE)
    assert [part.training for part in model.modules()] == [
        part.training for part in before.modules()
    ]
    assert all(map(torch.equal, model.state_dict().values(), before.state_dict().values()))
    assert_lowered(model)


def test_exported_model_gives_the_same_graph(tmp_path):
    model = residual_network()
    export_onnx(model, tmp_path / "m.onnx", IMAGE)
    x = torch.rand(4, *IMAGE)
    exported = assert_lowered(load_model(tmp_path / "m.onnx"))
    assert exported.logits(x) == pytest.approx(to_graph(model, IMAGE).logits(x), abs=1e-5)


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(-1)])
def test_trailing_softmax(ending):
    linear, x = nn.Linear(4, 3), torch.rand(2, 4)
    graph = to_graph(nn.Sequential(linear, ending), (4,))
    assert graph.logits(x) == pytest.approx(linear(x).detach().numpy(), abs=1e-6)


def test_pruned_units_are_linear_or_absent():
    zero, linear = torch.tensor([1, 1, 0, 0, 0]), torch.tensor([0, 1, 1, 0, 0])
    model = nn.Sequential(nn.Linear(3, 5), MaskedReLU(zero, linear), nn.Linear(5, 2))
    assert model[1](torch.tensor([[2.0, -2, -2, -2, 2]])).tolist() == [[0, -2, -2, 0, 2]]
    assert assert_lowered(model, (3,)).units == 2


def test_pooling_after_relu_needs_one_relu_a_window():
    graph = assert_lowered(Function(lambda x: functional.max_pool2d(x.relu(), 4)), (1, 4, 8))
    assert np.diff(graph.layer_starts).tolist() == [16, 8, 4, 2, 2]


def test_product_that_would_fill_in_is_kept_apart():
    model = nn.Sequential(nn.Linear(1500, 3), nn.Linear(3, 1500), nn.ReLU(), nn.Linear(1500, 2))
    graph = assert_lowered(model, (1500,))
    assert ((~graph.rectified).sum(), graph.weights.nnz) == (3, 9000)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (functional.gelu, "GELU"),
        (lambda x: functional.layer_norm(x, (7,)), "LayerNorm"),
        (lambda x: x * x, "Mul"),
        (lambda x: x.flatten(1).softmax(1) + 1, "Softmax"),
        (lambda x: x.softmax(3), "Softmax"),
        (lambda x: x + x.max(1, keepdim=True).indices, "Argmax"),
        (lambda x: x if x.sum() > 0 else -x, "gt"),
        (lambda x: x if x.sum().item() > 0 else -x, "control flow"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "outside torch"),
        (lambda x: x + torch.randn(7), "randomised"),
        (lambda x: x.half().float(), "float16"),
        (lambda x: x + np.random.default_rng().random(), "outputs are not those"),
    ],
)
def test_refused_by_name(function, cause):
    with pytest.raises(UnsupportedModelError, match=f"{cause}.*`attack`"):
        to_graph(Function(function), IMAGE)


def test_nan_weights():
    model = nn.Linear(2, 2)
    model.weight.data[0, 0] = torch.nan
    with pytest.raises(StandoffError, match="NaN or infinite weights in weight"):
        to_graph(model, (2,))


def test_size_limit(monkeypatch):
    monkeypatch.setattr(affine, "MAX_WEIGHTS", 100)
    with pytest.raises(UnsupportedModelError, match="more than 100 connections"):
        to_graph(residual_network(), IMAGE)


class ComputedShapes(nn.Module):
    def forward(self, x):
        x = functional.pad(x, (1, 0, 0, 2)).view(x.size(0), 2, -1)
        return x.reshape(x.shape[0], x.shape[1] * x.shape[2]).chunk(2, 1)[1].relu()


def test_shapes_that_an_export_computes_are_worked_out_once(tmp_path):
    export_onnx(ComputedShapes(), tmp_path / "m.onnx", IMAGE)
    model, x = load_model(tmp_path / "m.onnx"), torch.randn(5, *IMAGE)
    assert "Shape" not in [node.operator for node in model.nodes]
    assert model.rigid_shape is None
    assert torch.equal(model(x), ComputedShapes()(x))
    assert_lowered(model)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_module():
    assert_lowered(torch.jit.trace(residual_network().eval(), torch.rand(1, *IMAGE)))
