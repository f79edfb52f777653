"""The models, their distances, and robust accuracy against ε."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from standoff.analysis import style
from standoff.analysis.columns import counted, number, percent
from standoff.analysis.evidence import KEYS, Evidence, Model, by_model
from standoff.analysis.measures import Floats
from standoff.analysis.plots import model_panels, panel_figures
from standoff.analysis.section import Bar, Section, Table

_CURVE_POINTS = 201
_VERDICTS = ["robust", "flagged", "unknown"]


def build(evidence: Evidence) -> Section:
    section = Section(
        "robustness",
        "How robust is each model?",
        "An input's distance is the least change, in L∞ and in input units, that alters the "
        "model's prediction. An adversarial example bounds it from above and the exact search "
        "from below. Misclassified inputs stay in, and robust accuracy counts them as wrong.",
    )
    models = _models(evidence)
    caption = (
        "The mean and the median are those of the nearest adversarial example known for each "
        "input, which is the exact distance wherever the search closed. The true mean lies "
        "between the mean proved and the mean distance."
    )
    section.tables.append(Table("models", "Models", models, caption))
    if models["accuracy"].isna().all():
        section.omit("the source has no accuracies", "accuracy")
    if models["parameters"].isna().all():
        section.omit("the source has no parameter counts", "parameters")
    _add_findings(section, models)
    _add_curves(section, evidence)
    _add_verdicts(section, evidence)
    _add_labels(section, evidence)
    return section


def _models(evidence: Evidence) -> pd.DataFrame:
    table = evidence.study.models[[*KEYS, "parameters", "accuracy"]].astype({"parameters": "Int64"})
    found = [model.inputs.dropna(subset="nearest") for model in evidence.models]
    return table.assign(
        mean_distance=[rows["nearest"].mean() for rows in found],
        mean_lower=[
            rows["proved"].mean() if rows["status"].notna().any() else np.nan for rows in found
        ],
        median_distance=[rows["nearest"].median() for rows in found],
        n=[len(rows) for rows in found],
        model=evidence.study.models["model"],
        note=[_model_note(model) for model in evidence.models],
    )


def _model_note(model: Model) -> str:
    unfound = int(model.inputs["nearest"].isna().sum())
    notes = [model.why_unsolved]
    if unfound:
        notes.append(f"{counted(unfound, 'input')} without an adversarial example left out")
    return "; ".join(filter(None, notes))


def _add_findings(section: Section, models: pd.DataFrame) -> None:
    measured = models.dropna(subset="mean_distance").fillna({"mean_lower": 0.0})
    for dataset, rows in measured.groupby("dataset", sort=False):
        section.findings.append(
            " ".join([f"On {dataset}, {_ranking(rows)}.", *_training_gains(rows)])
        )
    for row in measured.to_dict("records"):
        text = _distance(row["mean_lower"], row["mean_distance"])
        if not pd.isna(row["accuracy"]):
            text += f" · {percent(row['accuracy'], 1)} accurate"
        # Datasets have units of their own, and so each has its own scale.
        scale = measured.loc[measured["dataset"] == row["dataset"], "mean_distance"].max() or 1.0
        section.bars.append(
            Bar(row["model"], row["mean_lower"] / scale, row["mean_distance"] / scale, text)
        )


def _ranking(models: pd.DataFrame) -> str:
    """By what is proved: a model that only defeats the attacks may be no more robust for it."""
    ranked = models.sort_values(["mean_lower", "mean_distance"], ascending=False)
    best, *others = ranked.to_dict("records")
    lie = (
        f"lie {_distance(best['mean_lower'], best['mean_distance'])} from another class on average"
    )
    if not others:
        return f"the inputs of {best['model']} {lie}"
    if best["mean_lower"] >= max(other["mean_distance"] for other in others):
        rank = "is the most robust"
    else:
        rank = (
            "has the most proved robustness"
            if best["mean_lower"]
            else "withstands the attacks best"
        )
    worst = min(others, key=lambda other: other["mean_distance"])
    against = _distance(worst["mean_lower"], worst["mean_distance"])
    return f"{best['model']} {rank}: its inputs {lie}, against {against} for {worst['model']}"


def _distance(lower: float, upper: float) -> str:
    if lower >= 0.995 * upper:
        return number(upper)
    return f"{number(lower)} to {number(upper)}" if lower else f"at most {number(upper)}"


def _training_gains(models: pd.DataFrame) -> list[str]:
    means = models.pivot_table("mean_distance", "architecture", "training", sort=False)
    if "standard" not in means:
        return []
    sentences = []
    for training, name in (("adversarial", "Adversarial"), ("relu", "ReLU-stability")):
        gains = (means[training] / means["standard"]).dropna() if training in means else pd.Series()
        if len(gains):
            ends = dict.fromkeys(f"{gain:.1f}" for gain in (gains.min(), gains.max()))
            sentences.append(f"{name} training multiplies the distance by {' to '.join(ends)}.")
    return sentences


def _labelled(model: Model) -> bool:
    return bool((model.inputs["label"] >= 0).any())


def _add_curves(section: Section, evidence: Evidence) -> None:
    verdicts = by_model(evidence.study.verdicts)
    begun = [model for model in evidence.models if len(model.inputs)]
    if not any(map(_labelled, begun)):
        section.omit("the source has no labels", "robust_accuracy")
    kinds = {
        "robust_accuracy": ("Robust accuracy", True),
        "robust_share": ("Share of robust inputs", False),
    }
    for name, (title, labelled) in kinds.items():
        caption = (
            f"The share of inputs whose prediction {'is right and ' if labelled else ''}holds "
            "within ε. The truth lies in the band, between what is proved and what has withstood "
            "every attack; where every distance closed, the two are one line."
        )
        tables: list[pd.DataFrame] = []
        for dataset, models in evidence.datasets.items():
            chosen = [model for model in models if model in begun and _labelled(model) == labelled]
            epsilon = _radii(chosen, verdicts)
            curves = {m: _curve(m, verdicts[m.name], epsilon) for m in chosen}
            tables += curves.values()
            section.figures += panel_figures(
                f"{name}-{dataset}",
                f"{title} on {dataset}",
                caption,
                model_panels(curves),
                _draw_band,
                x="Radius ε",
                y=title,
            )
        if tables:
            section.tables.append(Table(name, title, pd.concat(tables), in_report=False))


def _radii(models: list[Model], verdicts: dict[str, pd.DataFrame]) -> Floats:
    """Even steps up to where nearly every input has fallen, and the radii that were asked about."""
    asked = [radius for model in models for radius in verdicts[model.name]["epsilon"].unique()]
    ends = [model.inputs["nearest"].quantile(0.99) for model in models]
    end = max((radius for radius in (*asked, *ends) if radius > 0), default=1.0)
    return np.union1d(np.linspace(0, 1.05 * end, _CURVE_POINTS), asked)


def _curve(model: Model, verdicts: pd.DataFrame, epsilon: Floats) -> pd.DataFrame:
    rows = model.inputs

    def radii(verdict: str) -> "pd.Series[float]":
        chosen = verdicts[verdicts["verdict"] == verdict].groupby("index")["epsilon"]
        return (chosen.max() if verdict == "robust" else chosen.min()).reindex(rows.index)

    # A bracket's lower bound excludes its own radius; a verdict of robust includes it.
    safe = np.fmax(np.nextafter(rows["proved"], 0), radii("robust"))
    safe[rows["status"] == "unreachable"] = np.inf
    broken = np.fmin(rows["nearest"].fillna(np.inf), radii("flagged"))
    if _labelled(model):
        # An input that failed before it had a prediction is neither proved nor broken.
        right = rows["label"] == rows["prediction"]
        safe[~right] = -np.inf
        broken[~right & (rows[["label", "prediction"]] >= 0).all(axis="columns")] = -np.inf
    safe = np.minimum(safe, np.nextafter(broken, -np.inf))
    shares = {
        "proved": 1 - np.searchsorted(np.sort(safe), epsilon, "left") / len(rows),
        "attacked": 1 - np.searchsorted(np.sort(broken), epsilon, "right") / len(rows),
    }
    return pd.DataFrame(model.keys | {"epsilon": epsilon, "n": len(rows)} | shares)


def _draw_band(axes: Axes, curve: pd.DataFrame) -> None:
    epsilon, proved, attacked = (curve[name] for name in ("epsilon", "proved", "attacked"))
    axes.fill_between(
        epsilon, proved, attacked, color=style.colour(4), alpha=0.3, lw=0, label="undecided"
    )
    axes.plot(epsilon, attacked, color=style.colour(1), lw=1.1, label="withstood the attacks")
    axes.plot(epsilon, proved, color=style.colour(0), label="proved")
    axes.set(xlim=(0, epsilon.max()), ylim=(0, 1.02))
    style.percent_axis(axes)


def _add_verdicts(section: Section, evidence: Evidence) -> None:
    verdicts = by_model(evidence.study.verdicts.fillna({"mode": ""}))
    rows = []
    for model in evidence.models:
        for (epsilon, mode), group in verdicts[model.name].groupby(["epsilon", "mode"]):
            shares = {verdict: (group["verdict"] == verdict).mean() for verdict in _VERDICTS}
            rows.append(
                model.keys
                | {"epsilon": epsilon, "mode": mode, "n": len(group)}
                | shares
                | {
                    "n_waiting": max(model.planned - len(group), 0),
                    "mean_seconds": group["seconds"].mean(),
                }
            )
    if not rows:
        section.omit(
            "the source has no verdicts at fixed radii (epsilons, in the config)", "verdicts"
        )
        return
    caption = (
        "Robust: proved to have no adversarial example within ε. Flagged: one was found. "
        "Unknown: neither, within the time limit or by attacks alone."
    )
    section.tables.append(Table("verdicts", "Verdicts at fixed radii", pd.DataFrame(rows), caption))


def _add_labels(section: Section, evidence: Evidence) -> None:
    study = evidence.study
    inputs = study.inputs[study.inputs["label"] >= 0].merge(study.models, on="model")
    if inputs.empty:
        section.omit("the source has no labels", "labels")
        return
    inputs = inputs.drop_duplicates(["dataset", "index"]).astype({"label": "int64"})
    counts = inputs.groupby(["dataset", "label"]).size().reset_index(name="n")
    section.tables.append(Table("labels", "Inputs by true label", counts, folded=True))
