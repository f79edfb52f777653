"""How columns are headed and printed for readers. CSV files keep the raw names and values."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from standoff.analysis.section import Table

_HEADINGS = {
    "asked_mb": "Asked, MB",
    "asked_seconds": "Asked, s",
    "excess_high": "Excess, at most",
    "excess_low": "Excess, at least",
    "epsilon": "ε",
    "factor_closed": "Factor, closed rows",
    "gpu_hours": "GPU-hours",
    "core_hours": "Core-hours",
    "mean_lower": "Mean proved",
    "mean_attack_distance": "Mean h",
    "n": "n",
    "p": "p",
    "attacked_p": "p, attacks alone",
    "attacked_lead": "Lead, attacks alone",
    "r2": "R²",
    "success_rate": "Success",
    "used_mb": "Used, MB",
    "used_seconds": "Used, s",
    "within_8bit": "Within 1/255",
}
_PERCENT = {
    *("accuracy", "closed", "coverage", "excess", "excess_high", "excess_low", "flagged"),
    *("quantile", "robust", "share", "success_rate", "unknown", "within_8bit"),
}
_KINDS = dict.fromkeys(_PERCENT, "percent") | {
    "r2": "r2",
    "attacks": "names",
    "epsilon": "radius",
    "asked_mb": "integer",
    "used_mb": "integer",
}


class Cell(NamedTuple):
    text: str  # empty for a missing value
    value: float | None  # what a number sorts by


class Column(NamedTuple):
    heading: str
    numeric: bool
    cells: list[Cell]


def percent(share: float, digits: int = 2) -> str:
    """With up to three more digits where a share that falls short would read as 100%."""
    telling = (more for more in range(digits, digits + 4) if round(100 * share, more) < 100)
    return f"{100 * share:z.{next(telling, digits)}f}%"


def number(value: float) -> str:
    """Three significant digits, or the whole number if that has more."""
    if abs(value) >= 1e9 or 0 < abs(value) < 1e-4:
        return f"{value:.2e}"
    if abs(value) >= 99.95 or value == 0:
        return f"{value:z,.0f}"
    return f"{value:#.3g}"


def radius(value: float) -> str:
    """As people write it: 8/255 where that is shorter than its decimals."""
    decimal, levels = f"{value:.6g}", round(255 * value)
    is_fraction = float(decimal) != value and math.isclose(levels, 255 * value, rel_tol=1e-9)
    return f"{levels}/255" if is_fraction else decimal


def share_range(low: float, high: float) -> str:
    """In percent, without the sign; one number if both ends print alike."""
    return "–".join(dict.fromkeys(f"{100 * end:z.1f}" for end in (low, high)))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def display(table: Table) -> Iterator[Column]:
    """The columns that hold anything, with `X_std` folded into `X`."""
    frame = table.frame
    for name in frame.columns:
        values = frame[name]
        folded = name.endswith("_std") and name.removesuffix("_std") in frame
        if folded or name in table.hidden or (values.isna() | (values.astype(object) == "")).all():
            continue
        kind = table.formats.get(name) or _KINDS.get(name) or _kind(values)
        spreads = frame.get(f"{name}_std", np.full(len(frame), math.nan))
        values = values.replace(dict(table.wording)) if kind == "text" else values
        cells = [_cell(value, spread, kind) for value, spread in zip(values, spreads, strict=True)]
        words = name.removeprefix("n_").replace("_", " ")
        usual = _HEADINGS.get(name) or (words.capitalize() if words.isascii() else words)
        heading = table.headings.get(name, usual)
        yield Column(heading, kind not in ("text", "names"), cells)


def _kind(values: "pd.Series[Any]") -> str:
    if pd.api.types.is_integer_dtype(values):
        return "integer"
    return "number" if pd.api.types.is_float_dtype(values) else "text"


def _cell(value: Any, spread: float, kind: str) -> Cell:
    if pd.isna(value):
        return Cell("", None)
    if kind in ("text", "names"):
        return Cell(str(value).replace("+", " + ") if kind == "names" else str(value), None)
    text = _format(value, kind)
    if not pd.isna(spread):
        text = f"{text.removesuffix('%')} ± {_format(spread, kind)}"
    return Cell(text, float(value))


def _format(value: float, kind: str) -> str:
    if kind == "percent":
        return percent(value)
    if kind == "radius":
        return radius(value)
    if kind == "r2":
        return f"{value:.3f}"
    return f"{value:,.0f}" if kind == "integer" else number(value)
