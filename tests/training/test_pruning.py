import numpy as np
import pytest
import torch
from torch import nn

from standoff.models.layers import MaskedReLU
from standoff.models.loading import load_model
from standoff.models.lowering import to_graph
from standoff.models.saving import export_onnx, save_model
from standoff.training.loop import train
from standoff.training.pruning import prune_units, prune_weights, weight_uses
from tests.training.helpers import IMAGE, Residual, blobs, convolutional, quick

# Most of these runs are too short to learn anything.
pytestmark = pytest.mark.filterwarnings("ignore:the trained model gives class")


def test_a_kernel_weight_counts_once_an_output_position():
    assert weight_uses(convolutional(), torch.rand(2, *IMAGE)) == [4 * 6, 2 * 3, 1]


def test_small_weights_go_and_biases_stay():
    layer = nn.Linear(3, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[9e-4, -9e-4, -2e-3]]), torch.tensor([1e-4])
    prune_weights(layer, 1e-3)
    assert layer(torch.ones(3)).item() == pytest.approx(-2e-3 + 1e-4)


def test_units_that_keep_their_sign_on_nine_inputs_in_ten_are_fixed():
    positive_on = torch.tensor([0, 1, 2, 8, 9, 10])
    z = (torch.arange(10)[:, None] < positive_on).float()
    pruned = prune_units(nn.Sequential(nn.ReLU()), z.split(4), 0.9)
    assert isinstance(pruned[0], MaskedReLU)
    assert pruned(torch.ones(1, 6)).tolist() == [[0, 0, 1, 1, 1, 1]]
    assert pruned(-torch.ones(1, 6)).tolist() == [[0, 0, 0, 0, -1, -1]]


@pytest.mark.parametrize("make", [convolutional, Residual])
def test_a_pruned_model_is_saved_exported_and_smaller_for_the_solver(make, tmp_path):
    x, y = blobs(48, IMAGE)
    model = train(make, x, y, "relu", quick()).model
    logits = model(x).detach()

    save_model(model, tmp_path / "m.safetensors", factory=f"{make.__module__}:{make.__name__}")
    assert torch.equal(load_model(tmp_path / "m.safetensors")(x), logits)
    export_onnx(model, tmp_path / "m.onnx", IMAGE)
    exported = load_model(tmp_path / "m.onnx")
    torch.testing.assert_close(exported(x), logits, atol=1e-4, rtol=1e-4)

    masks = [module for module in model.modules() if isinstance(module, MaskedReLU)]
    left = sum(int((~mask.always_zero & ~mask.always_linear).sum()) for mask in masks)
    assert left < sum(mask.always_zero.numel() for mask in masks)
    for source in (model, exported):
        graph = to_graph(source, IMAGE)
        assert graph.rectified.sum() <= left
        np.testing.assert_allclose(graph.logits(x.numpy()), logits, atol=1e-4)


def test_an_onnx_network_takes_relu_training(networks):
    x, y = blobs(30, (1, 28, 28))
    path = networks / "mnist-b-standard.onnx"
    result = train(lambda: load_model(path), x, y, "relu", quick(epochs=6, learning_rate=0.005))
    assert result.losses[-1] < result.losses[0]
    assert to_graph(result.model, (1, 28, 28)).rectified.sum() < 256
