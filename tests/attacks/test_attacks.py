"""Each attack against answers that are known."""

import csv
from dataclasses import replace
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import standoff
from standoff.attacks import smoothed
from standoff.attacks.norms import BALLS
from standoff.attacks.pgd import perturb
from standoff.attacks.pools import Pool
from standoff.attacks.record import Record
from standoff.attacks.smoothing import Smoothing
from standoff.attacks.specs import Annealed, Bim, Carlini, FastGradient, Search, Smoothed, Uniform
from standoff.attacks.start import start_batch
from standoff.data.datasets import load_dataset
from standoff.question.domain import Domain
from standoff.question.metric import Metric
from tests.attacks.helpers import (
    OWN,
    assert_witnessed,
    inputs,
    linear,
    linear_distances,
    perceptron,
    seeded,
)


def two_classes():
    model = linear(classes=2)
    with torch.no_grad():
        model.bias -= model(torch.full((8,), 0.5))
    return model


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_attacks_come_close_to_a_linear_models_optimum(norm):
    model, x = two_classes(), inputs()
    truth = linear_distances(model, x, norm)
    result = standoff.attack(model, x, pool=OWN, norm=norm)
    assert set(result.prediction.tolist()) == {0, 1}
    assert_witnessed(model, x, result, norm)
    allowed = {"annealed": 1.001, "smoothed": 1.001, "carlini": 1.3, "uniform": 10}
    for name, outcome in result.attacks.items():
        assert (outcome.distance >= truth).all(), name
        assert outcome.distance.mean() <= allowed.get(name, 1.05) * truth.mean(), name


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_fast_finds_the_nearest_of_many_classes(norm):
    model, x = linear(features=30, classes=80), inputs(features=30)
    result = standoff.attack(model, x, norm=norm)
    torch.testing.assert_close(
        result.distance, linear_distances(model, x, norm), rtol=1e-3, atol=1e-5
    )


def test_features_keep_to_their_own_ranges():
    low = np.array([-5, 0, 100, 0, 3, -1000, 0, 0], np.float32)
    high = np.array([5, 1, 400, 0.01, 3, 1000, 50, 20], np.float32)
    model, x = two_classes(), torch.tensor(low + (high - low) * inputs().numpy())
    with torch.no_grad():
        model.weight /= torch.tensor(high - low).clamp(min=0.01)
        model.bias -= model(torch.tensor(low + high) / 2)
    result = standoff.attack(model, x, pool=OWN, domain=Domain(low, high))
    assert_witnessed(model, x, result, low=low, high=high)
    truth = linear_distances(model, x, low=low, high=high)
    assert (result.distance >= truth).all()
    fast = standoff.attack(model, x, domain=(low, high))
    torch.testing.assert_close(fast.distance, truth, rtol=1e-2, atol=1e-3)


