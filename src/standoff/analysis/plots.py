"""The figure that most sections need: a panel for each model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import matplotlib.figure
from matplotlib.axes import Axes

from standoff.analysis import style
from standoff.analysis.section import Figure

_Data = TypeVar("_Data")
# More would not fit on a page; the rest go in further figures.
_MOST_PANELS = 12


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
            axes.set_title(style.label(heading))
            draw(axes, data[heading])
        figure.supxlabel(x)
        figure.supylabel(y)
        style.legend(figure, panels)
        return figure

    headings = list(data)
    pages = [headings[start : start + _MOST_PANELS] for start in range(0, len(data), _MOST_PANELS)]
    return [Figure(name, title, caption, partial(grid, page)) for page in pages]


def model_rows(names: list[str]) -> tuple[matplotlib.figure.Figure, Axes]:
    """A chart with a line for each name, the first on top, at y = 0, 1, and so on."""
    height = 1.0 + 0.24 * len(names)
    figure = matplotlib.figure.Figure(figsize=(style.WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [style.label(name, 45) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    return figure, axes
