"""Decoding a corpus and scoring the result."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harken import files, text
from harken.corpus.clips import ClipLoader
from harken.corpus.layouts import Corpus
from harken.corpus.readers.tar_shards import find_shards
from harken.corpus.tally import SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.evaluation.inputs import Item, in_decoding_order, items_of, transcribe_items
from harken.evaluation.translation import score_translations
from harken.recognizer import Recognizer, Transcript
from harken.redaction import redacted
from harken.search import DecodeOptions
from harken.shards import index, storage, urls
from harken.text.normalisation import Normalization
from harken.text.replacements import Replacements
from harken.text.scoring import lenient_summary

_FLAG = "--max-skipped"


@dataclass(frozen=True)
class Evaluation:
    """The result of testing a recogniser on a corpus, as `evaluate` returns it.

    Attributes:
        score: the error rates. Its lists are in the order of `utterances` and `hypotheses`.
        tally: the count of the utterances that were used, and why the others were skipped.
        elapsed: the seconds from opening the corpus to the last hypothesis.
        is_translation: whether each utterance's `text` is its translation.
        partial: the ids for which no path reached the graph's end.
    """

    corpus: str
    options: DecodeOptions
    utterances: list[Utterance]
    hypotheses: list[str]
    score: text.Score
    tally: Tally
    audio_seconds: float
    elapsed: float
    is_translation: bool = False
    partial: Sequence[str] = ()
    precision: str | None = None

    def summary(self) -> dict[str, Any]:
        return dict(self._summary)

    @functools.cached_property
    def _summary(self) -> dict[str, Any]:
        references = [utterance.text for utterance in self.utterances]
        summary = self.score.summary() | lenient_summary(
            references, self.hypotheses, self.score.normalize
        )
        if self.is_translation:
            summary |= score_translations(references, self.hypotheses)
        return summary | {
            "rtf": self.elapsed / self.audio_seconds,
            "hours": self.audio_seconds / 3600,
            "decode": self.options.model_dump(),
            "partial": list(self.partial),
            "problems": [problem._asdict() for problem in self.tally.problems],
        }


def evaluate(
    recognizer: Recognizer,
    corpus: Corpus,
    *,
    normalize: Normalization = "auto",
    replace: str | Path | None = None,
    max_skipped: float = 0,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> Evaluation:
    """Transcribe each utterance of a corpus, and score the hypotheses against its text.

    Args:
        replace: a file of phrases, each with what it counts as in scoring.
        max_skipped: the share of utterances that may be unusable. By default one is an error,
            because a rate over part of a test set would mislead.
        on_progress: called with the number of utterances read so far.
    """
    if replace:
        Replacements(replace)  # a bad file fails here, before any decoding
    started, tally = time.perf_counter(), Tally()
    items: Iterable[Item] = items_of(recognizer, corpus, allow_commands)
    if index.is_prepared(corpus):
        tally.problems += _skipped_in_packing(os.fspath(corpus))
    elif not (max_skipped or find_shards(corpus, allow_commands)):
        items = list(items)
        _problems_without_reading(items).check(corpus, 0, _FLAG)  # before hours of decoding
    results: dict[int, tuple[Utterance, Transcript]] = {}
    seconds, ordered = 0.0, in_decoding_order(items, recognizer.spec.description.adapts)
    for position, result in transcribe_items(recognizer, ordered):
        if isinstance(result, Problem):
            tally.problems.append(result)
        else:
            results[position] = result.key, result.transcripts[0]
            tally.used += 1
            seconds += result.seconds
        if tally.used and not max_skipped:
            tally.check(corpus, 0, _FLAG)
        if on_progress:
            on_progress(tally.read)
    in_order = [results[position] for position in sorted(results)]
    utterances = [utterance for utterance, _ in in_order]
    hypotheses = [transcript.text for _, transcript in in_order]
    partial = [each.id for each, transcript in in_order if not transcript.is_complete]
    elapsed = time.perf_counter() - started
    tally.check(corpus, max_skipped, _FLAG)
    score = text.score((utterance.text for utterance in utterances), hypotheses, normalize, replace)
    return Evaluation(
        redacted(corpus),
        recognizer.options,
        utterances,
        hypotheses,
        score,
        tally,
        seconds,
        elapsed,
        recognizer.spec.description.targets[0] == "translation",
        partial,
        recognizer.backend.precision,
    )


def _skipped_in_packing(folder: str) -> list[Problem]:
    """Return what `prepare` skipped, since those utterances belong to the test set too."""
    url = urls.join(folder, SKIPPED_FILE)
    problems = Tally.load(url, 0).problems if storage.exists(url) else []
    return [each._replace(detail=f"`prepare` left it out: {each.detail}") for each in problems]


def _problems_without_reading(items: Sequence[Item]) -> Tally:
    """Count the problems that show without opening any recording."""
    missing = (
        each
        for each in items
        if isinstance(each, Problem)
        or (isinstance(each.source, Path) and not files.is_file(each.source))
    )
    problems = [each for each in ClipLoader().load_all(missing) if isinstance(each, Problem)]
    return Tally(len(items) - len(problems), problems)
