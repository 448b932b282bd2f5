"""Decoding a corpus and scoring the result."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harken import text
from harken.corpus.layouts import Corpus
from harken.corpus.tally import Tally
from harken.corpus.utterance import Utterance
from harken.evaluation.inputs import inputs_of, read_groups, transcripts_of
from harken.evaluation.translation import score_translations
from harken.recognizer import Recognizer
from harken.redaction import redacted
from harken.search import DecodeOptions
from harken.text.normalisation import Normalization
from harken.text.scoring import lenient

_SWITCH = "--max-skipped"


@dataclass(frozen=True)
class Evaluation:
    """`utterances`, `hypotheses` and the lists in `score` run in parallel.

    Attributes:
        elapsed: the seconds from opening the corpus to the last hypothesis.
        is_translation: then each utterance's `text` is its translation.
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

    def summary(self) -> dict[str, Any]:
        return dict(self._summary)

    @functools.cached_property
    def _summary(self) -> dict[str, Any]:
        references = [utterance.text for utterance in self.utterances]
        more = score_translations(references, self.hypotheses) if self.is_translation else {}
        return (
            self.score.summary()
            | lenient(references, self.hypotheses, self.score.normalize)
            | more
            | {
                "rtf": self.elapsed / self.audio_seconds,
                "hours": self.audio_seconds / 3600,
                "decode": self.options.model_dump(),
                "partial": list(self.partial),
                "problems": [problem._asdict() for problem in self.tally.problems],
            }
        )


def evaluate(
    recognizer: Recognizer,
    corpus: Corpus,
    *,
    normalize: Normalization = "none",
    max_skipped: float = 0,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> Evaluation:
    """Transcribe each utterance and compare it with the corpus's own text.

    A rate over a part of a test set would mislead, so one bad utterance is an error, unless
    `max_skipped` allows a share of them.
    `on_progress` is given the number of utterances read so far.
    """
    started, tally, seconds = time.perf_counter(), Tally(), 0.0
    utterances: list[Utterance] = []
    hypotheses: list[str] = []
    partial: list[str] = []
    for group in read_groups(recognizer, corpus, tally, allow_commands):
        if not max_skipped:
            tally.check(corpus, 0, _SWITCH)  # without waiting for the rest to be decoded
        features, speakers, timed = inputs_of(group)
        found = recognizer.transcribe_features(features, speakers, timed=timed)
        for example, transcript in zip(group, transcripts_of(group, found), strict=True):
            utterances.append(example.utterance)
            hypotheses.append(transcript.text)
            partial += [] if transcript.is_complete else [example.utterance.id]
            seconds += example.seconds
        if on_progress:
            on_progress(tally.read)
    elapsed = time.perf_counter() - started
    tally.check(corpus, max_skipped, _SWITCH)
    score = text.score((utterance.text for utterance in utterances), hypotheses, normalize)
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
    )
