"""The adapters on the real libraries, and our attacks beside theirs."""

import pickle
import sys

import foolbox
import pytest
import torch
import yaml

import standoff
from standoff.attacks.advertorch_adapter import import_attacks
from standoff.attacks.pgd import perturb
from standoff.attacks.pools import Pool, load_pool
from standoff.attacks.specs import Brendel
from tests.attacks.helpers import assert_witnessed, inputs, linear, linear_distances, perceptron

SEARCH = {"factor": 0.5, "decay_steps": 4, "bisections": 8}


@pytest.fixture
def pool_of(tmp_path):
    def write(**attacks):
        path = tmp_path / "pool.yaml"
        path.write_text(yaml.safe_dump({"attacks": attacks}, sort_keys=False))
        return load_pool(path)

    return write


@pytest.fixture
def advertorch():
    try:
        return import_attacks()
    except ModuleNotFoundError:
        pytest.skip("needs the advertorch extra")


def assert_all_agree(result, **tolerance):
    ours, *theirs = result.attacks.values()
    for outcome in theirs:
        torch.testing.assert_close(ours.distance, outcome.distance, **tolerance)


@pytest.mark.parametrize(("norm", "name"), [("linf", "Linf"), ("l2", "L2")])
def test_deepfool_equals_foolbox(pool_of, norm, name):
    arguments = {"steps": 50, "overshoot": 0.02}
    pool = pool_of(
        deepfool=arguments,
        theirs={"method": f"foolbox.{name}DeepFoolAttack", "arguments": arguments},
    )
    result = standoff.attack(perceptron(), inputs(12), pool=pool, norm=norm)
    assert_all_agree(result, rtol=1e-4, atol=0)


@pytest.mark.usefixtures("advertorch")
def test_fgsm_equals_both_libraries(pool_of):
    pool = pool_of(
        fgsm={"search": SEARCH},
        foolbox={"method": "foolbox.FGSM", "search": SEARCH},
        advertorch={"method": "advertorch.GradientSignAttack", "search": SEARCH},
    )
    assert_all_agree(standoff.attack(perceptron(), inputs(), pool=pool), rtol=1e-5, atol=0)


@pytest.mark.usefixtures("advertorch")
def test_bim_equals_both_libraries(pool_of):
    pool = pool_of(
        bim={"steps": 8, "step_size": 0.05, "search": SEARCH},
        foolbox={
            "method": "foolbox.LinfBasicIterativeAttack",
            "arguments": {"steps": 8, "abs_stepsize": 0.05},
            "search": SEARCH,
        },
        advertorch={
            "method": "advertorch.LinfBasicIterativeAttack",
            "arguments": {"nb_iter": 8, "eps_iter": 0.05},
            "search": SEARCH,
        },
    )
    assert_all_agree(standoff.attack(perceptron(), inputs(4), pool=pool), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("norm", "name"), [("linf", "Linf"), ("l2", "L2")])
def test_fixed_radius_pgd_equals_both_libraries(advertorch, norm, name):
    model, x = perceptron().eval(), 0.2 + 0.6 * inputs()
    labels = model(x).argmax(1)
    ours = perturb(
        model, x, labels, epsilon=0.1, steps=10, step_size=0.03, norm=norm, random_start=False
    )
    attack = getattr(foolbox.attacks, f"{name}PGD")(abs_stepsize=0.03, steps=10, random_start=False)
    wrapped = foolbox.PyTorchModel(model, (0, 1), device="cpu")
    torch.testing.assert_close(ours, attack.run(wrapped, x, labels, epsilon=0.1))
    attack = getattr(advertorch, f"{name}PGDAttack")
    theirs = attack(model, eps=0.1, nb_iter=10, eps_iter=0.03, rand_init=False).perturb(x, labels)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.usefixtures("advertorch")
