"""What a corpus holds, and everything that is wrong with it."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from harken.corpus.clips import ClipLoader
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.shards import index

_UNIT_UTTERANCES = 250
_PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}


def inspect(
    corpus: Corpus,
    *,
    jobs: int | None = None,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> dict[str, Any]:
    """Decode every recording. The figures are those of the usable utterances.

    `on_progress` is given the number of utterances read so far.
    """
    problems, durations = [], []
    speakers: Counter[str | None] = Counter()
    rates: Counter[int] = Counter()
    words: Counter[str] = Counter()
    units = in_groups(scan(corpus, allow_commands), _UNIT_UTTERANCES)
    for results in map_in_order(_measure, units, jobs):
        for result in results:
            if isinstance(result, Problem):
                problems.append(result)
                continue
            utterance, duration, rate = result
            durations.append(duration)
            speakers[utterance.speaker] += 1
            rates[rate] += 1
            words.update(utterance.text.split())
        if on_progress:
            on_progress(len(durations) + len(problems))
    read = len(durations) + len(problems)
    if index.is_prepared(Path(corpus)):
        problems += _damaged_shards(Path(corpus))
    seconds = np.percentile(durations or [0], list(_PERCENTILES.values())).tolist()
    return {
        "read": read,
        "utterances": len(durations),
        "hours": sum(durations) / 3600,
        "speakers": len(speakers.keys() - {None}),
        "durations": dict(zip(_PERCENTILES, seconds, strict=True)),
        "sample_rates": dict(rates.most_common()),
        "words": words.total(),
        "distinct_words": len(words),
        "characters": "".join(sorted(set("".join(words)))),
        "problems": [problem._asdict() for problem in problems],
    }


def _measure(items: list[Utterance | Problem]) -> list[tuple[Utterance, float, int] | Problem]:
    return [
        item if isinstance(item, Problem) else (item[0], item[1].duration, item[1].rate)
        for item in ClipLoader().load_all(items)
    ]


def _damaged_shards(folder: Path) -> list[Problem]:
    detail = "its checksum is not the one in the index. Copy or prepare it again."
    damaged = (shard for shard in index.read_index(folder) if not shard.is_intact())
    return [Problem(shard.path.name, "damaged shard", detail) for shard in damaged]
