"""Reporting what a corpus holds, and everything that is wrong with it."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import chunked, side_effect

from harken import files
from harken.audio.samples import to_mono
from harken.corpus.clips import ClipLoader, by_recording
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import map_in_order
from harken.corpus.stats import CorpusStats, Measures, measure
from harken.corpus.tally import Problem, by_reason
from harken.corpus.utterance import Utterance
from harken.errors import ShardError
from harken.redaction import redacted
from harken.shards import index, storage

_UNIT_UTTERANCES, _MAX_SHOWN = 250, 20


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
    """Decode every recording of `corpus`, and return its statistics, problems and warnings.

    The result is what `harken inspect --json` prints. Its figures count only the usable
    utterances. The arguments not listed here are those of `prepare`.

    Args:
        html: a file in which to write the same as a page, with charts and audio samples.
        overwrite: whether `html` may replace a page that an earlier call wrote.
    """
    with files.Outputs("inspect", [corpus], overwrite) as outputs:
        if html:
            outputs.file(Path(html))
        items = scan(corpus, allow_commands, lenient=True, columns=columns)
        stats = _collect_stats(items, jobs, on_progress)
        if index.is_prepared(corpus):
            shard_files = [shard.file for shard in index.read_index(corpus)]
            stats.problems += filter(None, map_in_order(_verify, shard_files, jobs))
        summary = stats.summary()
        if html:
            _write_page(Path(html), redacted(corpus), stats, summary)
    return summary


def _collect_stats(
    items: Iterable[Utterance | Problem],
    jobs: int | None,
    on_progress: Callable[[int], object] | None,
) -> CorpusStats:
    stats = CorpusStats()
    pending = deque[list[Utterance | Problem]]()  # the units whose results have not come yet
    units = side_effect(pending.append, chunked(items, _UNIT_UTTERANCES))
    for results in map_in_order(_measure, units, jobs):
        for item, result in zip(pending.popleft(), results, strict=True):
            if isinstance(result, Problem):
                stats.problems.append(result)
            elif isinstance(item, Utterance):
                stats.add(item, result)
        stats.read += len(results)
        if on_progress:
            on_progress(stats.read)
    return stats


def _measure(items: list[Utterance | Problem]) -> list[Measures | Problem]:
    loader, by_id = ClipLoader(), dict[int, Measures | Problem]()
    for item in by_recording(items):
        clip = item if isinstance(item, Problem) else loader.load(item)
        by_id[id(item)] = clip if isinstance(clip, Problem) else measure(clip)
    return [by_id[id(item)] for item in items]


def _write_page(path: Path, corpus: str, stats: CorpusStats, summary: dict[str, Any]) -> None:
    from harken.pages import charts, media, write_page  # loads the features' kernels

    def grouped(problems: list[Problem]) -> list[tuple[str, int, list[Problem]]]:
        groups = by_reason(problems).items()
        return [(reason, len(group), group[:_MAX_SHOWN]) for reason, group in groups]

    loader, samples = ClipLoader(), []
    for utterance, label in stats.examples().items():
        if not isinstance(clip := loader.load(utterance), Problem) and not clip.feature_size:
            mono = to_mono(clip.samples)
            sound, picture = media.audio_url(mono, clip.rate), media.spectrogram(mono, clip.rate)
            samples.append((label, utterance, clip.duration, sound, picture))
    histograms = {}
    if stats.durations:
        rates = np.array(stats.speaking_rates)
        histograms["seconds"] = charts.histogram("Duration", np.array(stats.durations))
        histograms["characters a second"] = charts.histogram("Speaking rate", rates)
    write_page(
        path,
        "corpus.html",
        corpus=corpus,
        facts=summary,
        charts=histograms,
        problems=grouped(stats.problems),
        warnings=grouped(stats.warnings),
        samples=samples,
        max_seconds=media.MAX_SECONDS,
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
