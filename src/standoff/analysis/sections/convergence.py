"""How each attack's distance approaches the exact one as it makes more model calls."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from standoff.analysis import style
from standoff.analysis.evidence import Comparison, Evidence, by_model
from standoff.analysis.measures import Floats, measure
from standoff.analysis.plots import model_panels, panel_figures
from standoff.analysis.section import Section, Table

_STEPS_A_DECADE = 10
_CURVES = {"mean_difference": "mean(h − d)", "r2": "R²"}
_DOTS = [(0, (1, 1.2)), (0, (1, 3.5)), (0, (4, 2, 1, 2))]

# A model's curves, and the whole pools' final values to set them against.
_Panel = tuple[pd.DataFrame, dict[str, float]]


def build(evidence: Evidence) -> Section:
    section = Section(
        "convergence",
        "How fast do the attacks converge?",
        "Each attack records its best distance against the number of model calls that it has "
        "made on an input.",
    )
    traces = by_model(evidence.study.traces)
    curves = {
        each: curve
        for each in evidence.comparisons
        if not (curve := _curves(each, traces[each.model.name])).empty
    }
    if not curves:
        untraced = evidence.study.traces.empty
        reason = "the source has no traces" if untraced else "no traced input has an exact distance"
        section.omit(reason, "convergence")
        return section
    table = pd.concat(curves.values())
    section.tables.append(Table("convergence", "Convergence", table, in_report=False))
    caption = (
        "A line is dashed while the attack has succeeded on only some inputs, and then covers "
        f"only those. Dark dotted lines are what whole pools reach. {evidence.rows_used}"
    )
    for (dataset, pool), comparisons in evidence.pools.items():
        for column, heading in _CURVES.items():
            panels = {
                each.model: (curves[each], _finals(evidence, each, column))
                for each in comparisons
                if each in curves and (curves[each][column] > 0).any()
            }
            section.figures += panel_figures(
                f"convergence-{column}-{dataset}-{pool}",
                f"{heading} against model calls: the {pool} pool on {dataset}",
                caption,
                model_panels(panels),
                partial(_draw, column, list(table["attack"].unique())),
                x="Model calls an input",
                y=heading,
            )
    return section


def _curves(comparison: Comparison, traces: pd.DataFrame) -> pd.DataFrame:
    exact = comparison.rows["d"].dropna()
    traces = traces[(traces["pool"] == comparison.pool) & traces["index"].isin(exact.index)]
    traces = traces.dropna(subset=["calls", "distance"])
    if traces.empty:
        return pd.DataFrame()
    last = max(traces["calls"].max(), 1)
    steps = 10 ** np.arange(0, np.log10(last), 1 / _STEPS_A_DECADE)
    calls = np.union1d(steps.round(), [last])
    d, rows = exact.to_numpy(), []
    for attack, points in traces.groupby("attack", sort=False):
        best = np.full((len(calls), len(d)), np.nan)
        places = (
            np.searchsorted(calls, points["calls"]),
            exact.index.get_indexer(pd.Index(points["index"])),
        )
        np.fmin.at(best, places, points["distance"].to_numpy())
        rows += [
            comparison.keys
            | {"attack": attack, "calls": int(count), "n": len(d)}
            | _point(h, d, comparison.model.span)
            for count, h in zip(calls, np.fmin.accumulate(best), strict=True)
        ]
    return pd.DataFrame(rows)


def _point(h: Floats, d: Floats, span: float) -> dict[str, float]:
    gaps = (h - d)[~np.isnan(h - d)]
    return measure(h, d, span)._asdict() | {"mean_difference": gaps.mean() if len(gaps) else np.nan}


def _finals(evidence: Evidence, comparison: Comparison, column: str) -> dict[str, float]:
    """This pool's value, and those of the paper's two yardsticks if they ran."""
    return {
        each.pool: _point(each.h, each.d, each.model.span)[column]
        for each in evidence.comparisons
        if each.model is comparison.model and each.pool in (comparison.pool, "balanced", "strong")
    }


def _draw(column: str, attacks: list[str], axes: Axes, panel: _Panel) -> None:
    curves, finals = panel
    for attack, curve in curves.groupby("attack", sort=False):
        colour = style.colour(attacks.index(str(attack)))
        values = curve[column].where(curve[column] > 0)
        complete = values.where(curve["success_rate"] == 1)
        axes.plot(curve["calls"], values, "--", color=colour, lw=1)
        axes.plot(curve["calls"], complete, color=colour, label=style.label(str(attack), 20))
    for (pool, value), dots in zip(finals.items(), _DOTS, strict=False):
        if value > 0:
            axes.axhline(
                value, color=style.INK, lw=1, ls=dots, label=style.label(f"{pool} pool", 20)
            )
    axes.set_xscale("log")
    if column == "r2":
        axes.set_ylim(top=1.005)
    else:
        axes.set_yscale("log")
