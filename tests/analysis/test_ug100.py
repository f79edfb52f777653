"""The analysis against the tables that UG100's authors published."""

import re

import numpy as np
import pandas as pd
import pytest

from standoff.analysis.ug100 import read_ug100
from standoff.errors import StandoffError
from tests.analysis.helpers import sections_of, tables_of

MEASURES = ["success_rate", "excess", "within_8bit", "r2"]
POOLS = [(dataset, pool) for dataset in ("mnist", "cifar10") for pool in ("strong", "balanced")]
NAMES = {
    r"B\&B": "brendel",
    r"C\&W": "carlini",
    "FGSM": "fast_gradient",
    "Uniform noise": "uniform",
}


@pytest.fixture(scope="module")
def study(shared):
    return read_ug100(shared / "data" / "ug100")


@pytest.fixture(scope="module")
def with_open(study):
    return tables_of(study, include_open=True)


@pytest.fixture(scope="module")
def sections(study):
    return sections_of(study)


@pytest.fixture(scope="module")
def closed_only(sections):
    return {table.name: table.frame for section in sections.values() for table in section.tables}


def published(shared, kind, dataset, pool):
    path = shared / "data" / "ug100" / "published" / kind / f"{dataset}-{pool}.csv"
    return pd.read_csv(path, dtype=str, keep_default_na=False).to_numpy().tolist()


def rows_of(table, dataset, pool):
    return table[(table["dataset"] == dataset) & (table["pool"] == pool)]


def printed(row):
    """The four measures, as the authors print them."""
    cells = []
    for name in MEASURES:
        values = [row[key] for key in (name, f"{name}_std") if key in row]
        texts = [f"{value:.3f}" if name == "r2" else f"{100 * value:.2f}" for value in values]
        cells.append(r"\textpm".join(texts) + ("" if name == "r2" else r"\%"))
    return cells


def attack_name(text):
    return NAMES.get(text, text.lower())


def mismatches(shared, tables):
    """Every published row of the deterministic tables that ours differs from."""
    for dataset, pool in POOLS:
        ours = rows_of(tables["pool_accuracy"], dataset, pool).set_index(
            ["architecture", "training"]
        )
        for model, training, *cells in published(shared, "configuration-stats", dataset, pool):
            if printed(ours.loc[model[-1].lower(), training.lower()]) != cells:
                yield "pool_accuracy", dataset, pool, model, training
        for table, kind in (
            ("single_attacks", "individual-attacks"),
            ("dropped_attacks", "dropped-attacks"),
        ):
            ours = rows_of(tables[table], dataset, pool).set_index("attack")
            for attack, *cells in published(shared, kind, dataset, pool):
                if printed(ours.loc[attack_name(attack)]) != cells:
                    yield table, dataset, pool, attack
        ours = rows_of(tables["best_pools"], dataset, pool).set_index("size")
        for size, attacks, *cells in published(shared, "pools-by-size", dataset, pool):
            row, names = ours.loc[int(size)], "+".join(map(attack_name, attacks.split("? ")))
            if [row["attacks"], *printed(row)] != [names, *cells]:
                yield "best_pools", dataset, pool, size


def test_every_published_cell_is_reproduced_with_open_rows(shared, with_open):
    assert list(mismatches(shared, with_open)) == []


def test_closed_rows_alone_do_not_give_the_published_cells(shared, closed_only):
    assert len(list(mismatches(shared, closed_only))) > 100


def test_mean_excesses(with_open, closed_only):
    for tables, expected in (
        (with_open, [4.09, 4.65, 2.21, 2.04]),
        (closed_only, [3.99, 4.56, 1.38, 1.27]),
    ):
        summary = tables["pool_summary"].set_index(["dataset", "pool"]).loc[POOLS]
        assert (100 * summary["excess"]).round(2).tolist() == expected


def test_tightness_and_subsets(closed_only):
    tightness = closed_only["tightness"].set_index(["dataset", "architecture", "training"])
    assert tightness.loc[("mnist", "a", "adversarial"), "closed"] == pytest.approx(0.7461, abs=5e-5)
    assert tightness.loc[("mnist", "b", "standard"), "closed"] == pytest.approx(0.9960, abs=5e-5)
    assert tightness[["n", "n_refuted"]].sum().tolist() == [40_590, 15]
    assert len(closed_only["all_pools"]) == 4 * 127


def test_quantile_calibration_agrees_to_within_sampling_error(shared, with_open):
    table = with_open["calibration"].query("method == 'quantile'")
    apart = set()
    for dataset, pool in POOLS:
        ours = rows_of(table, dataset, pool).set_index(["architecture", "training", "quantile"])
        for architecture, training, *cells in published(shared, "calibration", dataset, pool):
            quantile, theirs = (float(re.match(r"[\d.]+", cell)[0]) / 100 for cell in cells)
            row = ours.loc[architecture.lower(), training.lower(), quantile]
            error = 3 * np.sqrt(quantile * (1 - quantile) / row["n"])
            assert row["coverage"] == pytest.approx(quantile, abs=error)
            if quantile < 0.99 and abs(row["coverage"] - theirs) > error:
                apart.add((dataset, architecture, training, quantile))
    # The published cell is far from its own nominal 1%; docs/tables.md says why.
    assert apart == {("cifar10", "A", "ReLU", 0.01)}


def test_conformal_calibration_uses_every_row_either_way(with_open, closed_only):
    ours, other = (
        t["calibration"].query("method == 'conformal'") for t in (closed_only, with_open)
    )
    pd.testing.assert_frame_equal(ours, other)
    strict = ours[ours["quantile"] == 0.01]
    assert 0.007 <= strict["coverage"].mean() <= 0.012
    hard = strict.query(
        "dataset == 'cifar10' and architecture == 'b' and training == 'adversarial'"
    )
    assert (hard["n"] == 2269).all()
    assert hard["factor"].max() < 0.2 < 0.9 < hard["factor_closed"].min()


def test_what_ug100_lacks_is_left_out_with_a_reason(sections, closed_only):
    omitted = {each.name: each.reason for section in sections.values() for each in section.omitted}
    assert {"labels", "accuracy", "robust_accuracy", "costs", "convergence"} <= omitted.keys()
    assert not omitted.keys() & closed_only.keys()
    assert "no traces" in omitted["convergence"]


@pytest.mark.parametrize("content", ['{"7": {"lower": 0.1, "upp', "[1, 2]", '{"x": {}}'])
def test_a_damaged_file_is_named(tmp_path, content):
    (tmp_path / "mip").mkdir()
    (tmp_path / "mip" / "mnist-a-relu.json").write_text(content)
    with pytest.raises(StandoffError, match=r"mnist-a-relu\.json"):
        read_ug100(tmp_path)
