"""Inputs beside their nearest adversarial examples."""

import numpy as np

from standoff.analysis.columns import number
from standoff.analysis.evidence import Evidence, Model
from standoff.analysis.section import Card, Picture, Section, Strip
from standoff.analysis.study import Examples

_CARDS_A_MODEL = 4


def build(evidence: Evidence) -> Section:
    section = Section(
        "gallery",
        "What do the nearest adversarial examples look like?",
        "Each input stands beside the nearest known input of another class. The change is "
        "magnified: orange where a value rose, blue where it fell. Inputs that are not images "
        "are drawn as a bar for each feature.",
    )
    for model in evidence.models:
        if examples := evidence.study.examples.get(model.name):
            found = [
                row for row, witness in enumerate(examples.witness) if np.isfinite(witness).all()
            ]
            if cards := [_card(model, examples, row) for row in found[:_CARDS_A_MODEL]]:
                section.pictures.append(Strip(model.name, cards))
    if not section.pictures:
        section.omit("the source has no adversarial examples", "gallery")
    return section


def _card(model: Model, examples: Examples, row: int) -> Card:
    index, x, witness = int(examples.index[row]), examples.x[row], examples.witness[row]
    change = witness.astype(np.float64) - x
    distance = float(np.abs(change).max())
    known = model.inputs.reindex([index]).iloc[0]
    before = "input" if np.isnan(known["prediction"]) else f"class {known['prediction']:.0f}"
    classes = examples.witness_class
    after = "adversarial" if classes is None or classes[row] < 0 else f"class {classes[row]}"
    bound = "exactly" if known["status"] == "closed" else "at most"
    label = f", label {known['label']:.0f}" if known["label"] >= 0 else ""
    return Card(
        f"Input {index}{label}: {bound} {number(distance)}",
        [
            Picture(before, x, examples.low, examples.high),
            Picture(after, witness, examples.low, examples.high),
            Picture("change", change, -distance, distance, signed=True),
        ],
    )
