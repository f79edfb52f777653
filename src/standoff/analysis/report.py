"""The report: one page that needs no other file."""

import base64
from collections.abc import Mapping

import jinja2

from standoff.analysis.columns import counted, display
from standoff.analysis.evidence import Evidence, grouped
from standoff.analysis.pictures import as_png
from standoff.analysis.section import Section


def render(evidence: Evidence, sections: list[Section], pngs: Mapping[str, bytes]) -> str:
    """`pngs` holds each figure's picture, by the figure's name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("standoff.analysis", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"columns": display, "png": as_png, "data_url": _data_url}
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
