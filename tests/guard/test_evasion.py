import pytest
import torch

from standoff import Guard
from standoff.guard.evasion import evade, propose, submit
from tests.guard.helpers import at_distances, diagonal, random_network


@pytest.mark.parametrize("mode", ["exact", "bound"])
@pytest.mark.parametrize("ratio", [0.5, 1])
@pytest.mark.parametrize("seed", range(2))
def test_theorem_4_1_no_other_class_is_accepted_within_epsilon(seed, ratio, mode):
    model, x, epsilon = random_network(seed), torch.rand(40, 4), 0.08
    candidates = propose(model, x, epsilon, ratio * epsilon)
    found = candidates.isfinite().all(1)
    assert found.sum() >= 3
    assert (model(candidates[found]).argmax(1) != model(x[found]).argmax(1)).all()
    assert (candidates[found].double() - x[found].double()).abs().max() <= ratio * epsilon
    assert not submit(Guard(model, epsilon, mode=mode), candidates).success.any()


@pytest.mark.parametrize("mode", ["exact", "bound", "attack"])
def test_past_epsilon_it_succeeds_just_where_it_can(mode):
    # An accepted point lies more than epsilon beyond the boundary.
    x = at_distances(0.01, -0.045, 0.055, -0.2)
    evasion = evade(Guard(diagonal(), 0.1, mode=mode), x, 0.15)
    assert evasion.success.tolist() == [True, True, False, False]
    assert diagonal()(evasion.witness[:2]).argmax(1).tolist() == [1, 0]
    assert evasion.witness[2:].isnan().all()


def test_it_gets_past_the_guard_more_often_than_an_attack_that_ignores_it():
    model, x = random_network(1, inputs=8, hidden=24, classes=5), torch.rand(60, 8)
    guard = Guard(model, 0.1)
    adaptive, blind = (submit(guard, propose(model, x, known, 0.4)) for known in (0.1, 0))
    assert adaptive.success.sum() > blind.success.sum()
