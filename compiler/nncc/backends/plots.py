"""Scatter plots side by side, as one SVG file."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .templating import render


class Dot(NamedTuple):
    x: float
    y: float
    series: str
    label: str


def scatter_plots(x_title: str, plots: Mapping[str, Sequence[Dot]], from_zero: bool = True) -> bytes:
    """`plots` gives each one's title and dots. The horizontal axis begins at 0, and with `from_zero` the other too."""
    series = list(dict.fromkeys(dot.series for dots in plots.values() for dot in dots))
    panels = [
        (title, dots, _ticks([0, *(dot.x for dot in dots)]), _ticks([*[0] * from_zero, *(dot.y for dot in dots)]))
        for title, dots in plots.items()
    ]
    return render("scatter.svg", x_title=x_title, panels=panels, series=series)


def _ticks(values: Sequence[float]) -> list[float]:
    """A few round numbers, from the least value to just past the greatest."""
    span = max(values) - min(values) or 1
    power = 10.0 ** math.floor(math.log10(span / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= span)
    return [index * step for index in range(int(min(values) / step), int(max(values) / step) + 2)]
