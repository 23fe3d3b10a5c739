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


def scatter_plots(x_title: str, plots: Mapping[str, Sequence[Dot]]) -> bytes:
    """`plots` gives each one's title and dots. Axes begin at 0."""
    series = list(dict.fromkeys(dot.series for dots in plots.values() for dot in dots))
    panels = [
        (title, dots, _ticks(max(dot.x for dot in dots)), _ticks(max(dot.y for dot in dots)))
        for title, dots in plots.items()
    ]
    return render("scatter.svg", x_title=x_title, panels=panels, series=series)


def _ticks(largest: float) -> list[float]:
    """A few round numbers, from 0 to just past `largest`."""
    largest = largest or 1
    power = 10.0 ** math.floor(math.log10(largest / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= largest)
    return [index * step for index in range(int(largest / step) + 2)]
