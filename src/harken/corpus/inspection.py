"""What a corpus holds, and everything that is wrong with it."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harken import files
from harken.audio.samples import to_mono
from harken.corpus.clips import ClipLoader, by_recording
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.survey import Measures, Survey, measure
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import ShardError
from harken.redaction import redacted
from harken.shards import index, storage

_UNIT_UTTERANCES, _SHOWN = 250, 20


def inspect(
    corpus: Corpus,
    *,
    html: str | Path | None = None,
    overwrite: bool = True,
    columns: Mapping[str, str] | None = None,
    jobs: int | None = None,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> dict[str, Any]:
    """Decode every recording. The figures are those of the usable utterances.

    Args:
        html: a file for a page with the same, and with charts and samples.
        overwrite: whether that may replace a page that an earlier call wrote.
        columns: of a table, as for `read`.
        on_progress: is given the number of utterances read so far.
    """
    with files.Outputs("inspect", [corpus], overwrite) as outputs:
        if html:
            outputs.file(Path(html))
        items = scan(corpus, allow_commands, lenient=True, columns=columns)
        survey, read = _survey(items, jobs, on_progress)
        if index.is_prepared(corpus):
            shard_files = [shard.file for shard in index.read_index(corpus)]
            survey.problems += filter(None, map_in_order(_verify, shard_files, jobs))
        facts = survey.facts(read)
        if html:
            _write_page(Path(html), redacted(corpus), survey, facts)
    return facts


def _survey(
    items: Iterable[Utterance | Problem],
    jobs: int | None,
    on_progress: Callable[[int], object] | None,
) -> tuple[Survey, int]:
    """With the number of utterances read."""
    survey, read = Survey(), 0
    waiting = deque[list[Utterance | Problem]]()

    def sent(unit: list[Utterance | Problem]) -> list[Utterance | Problem]:
        waiting.append(unit)
        return unit

    for results in map_in_order(_measure, map(sent, in_groups(items, _UNIT_UTTERANCES)), jobs):
        for item, result in zip(waiting.popleft(), results, strict=True):
            if isinstance(result, Problem):
                survey.problems.append(result)
            elif isinstance(item, Utterance):
                survey.add(item, result)
        read += len(results)
        if on_progress:
            on_progress(read)
    return survey, read


def _measure(items: list[Utterance | Problem]) -> list[Measures | Problem]:
    loader, found = ClipLoader(), dict[int, Measures | Problem]()
    for item in by_recording(items):
        clip = item if isinstance(item, Problem) else loader.load(item)
        found[id(item)] = clip if isinstance(clip, Problem) else measure(clip)
    return [found[id(item)] for item in items]


def _write_page(path: Path, corpus: str, survey: Survey, facts: dict[str, Any]) -> None:
    from harken.pages import charts, media, write_page  # loads the features' kernels

    def grouped(found: list[Problem]) -> list[tuple[str, int, list[Problem]]]:
        return [
            (reason, count, [each for each in found if each.reason == reason][:_SHOWN])
            for reason, count in Counter(each.reason for each in found).most_common()
        ]

    loader, samples = ClipLoader(), []
    for utterance, why in survey.samples().items():
        if not isinstance(clip := loader.load(utterance), Problem) and not clip.feature_size:
            heard = to_mono(clip.samples), clip.rate
            samples.append(
                (why, utterance, clip.duration, media.sound(*heard), media.spectrogram(*heard))
            )
    plotted = {
        "seconds": ("Duration", survey.durations),
        "characters a second": ("Speaking rate", survey.paces),
    }
    write_page(
        path,
        "corpus.html",
        corpus=corpus,
        facts=facts,
        charts={
            label: charts.histogram(title, np.array(own))
            for label, (title, own) in plotted.items()
            if own
        },
        problems=grouped(survey.problems),
        warnings=grouped(survey.warnings),
        samples=samples,
        most_seconds=media.MOST_SECONDS,
    )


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
    return Problem(redacted(file.url).rpartition("/")[2], "damaged shard", detail)