def test_steps_scale_with_the_domain():
    class Bytes(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = perceptron().double()

        def forward(self, x):
            return self.inner(x / 256)

    x = inputs().double()
    unit = standoff.attack(Bytes().inner, x, pool=OWN)
    scaled = standoff.attack(Bytes(), 256 * x, pool=OWN, domain=(0, 256))
    for name in OWN.attacks:
        expected = 256 * unit.attacks[name].distance
        torch.testing.assert_close(scaled.attacks[name].distance, expected, equal_nan=True)


def test_a_target_class_is_reached():
    model, x = perceptron(), inputs(8)
    with pytest.warns(standoff.StandoffWarning, match="already have the target"):
        result = standoff.attack(model, x, pool=OWN, target=1)
    assert (result.found == (result.prediction != 1)).all()
    for name, outcome in result.attacks.items():
        witness = outcome.witness[~outcome.distance.isnan()]
        assert len(witness), name
        assert (model(witness).argmax(1) == 1).all(), name


def test_the_search_bisects_below_its_smallest_success():
    model = nn.Linear(1, 2)
    model.load_state_dict({"weight": torch.tensor([[0.0], [1]]), "bias": torch.tensor([0.3, 0])})
    search = Search(start=1, factor=0.5, decay_steps=3, bisections=3)
    pool = Pool("one", {"fgsm": FastGradient(search=search)})
    outcome = standoff.attack(model, torch.zeros(1, 1), pool=pool).attacks["fgsm"]
    # After the gradient: 1, 0.5, 0.25 (fails); then 0.25 (fails), 0.375, 0.3125; then the check.
    assert outcome.traces == [[(2, 1), (3, 0.5), (6, 0.375), (8, 0.3125)]]
    assert outcome.calls.tolist() == [8]


def test_finished_inputs_cost_no_more_calls():
    model = nn.Linear(1, 2)
    model.load_state_dict({"weight": torch.tensor([[0.0], [1]]), "bias": torch.tensor([0.9, 0])})
    search = Search(decay_steps=1, bisections=0)
    pool = Pool("two", {"bim": Bim(search=search), "noise": Uniform(draws=999, search=search)})
    result = standoff.attack(model, torch.tensor([[0.89], [0.0]]), pool=pool)
    near, far = result.attacks["bim"].calls.tolist()
    assert near < 10 < 90 < far < 100
    assert result.attacks["noise"].calls.max() < 500


def test_traces_fall_to_the_distance_and_calls_are_counted():
    model, x, seen = perceptron(), inputs(), []
    model.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    for name in OWN.attacks:
        seen.clear()
        outcome = standoff.attack(model, x, pool=OWN.only(name)).attacks[name]
        checks = 4 * len(x) + 4  # made once for a whole pool
        if name != "deepfool":  # which shares one forward pass between its classes
            assert sum(seen) - checks == outcome.calls.sum(), name
        for trace, distance, calls in zip(
            outcome.traces, outcome.distance, outcome.calls, strict=True
        ):
            marks, distances = np.transpose(trace)
            assert (np.diff(marks) > 0).all()
            assert (np.diff(distances) < 0).all()
            assert marks[-1] <= calls
            assert distances[-1] == distance


@pytest.mark.parametrize("calls", [100, 137, 500, 1000])
@pytest.mark.parametrize("classes", [2, 10, 300])
@pytest.mark.parametrize("attack", [Smoothed, partial(Annealed, tolerance=0)])
def test_a_budget_is_spent_and_kept_to(attack, calls, classes):
    model, seen = linear(classes=classes), []
    model.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    result = standoff.attack(model, inputs(1), pool=Pool("fast", {"a": attack(calls=calls)}))
    assert result.found.all()
    assert 0.8 * calls <= sum(seen) <= calls


def test_fast_stops_once_it_has_converged():
    model, x = two_classes(), inputs()
    result = standoff.attack(model, x, calls=5000)
    assert result.calls.max() < 500
    torch.testing.assert_close(result.distance, linear_distances(model, x), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("calls", "most"), [(100, 100), (1000, 130)])
def test_fast_needs_no_restarts_among_many_features(calls, most):
    model, x = linear(features=30_000), inputs(2, 30_000)
    result = standoff.attack(model, x, calls=calls)
    assert result.calls.max() <= most
    torch.testing.assert_close(result.distance, linear_distances(model, x), rtol=0.01, atol=0)


@pytest.mark.parametrize("size", [1, 4])
def test_the_batch_size_bounds_what_the_model_is_handed_and_changes_no_result(size):
    model, x, seen = perceptron().double(), inputs(2).double(), []
    pool = OWN.only("annealed", "smoothed", "uniform", "deepfool")
    expected = standoff.attack(model, x, pool=pool)
    model.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    result = standoff.attack(model, x, pool=pool, batch_size=size)
    first_gradient = seen.index(1)  # the first calls fit the model, and the last names classes
    assert max(seen[first_gradient + 3 : -1]) == size
    for name, outcome in result.attacks.items():
        torch.testing.assert_close(outcome.witness, expected.attacks[name].witness)


def test_projection_into_the_l1_ball_agrees_with_sorting():
    changes = seeded(lambda: torch.randn(20, 300, dtype=torch.float64)) ** 3
    for radius in (0.5, 30, 1e4):
        projected = BALLS["l1"].project(changes, radius)
        assert (projected.abs().sum(1) <= radius * (1 + 1e-12)).all()
        expected = torch.from_numpy(Metric("l1").project(changes.numpy(), radius))
        assert ((projected - expected).abs().sum(1) < 0.02 * radius).all()


def test_carlini_loses_nothing_by_giving_up():
    brief = OWN.attacks["carlini"]
    full = Carlini(**brief.model_dump() | {"give_up_below": 0, "min_tau": 1e-3})
    result = standoff.attack(
        perceptron(), inputs(), pool=Pool("cw", {"brief": brief, "full": full})
    )
    brief, full = result.attacks.values()
    torch.testing.assert_close(brief.distance.mean(), full.distance.mean(), rtol=0.02, atol=0)
    assert brief.calls.sum() < full.calls.sum()


class Hidden(nn.Module):
    """Above 0.6 a unit switches on and helps the second class; below, the slope is negative."""

    def __init__(self, rectify):
        super().__init__()
        self.rectify = rectify

    def forward(self, x):
        hidden = self.rectify(x - 0.6)
        return torch.cat([torch.ones_like(x), 2.5 * (0.5 - x) + 15 * hidden], 1)


def rectify_in_place(z):
    z.relu_()
    return z


@pytest.mark.parametrize(
    "rectify",
    [
        nn.ReLU(),
        nn.ReLU(inplace=True),
        nn.LeakyReLU(1e-6),
        torch.relu,
        rectify_in_place,
        lambda z: z.clamp(min=0),
    ],
)
def test_smoothing_reaches_a_relu_however_it_is_called(rectify):
    model, smoothing = Hidden(rectify), Smoothing(torch.arange(200))
    with smoothing.at(0):
        model(torch.full((200, 1), 0.5))
    points = torch.full((200, 1), 0.55, requires_grad=True)
    with smoothing.at(3):
        logits = model(points)
    assert torch.equal(logits, model(points))
    assert torch.autograd.grad(logits[:, 1].sum(), points)[0].mean() > 0  # truly -2.5


def test_smoothed_never_reads_a_tensor_so_a_gpu_is_never_waited_for():
    batch, _ = start_batch(perceptron(), inputs(), "linf", None, Domain(), 6, 24)
    # Tensors on the meta device have no values: reading one raises.
    moved = {name: value.to("meta") for name, value in vars(batch).items() if hasattr(value, "to")}
    batch = replace(batch, **moved, record=Record(moved["x"]))
    smoothed.run(batch, Smoothed(calls=100))
    assert batch.best.is_meta


def test_the_gpus_way_of_keeping_records_gives_the_same_results(monkeypatch):
    model, x, pool = perceptron(), inputs(), OWN.only("annealed", "deepfool", "fast_gradient")
    expected = standoff.attack(model, x, pool=pool)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    for name, outcome in standoff.attack(model, x, pool=pool).attacks.items():
        assert torch.equal(outcome.witness, expected.attacks[name].witness), name
        assert outcome.traces == expected.attacks[name].traces, name


def test_fast_works_without_any_relu():
    model, x = perceptron(nn.GELU), inputs()
    result = standoff.attack(model, x, pool=Pool("all", OWN.attacks | {"fast": Annealed()}))
    assert_witnessed(model, x, result)
    assert (result.attacks["fast"].distance <= 1.005 * result.distance).all()


def test_images_may_have_their_channels_last():
    model = seeded(
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 3))
    )
    x = inputs(3, 90).view(3, 5, 6, 3)
    result = standoff.attack(model, x)
    assert result.found.all()
    assert_witnessed(lambda points: model(points.permute(0, 3, 1, 2)), x, result)


