"""A study with `certificates: true`: its checking stage, and what a refusal withdraws."""

from pathlib import Path

import pytest

from standoff.analysis.evidence import Evidence
from standoff.analysis.sections import proofs
from standoff.errors import StandoffError
from standoff.run.jobs import modelling, steps
from standoff.run.results.collect import collect
from standoff.run.store.journal import Journal
from tests.certificates.helpers import parts_of, rewritten
from tests.run.helpers import STANDOFF, call, invoke, job_counts, write_config, write_users_files
from tests.run.test_steps import RESULTS, STUDY, begin, counts, run

CERTIFIED = {"certificates": True, "epsilons": [1e-3]}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_users_files(tmp_path)


def checks():
    [store] = (RESULTS / "store").iterdir()
    return len(list(Journal(store, "check_proofs").read()))


def section():
    return proofs.build(Evidence(collect(RESULTS)))


def test_every_bound_is_proved_again_with_a_certificate_and_checked_once():
    run(epsilons=[1e-3])
    assert not section().tables
    assert run(**CERTIFIED) == {"exact": 4}
    assert not run(**CERTIFIED)
    assert (checks(), counts("check_proofs")) == (4, [4, 0, 0, 0])
    assert section().findings == ["The checker accepted the certificates of 8 of 8 bounds."]
    assert not section().alerts
    run(samples=6, epsilons=[1e-3])
    assert "8 of 12 bounds (66.6%)" in section().findings[0]
    run(samples=6, **CERTIFIED)
    assert checks() == 6


def test_a_scale_and_a_target_are_part_of_the_claim():
    run(scale=[1, 2, 0, 1], target=1, **CERTIFIED)
    study = collect(RESULTS)
    assert set(study.certificates["result"]) == {"proved"}
    assert set(study.brackets.query("lower > 0")["checked"]) == {1}
    claim = parts_of(RESULTS / study.certificates["file"][0])[0]
    assert (claim["scale"], claim["target"]) == ([1, 2, 0, 1], 1)


@pytest.mark.parametrize("mode", ["exact", "bound"])
def test_a_guard_alone_is_checked(mode):
    run(exact="off", guard={"mode": mode}, **CERTIFIED)
    verdicts = collect(RESULTS).verdicts
    assert list(verdicts["verdict"]) == ["robust"] * 4
    assert list(verdicts["checked"]) == [1] * 4


def no_steps(path, other):
    rewritten(path, path, b"")


def another_input(path, other):
    path.write_bytes(other.read_bytes())


def a_smaller_radius(path, other):
    rewritten(path, path, radius=parts_of(path)[0]["radius"] / 2)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(no_steps, "no proof"), (another_input, "another input"), (a_smaller_radius, "proves less")],
)
def test_a_refusal_is_an_alert_and_withdraws_the_bound_until_it_is_proved_again(spoil, reason):
    job = begin(**CERTIFIED)
    modelling.load(job, "linear")
    [model] = job.plan.models
    for stage in job.plan.stages(model):
        [shard] = job.plan.shards(model, stage)
        if stage.rule == "check_proofs":
            assert counts("check_proofs") == [0, 0, 0, 4]
            first, second, *_ = RESULTS.glob("store/*/certificates/*.cert")
            index = parts_of(first)[0]["index"]
            spoil(first, second)
        steps.perform(job, stage.rule, model.slug, shard, stage.label)

    study = collect(RESULTS)
    row = study.brackets.set_index("index").loc[index]
    assert (row["lower"], row["status"]) == (0, "open")
    assert row["upper"] > 0
    assert index not in study.verdicts.query("verdict == 'robust'")["index"].tolist()
    [refused] = study.certificates.query("result == 'refused'").itertuples()
    assert reason in refused.reason
    assert RESULTS / refused.file == first
    assert "refused 1 certificate" in section().alerts[0]
    assert counts("check_proofs") == [3, 0, 1, 0]

    invoke("forget", "--solver", "native")
    run(**CERTIFIED)
    assert not section().alerts
    assert "8 of 8" in section().findings[0]


def test_the_workflow_has_a_job_to_check_each_shard(tmp_path):
    write_config(tmp_path, **STUDY, **CERTIFIED, shard_size=2)
    assert job_counts(call([*STANDOFF, "run", "-n", "--cores", 1], tmp_path))["check_proofs"] == 2


def test_a_lost_certificate_is_made_again():
    run(**CERTIFIED)
    next(Path().glob("results/store/*/certificates/*.cert")).unlink()
    assert run(**CERTIFIED) == {"exact": 1}
    assert counts("check_proofs") == [4, 0, 0, 0]


def test_a_milp_solver_is_refused_in_the_config():
    with pytest.raises(StandoffError, match="certificates need the native solver"):
        begin(certificates=True, exact="highs")
