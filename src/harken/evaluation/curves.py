"""A run's `metrics.jsonl` as line charts."""

import contextlib
import json
from pathlib import Path

from harken import files
from harken.pages.charts import Chart, line_chart

_CHARTS = {
    "Loss for each utterance": {"loss": "training", "dev_loss": "dev"},
    "Dev WER, per cent": {"dev_wer": "dev"},
}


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
            charts.append(line_chart(title, series))
    return charts