@pytest.mark.parametrize("network", ["mnist-b-standard", "cifar10-c-adversarial"])
def test_fast_is_within_a_percent_of_the_reference(network, networks, shared):
    with (networks.parent / "reference.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["network"] == network]
    indices = [int(row["index"]) for row in rows]
    folder = "mnist" if network.startswith("mnist") else "cifar-10-batches-bin"
    x = load_dataset(shared / "data" / folder).channels_first().x[indices]
    path = networks / f"{network}.onnx"
    result = standoff.attack(standoff.load_model(path), x, indices=indices)
    assert result.distance.mean() <= 1.01 * np.mean([float(row["upper"]) for row in rows])
    assert result.calls.max() <= 1000
    replayed = onnxruntime.InferenceSession(path).run(None, {"image": result.witness.numpy()})[0]
    assert (replayed.argmax(1) != [int(row["prediction"]) for row in rows]).all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_fixed_radius_pgd_reaches_a_linear_models_worst_case(norm):
    model, x = two_classes(), 0.25 + inputs() / 2
    labels = torch.tensor([0, 1] * 3)
    with torch.no_grad():
        points = perturb(model, x, labels, epsilon=0.2, steps=60, step_size=0.05, norm=norm)
        normal = (model.weight[1] - model.weight[0]) * (1 - 2 * labels[:, None])
    direction = normal.sign() if norm == "linf" else normal / normal.norm(dim=1, keepdim=True)
    torch.testing.assert_close(points, x + 0.2 * direction, atol=1e-4, rtol=0)
    assert model.weight.grad is None
