"""What the report says, and what it leaves unsaid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from standoff.analysis.columns import display, percent, radius
from standoff.analysis.sections.gallery import of_each_class
from tests.analysis.helpers import closed, measured_study, sections_of, small_study, tables_of

D = np.random.default_rng(0).uniform(0, 0.1, 200)


def test_a_model_that_is_mostly_wrong_is_not_the_most_robust():
    right = {"stubborn": np.arange(200) < 38}
    study = measured_study({"stubborn": 10 * D + 1, "good": D}, right=right, epsilons=[0.02])
    study.brackets.loc[:199, ["lower", "upper"]] = 0.1
    finding, by_area = sections_of(study)["robustness"].findings
    assert f"good is the most robust: {100 * (D > 0.02).mean():.1f}% against 19.0%" in finding
    assert "good is the most robust" in by_area


def test_a_lead_within_chance_is_a_tie():
    other = np.abs(D + np.random.default_rng(1).normal(0.0024, 0.04, 200))
    finding = " ".join(sections_of(measured_study({"a": D, "b": other}))["robustness"].findings)
    assert finding.count("it is a tie") == finding.count("on the same 200 inputs") == 2
    assert "most robust" not in finding


def test_the_table_has_round_radii_the_training_radius_and_those_asked_for():
    right = np.arange(200) % 5 > 0
    study = measured_study({"m": D}, right={"m": right}, epsilons=[8 / 255])
    study.models[["epsilon", "accuracy"]] = 0.045, 0.99
    tables = tables_of(study)
    rows = tables["at_radii"]
    assert {0.02, 8 / 255, 0.04, 0.045, 0.06} <= set(rows["epsilon"])
    expected = [(right & (epsilon < D)).mean() for epsilon in rows["epsilon"]]
    assert rows["proved"].tolist() == rows["attacked"].tolist() == pytest.approx(expected)
    assert tables["summary"]["Clean"][0].startswith("80.0 (")
    assert "ε = 8/255" in tables["summary"]
    area = tables["areas"].iloc[0]
    assert area["proved"] == pytest.approx((right * np.minimum(D / area["epsilon"], 1)).mean())
    shown = {c.heading: c.cells[0].text for c in display(sections_of(study)["distances"].tables[0])}
    assert shown["Accuracy, whole test set"] == "99.00%"
    assert shown["Accuracy, these inputs"] == "80.00%"


def test_radii_read_as_people_write_them():
    assert list(map(radius, [8 / 255, 0.2, 0.05, 0, 1, 1 / 3e4])) == [
        *("8/255", "0.2", "0.05", "0", "1", "3.33333e-05")
    ]


def test_the_cost_counts_every_job_and_the_failures():
    jobs = {
        "stage": ["attack", "attack", "exact"],
        "job": ["1", "2", "3"],
        "cores": 2,
        "used_seconds": [600, 1440, None],
        "state": ["done", "failed", "killed"],
    }
    study = small_study([], costs={"stage": ["attack"], "core_seconds": 1500}, jobs=jobs)
    whole, kept = sections_of(study)["costs"].findings
    assert "3 jobs held cores for 68.0 min" in whole
    assert "2 failed (attack 1, exact 1)" in whole
    assert "kept took 25.0 min" in kept


def test_nothing_is_said_of_what_is_not_there():
    study = small_study([closed(0.1, a=0.11), closed(0.2, a=0.21), closed(0.3, a=0.33)])
    study.brackets["seconds"] = [0.01, 0.01, 20]
    sections = sections_of(study)
    assert not sections["ablation"].has_content
    assert not any("hardest" in finding for finding in sections["pools"].findings)
    captions = " ".join(p.caption for s in sections.values() for p in (*s.figures, *s.tables))
    for mark in ("grey line", "its band", "dashed", "unreachable", "refuted", "did not close"):
        assert mark not in captions

    attacked = sections_of(small_study([(None, None, None, {"a": 0.1, "b": 0.2})] * 3))
    assert [name for name in attacked if attacked[name].has_content] == ["robustness", "distances"]


def test_the_whole_pool_is_not_shown_as_none():
    table = sections_of(small_study([closed(0.1, a=0.1, b=0.2)]))["ablation"].tables[2]
    (column,) = [column for column in display(table) if column.heading == "Left out"]
    assert [cell.text for cell in column.cells] == ["nothing: the whole pool", "a", "b"]


def test_captions_follow_the_metric():
    study = small_study([closed(0.1, a=0.11)])
    study.norm, study.scale = "l2", "std"
    sections = sections_of(study).values()
    text = " ".join(
        " ".join([s.text, *s.findings, *(t.caption for t in s.tables)]) for s in sections
    )
    assert "L2 scaled by std" in text
    assert "L∞" not in text
    assert "1/255" not in text


def test_the_gallery_goes_round_the_classes():
    labels = np.repeat(np.arange(10), 3)
    shown = [labels[of_each_class(labels, 4, turn)].tolist() for turn in range(3)]
    assert shown == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1]]
    assert of_each_class([5, 5, 5, 7], 3) == [0, 3, 1]


@pytest.mark.parametrize(("shift", "apart"), [(0.003, False), (0.04, True)])
def test_seeds_give_a_spread_by_which_recipes_are_judged(shift, apart):
    offsets = {"a": np.array([0, 0.004, 0.008]), "b": shift + np.array([0, 0.003, 0.009])}
    distances = {f"{name}{k}": D + offsets[name][k] for name in offsets for k in range(3)}
    study = measured_study(distances, epsilons=[0.05])
    study.models = study.models.assign(architecture=list("aaabbb"), seed=list("012012"))
    section = sections_of(study)["robustness"]
    shares = [[(D + offset > 0.05).mean() for offset in each] for each in offsets.values()]
    table = {table.name: table.frame for table in section.tables}["seeds"].query("epsilon == 0.05")
    np.testing.assert_allclose(
        table[["proved", "proved_std"]], pd.DataFrame(shares).T.agg(["mean", "std"]).T
    )
    assert (stats.ttest_ind(*shares, equal_var=False).pvalue < 0.05) == apart
    assert ("more than seeds explain" in section.findings[-1]) == apart


@pytest.mark.parametrize(
    ("share", "text"),
    [(40589 / 40590, "99.998%"), (0.9996, "99.96%"), (1, "100.0%"), (2, "200.0%")],
)
def test_a_share_that_falls_short_does_not_read_as_all(share, text):
    assert percent(share, 1) == text