@pytest.mark.filterwarnings("ignore:1 of 4 inputs already", "ignore:Detected call")
@pytest.mark.parametrize("target", [None, 0])
def test_library_attacks_that_find_their_own_radius(pool_of, target):
    attacks = {
        "foolbox": {"method": "foolbox.DDNAttack", "arguments": {"init_epsilon": 0.2}},
        "advertorch": {"method": "advertorch.DDNL2Attack", "arguments": {"quantize": False}},
    }
    if target is None:
        attacks["fab"] = {"method": "advertorch.L2FABAttack", "arguments": {"n_iter": 10}}
    model, x = perceptron(), inputs(4)
    state = torch.get_rng_state()
    result = standoff.attack(model, x, pool=pool_of(**attacks), norm="l2", target=target)
    assert_witnessed(model, x, result, "l2")
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert torch.equal(state, torch.get_rng_state())
    ours = standoff.attack(model, x, norm="l2", target=target).distance
    for name, outcome in result.attacks.items():
        assert 0.99 <= outcome.distance.nanmean() / ours.nanmean() <= 1.3, name


@pytest.mark.parametrize(("norm", "name"), [("linf", "LinfOptimizer"), ("l2", "L2Optimizer")])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_brendel_reaches_a_linear_models_optimum(monkeypatch, norm, name):
    # Compiling Foolbox's solver takes far longer than interpreting it on so small a problem.
    library = foolbox.attacks.brendel_bethge
    for compiled in ("BFGSB", name):
        methods = getattr(library, compiled).class_type.jit_methods
        plain = {key: method.py_func for key, method in methods.items()}
        plain["_ctor"] = getattr(library, compiled)._ctor
        monkeypatch.setattr(library, compiled, type(compiled, (), plain))

    model, x = linear(classes=2), 4 * inputs(3) - 2
    pool = Pool("one", {"brendel": Brendel(steps=40, rate=0.01, rate_decays=4)})
    result = standoff.attack(model, x, pool=pool, norm=norm, domain=(-2, 2))
    assert_witnessed(model, x, result, norm, -2, 2)
    truth = linear_distances(model, x, norm, -2, 2)
    torch.testing.assert_close(result.distance, truth, rtol=0.01, atol=0)

    # The gradient is zero everywhere, so the blend with noise is all that it has.
    model.register_forward_hook(lambda _, __, logits: logits.mul(100).round())
    with pytest.warns(standoff.StandoffWarning, match="zero gradient"):
        assert standoff.attack(model, x, pool=pool, norm=norm, domain=(-2, 2)).found.all()


OWN_SOURCE = """
import torch

def sign_step(model, x, labels, *, epsilon, low, high, scale):
    x.requires_grad_()
    torch.nn.functional.cross_entropy(model(x), labels).backward()
    return (x + scale * epsilon * x.grad.sign()).clamp(low, high)

def idle(model, x, labels):
    return x

def misshapen(model, x, labels):
    return x[0]

def broken(model, x, labels):
    raise KeyError("oops")
"""


@pytest.mark.parametrize(
    ("file", "module"),
    [("lone.py", "lone"), ("lone_file.py", "lone_file.py"), ("parcel/inner.py", "parcel.inner")],
)
def test_a_users_attack_runs_from_any_folder(pool_of, tmp_path, monkeypatch, file, module):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(OWN_SOURCE)
    pool = pool_of(
        fgsm={"search": SEARCH},
        mine={"method": f"{module}:sign_step", "arguments": {"scale": 1}, "search": SEARCH},
        idle={"method": f"{module}:idle"},
    )
    result = standoff.attack(perceptron(), inputs(), pool=pickle.loads(pickle.dumps(pool)))
    fgsm, mine, idle = result.attacks.values()
    torch.testing.assert_close(mine.distance, fgsm.distance)
    assert idle.distance.isnan().all()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"method": "faulty:broken"}, "faulty:broken failed: KeyError: 'oops'"),
        ({"method": "faulty:misshapen"}, r"returned \(8,\), not a tensor of shape \(6, 8\)"),
        ({"method": "faulty:absent"}, "cannot load faulty:absent"),
        ({"method": "faulty:idle", "search": {}}, "remove its 'search'"),
        ({"method": "foolbox.Magic"}, "Foolbox has no attack 'Magic'"),
        ({"method": "foolbox.FGSM", "arguments": {"stepz": 1}}, "stepz"),
    ],
)
def test_a_failing_attack_is_named(pool_of, tmp_path, monkeypatch, entry, message):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "faulty.py").write_text(OWN_SOURCE)
    with pytest.raises(standoff.StandoffError, match=message):
        standoff.attack(perceptron(), inputs(), pool=pool_of(mine=entry))
