import pytest
import torch
from torch import nn

from standoff.models.masking import ReplacingRelus
from standoff.training.loop import train
from standoff.training.stability import Bounds, box_around, relu_bounds, stability_loss
from tests.training.helpers import IMAGE, Residual, blobs, convolutional, dense, quick

UNIT = torch.tensor(0.0), torch.tensor(1.0)


def relu_inputs(model, x):
    seen = []
    with torch.no_grad(), ReplacingRelus(lambda _, z: seen.append(z) or z.relu()):
        model(x)
    return seen


@pytest.mark.parametrize("improved", [False, True])
@pytest.mark.parametrize("make", [convolutional, Residual])
def test_bounds_hold_and_the_first_layer_comes_near_them(make, improved):
    torch.manual_seed(0)
    model = make().eval()
    if make is Residual:
        model.norm.weight.data = torch.tensor([1.0, -2.0, 0.5])
    box = box_around(torch.rand(2, *IMAGE), 0.03, *UNIT)
    bounds = relu_bounds(model, box, improved=improved)
    for row in range(2):
        corners = torch.where(torch.rand(2000, *IMAGE) < 0.5, box.lower[row], box.upper[row])
        inputs = relu_inputs(model, corners)
        for z, (lower, upper) in zip(inputs, bounds, strict=True):
            assert ((z >= lower[row] - 1e-5) & (z <= upper[row] + 1e-5)).all()
        assert (inputs[0].amax(0) - inputs[0].amin(0) > 1.2 * bounds[0].radius[row]).all()


def test_weights_multiply_through_active_units_only():
    model = nn.Sequential(nn.Linear(1, 3), nn.ReLU(), nn.Linear(3, 1, bias=False), nn.ReLU())
    model[0].weight.data, model[0].bias.data = torch.ones(3, 1), torch.tensor([1.0, 1.0, -0.5])
    model[2].weight.data = torch.tensor([[3.0, -2.0, -4.0]])
    box = Bounds(torch.zeros(1, 1), torch.ones(1, 1))
    assert [end.item() for end in relu_bounds(model, box, improved=False)[1]] == [-3, 4]
    # (3 - 2)(x + 1) - 4·[0, 0.5]
    assert [end.item() for end in relu_bounds(model, box)[1]] == [-1, 2]
    expected = -torch.tanh(1 + torch.tensor([2, 2, -0.25, -2])).sum()
    assert stability_loss(model, box).item() == pytest.approx(expected.item())


def test_the_gradient_of_the_loss_is_right():
    torch.manual_seed(0)
    model = convolutional().double()
    box = box_around(torch.rand(3, *IMAGE).double(), 0.05, *UNIT)
    # gradcheck nudges its inputs in place, and so the model's weights.
    assert torch.autograd.gradcheck(
        lambda *_: stability_loss(model, box), [model[0].weight, model[2].weight], fast_mode=True
    )


def test_the_loss_leaves_fewer_unstable_units_than_adversarial_training():
    x, y = blobs()
    settings = quick(epochs=15, l1=0, stability=0.1, weight_threshold=0, unit_threshold=1)
    unstable = {}
    for method in ("adversarial", "relu"):
        first = train(dense, x, y, method, settings).model[0]
        (bounds,) = relu_bounds(nn.Sequential(first, nn.ReLU()), box_around(x, 0.05, *UNIT))
        unstable[method] = bounds.unstable.sum()
    assert unstable["relu"] < 0.6 * unstable["adversarial"]
