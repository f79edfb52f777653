import pickle
import subprocess
import sys

import pytest

from standoff.attacks.pools import BUILT_IN, load_pool
from standoff.attacks.specs import Search
from standoff.errors import StandoffError

SEVEN = ["bim", "brendel", "carlini", "deepfool", "fast_gradient", "pgd", "uniform"]


def written(folder, text, encoding="utf-8"):
    path = folder / "mine.yaml"
    path.write_bytes(text.encode(encoding))
    return load_pool(path)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_pools_follow_the_dataset_or_the_shape(name):
    for dataset, shape in (("mnist", (1, 28, 28)), ("cifar10", (32, 32, 3))):
        pool = load_pool(name, dataset=dataset)
        assert pool == load_pool(name, dataset="mine", shape=shape)
        assert pool == pickle.loads(pickle.dumps(pool))
    assert (load_pool(name) == pool) == (name in ("fast", "milp-seeding"))


def test_the_papers_parameters():
    strong = load_pool("strong", dataset="cifar10").attacks
    assert list(strong) == list(load_pool("balanced").attacks) == SEVEN
    assert (strong["carlini"].steps, strong["carlini"].tau_factor) == (5000, 0.99)
    assert strong["pgd"].search == Search(start=1, factor=0.75, decay_steps=30, bisections=20)
    noise = load_pool("fast-10k", dataset="cifar10").attacks["uniform"]
    assert noise.search == Search(start=0.5, factor=0.25, decay_steps=5, bisections=15)


def test_pools_and_fingerprints_load_no_heavy_library():
    code = (
        "import sys; from standoff.attacks.pools import load_pool;"
        "load_pool('strong').fingerprint('brendel');"
        "assert not {'torch', 'numpy', 'foolbox'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_fingerprint_follows_the_parameters_and_not_the_name(tmp_path):
    pool = written(
        tmp_path,
        "attacks: {pgd: , same: {method: pgd, steps: 200}, longer: {method: pgd, steps: 201},"
        " again: {method: pgd, seed: 1}, bim: {step_size: 0.001}}",
    )
    prints = [pool.fingerprint(name) for name in pool.attacks] + [pool.fingerprint("pgd", seed=1)]
    assert prints[0] == prints[1]
    assert len(set(prints)) == len(prints) - 1


def test_a_fingerprint_follows_a_users_source_without_running_it(tmp_path):
    source = tmp_path / "unrunnable.py"
    source.write_text("raise SystemExit")
    pool = written(tmp_path, "attacks: {mine: {method: 'unrunnable:attack'}}")
    before = pool.fingerprint("mine")
    source.write_text("raise SystemExit(1)")
    assert pool.fingerprint("mine") != before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pool_as_people_save_it(tmp_path, encoding):
    clean = written(tmp_path, "attacks: {a: {method: pgd, steps: 1000, step_size: 0.001}}")
    lines = ["---", "# café", "attacks:", "", " a:", "  method: PGD", "  steps: 1e3"]
    text = "\r\n".join([*lines, "  step_size: 1e-3"])
    assert written(tmp_path, text, encoding) == clean
    assert list(written(tmp_path, "attacks: [pgd, fgsm]").attacks) == ["pgd", "fgsm"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs the key 'attacks'"),
        ("pgd: {}", "unknown key 'pgd'"),
        ("attacks: {}", "needs entries"),
        ("format: 2\nattacks: [pgd]", "not 2"),
        ("attacks: {pgd: {stepz: 1}}", "'pgd': stepz: unknown key"),
        ("attacks: {pgd: {search: {factor: 2}}}", "search.factor"),
        ("attacks: {pgd: {steps: yes}}", "needs a number"),
        ("attacks: {pgd: {step_size: .nan}}", "finite"),
        ("attacks: {pgd: {}, pgd: {}}", "'pgd' appears twice"),
        ("attacks: {magic: {}}", "unknown method 'magic'"),
        ("attacks: {calls: {method: pgd}}", "taken by a column"),
        ("attacks: {a: {method: 'nowhere:attack'}}", "no module 'nowhere'"),
        ("attacks: {a: {method: 'nowhere.py:attack'}}", "no file 'nowhere.py'"),
        ("attacks: {pgd: [}", "line 1"),
        ("attacks: &loop [*loop]", "expands"),
        pytest.param("[" * 500, "nested too deeply", id="nested"),
        pytest.param("#" * 200_000, "over the limit", id="large"),
    ],
)
def test_a_faulty_pool_gets_one_line_with_the_cause(tmp_path, text, message):
    with pytest.raises(StandoffError, match=message) as caught:
        written(tmp_path, text)
    assert "mine.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)
