"""The figures that most sections need: a panel for each model, or a line for each."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import matplotlib.figure
from matplotlib.axes import Axes

from standoff.analysis import style
from standoff.analysis.evidence import Model, grouped
from standoff.analysis.section import Figure

_Data = TypeVar("_Data")
# More would not fit on a page; the rest go in further figures.
_MOST_PANELS = 12
_LEGEND_COLUMNS = 5


def model_panels(data: Mapping[Model, _Data]) -> dict[str, _Data]:
    """By name, in an order that gives the paper's grid a row for each training."""
    rows = grouped(data, lambda model: model.keys["training"])
    return {model.name: data[model] for row in rows.values() for model in row}


def panel_figures(
    name: str,
    title: str,
    caption: str,
    data: Mapping[str, _Data],
    draw: Callable[[Axes, _Data], None],
    *,
    x: str,
    y: str,
) -> list[Figure]:
    """`draw` fills one panel from each value of `data`, under its key as the heading."""

    def grid(headings: list[str]) -> matplotlib.figure.Figure:
        figure, panels = style.panels(len(headings), columns=2 if len(headings) == 4 else 3)
        for axes, heading in zip(panels, headings, strict=True):
            axes.set_title(style.label(heading, 26))
            draw(axes, data[heading])
        _arrange(figure, panels, x, y)
        return figure

    headings = list(data)
    pages = [headings[start : start + _MOST_PANELS] for start in range(0, len(data), _MOST_PANELS)]
    return [Figure(name, title, caption, partial(grid, page)) for page in pages]


def _arrange(figure: matplotlib.figure.Figure, panels: list[Axes], x: str, y: str) -> None:
    """Fixed margins, in inches: matplotlib takes longer to lay out a grid than to draw it."""
    figure.set_layout_engine(None)
    style.legend(figure, panels, columns=_LEGEND_COLUMNS, place="upper right")
    entries = [text.get_text() for legend in figure.legends for text in legend.texts]
    lines = math.ceil(len(entries) / _LEGEND_COLUMNS) * (1 + any("\n" in e for e in entries))
    heading = 0.28 + 0.16 * any("\n" in axes.get_title("left") for axes in panels)
    width, height = figure.get_size_inches()
    rows, columns = figure.axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    left, right, bottom, top = 0.8, 0.2, 0.55, heading + 0.08 + 0.2 * lines
    across, down = 0.55, 0.27 + heading
    figure.subplots_adjust(
        left=left / width,
        right=1 - right / width,
        bottom=bottom / height,
        top=1 - top / height,
        wspace=across * columns / (width - left - right - across * (columns - 1)),
        hspace=down * rows / (height - bottom - top - down * (rows - 1)),
    )
    figure.supxlabel(x, x=0.5 + (left - right) / 2 / width, y=0.06 / height)
    figure.supylabel(y, x=0.06 / width)


def model_rows(names: list[str]) -> tuple[matplotlib.figure.Figure, Axes]:
    """A chart with a line for each name, the first on top, at y = 0, 1, and so on."""
    height = 1.0 + 0.24 * len(names)
    figure = matplotlib.figure.Figure(figsize=(style.WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [style.label(name, 45) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    return figure, axes
