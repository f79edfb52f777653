import pytest
import torch

import standoff
from standoff.attacks import smoothed
from standoff.attacks.pgd import perturb
from standoff.attacks.pools import Pool
from standoff.attacks.specs import Brendel, Foolbox
from tests.attacks.helpers import OWN, assert_witnessed, inputs, perceptron

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_gpu_finds_what_a_cpu_finds(norm):
    model, x = perceptron(), inputs(20)
    libraries = {"fmn": Foolbox(name="LInfFMNAttack"), "brendel": Brendel(steps=20, rate=0.01)}
    pool = Pool("all", OWN.attacks | libraries) if norm == "linf" else OWN
    cpu = standoff.attack(model, x, pool=pool, norm=norm)
    gpu = standoff.attack(model, x, pool=pool, norm=norm, device="cuda")
    assert model[0].weight.is_cpu
    assert_witnessed(model, x, gpu, norm)
    for name, outcome in gpu.attacks.items():
        expected = cpu.attacks[name].distance.nanmean()
        assert outcome.distance.nanmean() == pytest.approx(expected, rel=0.1), name


def test_the_fast_attack_never_waits_for_the_gpu(monkeypatch):
    model, x, run = perceptron().cuda(), inputs(), smoothed.run
    standoff.attack(model, x)  # copies the table of noise over

    def strictly(batch, spec):
        torch.cuda.set_sync_debug_mode("error")
        try:
            run(batch, spec)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(smoothed, "run", strictly)
    assert standoff.attack(model, x).found.all()


def test_fixed_radius_pgd_can_be_captured_in_a_graph():
    model, x = perceptron().cuda(), inputs().cuda()
    labels = model(x).argmax(1)
    options = {"epsilon": 0.1, "steps": 5, "step_size": 0.03, "random_start": False}
    expected = perturb(model, x, labels, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        points = perturb(model, x, labels, **options)
    graph.replay()
    torch.testing.assert_close(points, expected)
