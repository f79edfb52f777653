"""One look for every figure."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers, and three more.
COLOURS = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#5d3a9b", "#8c6d31", "#7f7f7f"),
]
INK = "#1d2733"
GREY = "#8a94a0"
WIDTH = 9.0  # inches

_RC: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "figure.labelsize": 9.5,
    "font.size": 9,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.color": INK,
    "text.parse_math": False,  # a name with dollar signs is still a name
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "xtick.labelsize": 8,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
    "ytick.labelsize": 8,
}


def styled() -> AbstractContextManager[None]:
    """Draw and save figures inside this, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", _RC])


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def panels(
    count: int,
    columns: int = 3,
    sharex: bool = False,
    sharey: bool = False,
    height: float | None = None,
) -> tuple[Figure, list[Axes]]:
    """A grid of `count` panels, each `height` inches high."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    height = height or (2.2 if columns > 2 else 3.0)
    width = WIDTH if count > 1 else 0.7 * WIDTH
    figure = Figure(figsize=(width, height * rows + 0.6), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False).ravel()
    for spare in grid[count:]:
        spare.remove()
    for axes in grid[:count]:
        axes.locator_params(nbins=5)
    return figure, list(grid[:count])


def label(name: str, width: int = 30) -> str:
    """A user's name, wrapped, and kept from matplotlib's rule that hides `_labels`."""
    wrapped = textwrap.fill(name, width, max_lines=2, placeholder="…")
    return f" {wrapped}" if wrapped.startswith("_") else wrapped


def legend(
    figure: Figure, axes: Sequence[Axes], columns: int = 5, place: Any = "outside upper right"
) -> None:
    """One legend above all panels, with each label once."""
    entries = {
        text: handle
        for panel in axes
        for handle, text in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries.keys(), loc=place, ncols=columns)


def percent_axis(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def settle(figure: Figure) -> None:
    """Lay the figure out once, so that saving it in each format need not."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            # The default labels of a logarithmic axis are mathematics, which is switched off.
            if isinstance(axis.get_major_formatter(), ticker.LogFormatter):
                axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
                low, high = sorted(axis.get_view_interval())
                narrow = high < 50 * low
                axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,)))
                axis.set_minor_locator(ticker.NullLocator())
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
