"""The coordinates of charts, which the pages draw as SVG."""

import math
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 420, 200
_MAX_POINTS, _BARS = 300, 40


class Chart(NamedTuple):
    """Lines and ticks, positioned in a box of `WIDTH` by `HEIGHT` with y downwards."""

    title: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _ticks(highest: float) -> list[float]:
    """Return about five round numbers from 0, the last of them at least `highest`."""
    highest = highest if highest > 0 else 1
    unit = 10 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if 5 * unit * factor >= highest)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def line_chart(title: str, series: dict[str, list[tuple[float, float]]]) -> Chart:
    points = [point for line in series.values() for point in line]
    max_x = max(x for x, _ in points)
    # The first steps' losses are huge and would flatten the rest, so they run off the top.
    return _chart(title, series, max_x, max(y for x, y in points if x >= 0.03 * max_x))


def histogram(title: str, values: np.ndarray) -> Chart:
    """Make a chart whose line `bars` has each bar's top left corner. The last takes outliers."""
    max_x = _ticks(float(np.percentile(values, 99.5)))[-1]
    counts, edges = np.histogram(values.clip(max=max_x), _BARS, (0, max_x))
    bars = list(zip(edges.tolist(), counts.tolist(), strict=False))
    return _chart(title, {"bars": bars}, max_x, max(5, counts.max()))


def _chart(
    title: str, series: dict[str, list[tuple[float, float]]], max_x: float, max_y: float
) -> Chart:
    x_ticks, y_ticks = _ticks(max_x), _ticks(max_y)

    def position(x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * x / x_ticks[-1], 1), round(HEIGHT * max(0, 1 - y / y_ticks[-1]), 1)

    return Chart(
        title,
        {
            label: [position(*point) for point in line[:: -math.ceil(len(line) / _MAX_POINTS)]]
            for label, line in series.items()
        },
        [(position(x, 0)[0], f"{x:g}") for x in x_ticks],
        [(position(0, y)[1], f"{y:g}") for y in y_ticks],
    )
