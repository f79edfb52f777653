"""The report: one page that needs no other file."""

import base64
import dataclasses
import io
from collections.abc import Mapping
from functools import partial

import jinja2
import pandas as pd
from PIL import Image

from standoff.analysis.columns import Column, counted, display
from standoff.analysis.evidence import KEYS, Evidence, grouped
from standoff.analysis.pictures import as_png
from standoff.analysis.section import Section, Table

_FIGURE_SCALE = 0.72  # CSS pixels for each of a figure's


def render(evidence: Evidence, sections: list[Section], pngs: Mapping[str, bytes]) -> str:
    """`pngs` holds each figure's picture, by the figure's name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("standoff.analysis", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "columns": partial(_columns, evidence.study.models),
        "notes": _notes,
        "png": as_png,
        "data_url": _data_url,
        "width": _width,
    }
    omitted = grouped((each for s in sections for each in s.omitted), lambda each: each.reason)
    return environment.get_template("report.html").render(
        study=evidence.study,
        scope=_scope(evidence),
        sections=[
            s for s in sections if s.figures or s.pictures or any(len(t.frame) for t in s.tables)
        ],
        alerts=[alert for section in sections for alert in section.alerts],
        omitted=omitted,
        pngs=pngs,
    )


def _columns(models: pd.DataFrame, table: Table) -> list[Column]:
    """A model's name stands for its three keys, which alone would fill a phone's screen."""
    frame = table.frame.drop(columns="note", errors="ignore")
    if set(KEYS) <= set(frame.columns):
        names = models[["model", *KEYS]].drop_duplicates(KEYS)
        named = names.merge(frame.drop(columns="model", errors="ignore"), "right", on=KEYS)
        frame = named.drop(columns=KEYS)
    return list(display(dataclasses.replace(table, frame=frame)))


def _notes(table: Table) -> list[str]:
    """Each row's note. The page sets them under the table, where they cannot scroll away."""
    return table.frame.reindex(columns=["note"])["note"].astype(object).fillna("").tolist()


def _width(png: bytes) -> int:
    return round(Image.open(io.BytesIO(png)).width * _FIGURE_SCALE)


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _scope(evidence: Evidence) -> list[str]:
    counts = {
        "model": len(evidence.models),
        "dataset": len(evidence.datasets),
        "attack pool": len({each.pool for each in evidence.comparisons}),
        "distance": sum(len(model.inputs) for model in evidence.models),
    }
    scope = [counted(count, noun) for noun, count in counts.items() if count]
    return [*scope, "open rows count by their upper bound"] if evidence.include_open else scope
