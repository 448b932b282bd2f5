"""What a corpus holds, and everything that is wrong with it."""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from harken.corpus.clips import ClipLoader
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import ShardError
from harken.shards import index, storage, urls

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
    units = in_groups(scan(corpus, allow_commands, lenient=True), _UNIT_UTTERANCES)
    for results in map_in_order(_measure, units, jobs):
        for result in results:
            if isinstance(result, Problem):
                problems.append(result)
                continue
            text, speaker, duration, rate = result
            durations.append(duration)
            speakers[speaker] += 1
            rates[rate] += 1
            words.update(text.split())
        if on_progress:
            on_progress(len(durations) + len(problems))
    read = len(durations) + len(problems)
    if index.is_prepared(corpus):
        shard_files = [shard.file for shard in index.read_index(corpus)]
        problems += filter(None, map_in_order(_verify, shard_files, jobs))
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


def _measure(
    items: list[Utterance | Problem],
) -> list[tuple[str, str | None, float, int] | Problem]:
    return [
        item
        if isinstance(item, Problem)
        else (item[0].text, item[0].speaker, item[1].duration, item[1].rate)
        for item in ClipLoader().load_all(items)
    ]


def _verify(file: index.ShardFile) -> Problem | None:
    """Compare the shard itself, not a cached copy, with its checksum."""
    try:
        with contextlib.closing(storage.open_shard(file.url, hashed=True)) as source:
            while source.read(2**20):
                pass
        if source.sha256() == file.sha256:
            return None
        detail = "its checksum is not the one in the index. Copy or prepare it again."
    except ShardError as error:
        detail = str(error)
    return Problem(urls.shown(file.url).rpartition("/")[2], "damaged shard", detail)
