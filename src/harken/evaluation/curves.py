"""A run's `metrics.jsonl` as the coordinates of line charts."""

import contextlib
import json
import math
from pathlib import Path
from typing import NamedTuple

from harken import files

WIDTH, HEIGHT = 420, 200
_MOST_POINTS = 300
_CHARTS = {
    "Loss for each utterance": {"loss": "training", "dev_loss": "dev"},
    "Dev WER, per cent": {"dev_wer": "dev"},
}


class Chart(NamedTuple):
    """Positions are in a box of `WIDTH` by `HEIGHT`, with y downwards."""

    title: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def training_charts(metrics: Path) -> list[Chart]:
    records = []
    for _, line in files.read_lines(metrics) if metrics.is_file() else ():
        # A run that is going on, or was killed, may end in half a line.
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    charts = []
    for title, names in _CHARTS.items():
        series = {
            label: points
            for key, label in names.items()
            if (points := [(record["epoch"], record[key]) for record in records if key in record])
        }
        if series:
            charts.append(_chart(title, series))
    return charts


def _ticks(highest: float) -> list[float]:
    """About five round numbers from 0, the last of them at least `highest`."""
    highest = highest if highest > 0 else 1
    unit = 10 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if 5 * unit * factor >= highest)
    return [step * index for index in range(math.ceil(highest / step) + 1)]


def _chart(title: str, series: dict[str, list[tuple[float, float]]]) -> Chart:
    points = [point for line in series.values() for point in line]
    last = max(x for x, _ in points)
    # The first steps' losses are huge and would flatten the rest, so they run off the top.
    x_ticks, y_ticks = _ticks(last), _ticks(max(y for x, y in points if x >= 0.03 * last))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * x / x_ticks[-1], 1), round(HEIGHT * max(0, 1 - y / y_ticks[-1]), 1)

    return Chart(
        title,
        {
            label: [place(*point) for point in line[:: -math.ceil(len(line) / _MOST_POINTS)]]
            for label, line in series.items()
        },
        [(place(x, 0)[0], f"{x:g}") for x in x_ticks],
        [(place(0, y)[1], f"{y:g}") for y in y_ticks],
    )
