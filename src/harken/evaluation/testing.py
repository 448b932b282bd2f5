"""Decoding a corpus and scoring the result."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harken import text
from harken.audio.samples import to_mono
from harken.corpus.clips import Clip, ClipLoader
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups
from harken.corpus.tally import MAX_SKIPPED, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError
from harken.evaluation.translation import score_translations
from harken.features.cmvn import check_stored, normalise_stored
from harken.features.options import StoredOptions
from harken.recognizer import Recognizer
from harken.search import DecodeOptions

# Utterances whose features are held at once, to be sorted into batches.
_GROUP = 256


@dataclass(frozen=True)
class Evaluation:
    """`utterances`, `hypotheses` and the lists in `score` run in parallel.

    Attributes:
        elapsed: the seconds from opening the corpus to the last hypothesis.
        is_translation: then each utterance's `text` is its translation.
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

    def summary(self) -> dict[str, Any]:
        references = [utterance.text for utterance in self.utterances]
        more = score_translations(references, self.hypotheses) if self.is_translation else {}
        return (
            self.score.summary()
            | more
            | {
                "rtf": self.elapsed / self.audio_seconds,
                "hours": self.audio_seconds / 3600,
                "decode": self.options.model_dump(),
                "problems": [problem._asdict() for problem in self.tally.problems],
            }
        )


def evaluate(
    recognizer: Recognizer,
    corpus: Corpus,
    *,
    max_skipped: float = MAX_SKIPPED,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> Evaluation:
    """Transcribe each usable utterance and compare it with the corpus's own text.

    `on_progress` is given the number of utterances read so far.
    """
    started, tally, seconds = time.perf_counter(), Tally(), 0.0
    utterances: list[Utterance] = []
    hypotheses: list[str] = []
    items = scan(
        corpus, allow_commands, features=isinstance(recognizer.spec.features, StoredOptions)
    )
    for group in in_groups(_with_features(items, recognizer, tally), _GROUP):
        members, durations, features = zip(*group, strict=True)
        hypotheses += [transcript.text for transcript in recognizer.transcribe_features(features)]
        utterances += members
        seconds += sum(durations)
        if on_progress:
            on_progress(tally.read)
    elapsed = time.perf_counter() - started
    tally.check(corpus, max_skipped, "--max-skipped")
    score = text.score((utterance.text for utterance in utterances), hypotheses)
    return Evaluation(
        str(corpus),
        recognizer.options,
        utterances,
        hypotheses,
        score,
        tally,
        seconds,
        elapsed,
        recognizer.spec.description.targets[0] == "translation",
    )


def _with_features(
    items: Iterable[Utterance | Problem], recognizer: Recognizer, tally: Tally
) -> Iterator[tuple[Utterance, float, np.ndarray]]:
    for item in ClipLoader().load_all(items):
        if isinstance(item, Problem):
            tally.problems.append(item)
            continue
        utterance, clip = item
        try:
            utterance = replace(utterance, text=recognizer.spec.description.text_of(utterance))
            features = _features(clip, recognizer)
        except UtteranceError as error:
            tally.problems.append(Problem.of(error, utterance.id))
            continue
        tally.used += 1
        yield utterance, clip.duration, features


def _features(clip: Clip, recognizer: Recognizer) -> np.ndarray:
    options = recognizer.spec.features
    if isinstance(options, StoredOptions):
        check_stored(clip.feature_size, clip.rate, options)
        return normalise_stored(clip.samples, np.asarray(clip.cmvn), options)
    if clip.feature_size:
        raise UtteranceError("missing audio", "the corpus has only its features. Add a wav.scp.")
    return recognizer.features(to_mono(clip.samples), clip.rate)
