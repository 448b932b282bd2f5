"""A corpus as groups of features, for a recogniser."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harken.audio.samples import to_mono
from harken.corpus.clips import Clip, ClipLoader
from harken.corpus.layouts import Corpus, scan
from harken.corpus.tally import Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError
from harken.features.cmvn import check_stored, normalise_stored
from harken.features.options import StoredOptions
from harken.recognizer import Recognizer

# Utterances whose features are held at once, to be sorted into batches.
_GROUP = 256
_MOST_SECONDS_OF_A_SPEAKER = 10 * 3600


class Example(NamedTuple):
    utterance: Utterance
    seconds: float
    features: np.ndarray


def read_groups(
    recognizer: Recognizer, corpus: Corpus, tally: Tally, allow_commands: bool
) -> Iterator[list[Example]]:
    """For a model that adapts to speakers, each speaker's utterances come together."""
    stored = isinstance(recognizer.spec.features, StoredOptions)
    items: Iterable[Utterance | Problem] = scan(corpus, allow_commands, features=stored)
    if adapts := recognizer.spec.description.adapts:
        by_speaker: dict[object, list[Utterance | Problem]] = {}
        for number, item in enumerate(items):
            by_speaker.setdefault(getattr(item, "speaker", None) or number, []).append(item)
        items = itertools.chain(*by_speaker.values())
    group: list[Example] = []
    seconds = 0.0
    for example in _examples(items, recognizer, tally):
        speaker = example.utterance.speaker
        goes_on = adapts and speaker and group and group[-1].utterance.speaker == speaker
        if len(group) >= _GROUP and not (goes_on and seconds < _MOST_SECONDS_OF_A_SPEAKER):
            yield group
            group, seconds = [], 0
        group.append(example)
        seconds += example.seconds
    if group:
        yield group


def inputs_of(group: list[Example]) -> tuple[list[np.ndarray], list[str | None]]:
    """The features and the speakers."""
    return [each.features for each in group], [each.utterance.speaker for each in group]


def _examples(
    items: Iterable[Utterance | Problem], recognizer: Recognizer, tally: Tally
) -> Iterator[Example]:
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
        yield Example(utterance, clip.duration, features)


def _features(clip: Clip, recognizer: Recognizer) -> np.ndarray:
    options = recognizer.spec.features
    if isinstance(options, StoredOptions):
        check_stored(clip.feature_size, clip.rate, options)
        return normalise_stored(clip.samples, np.asarray(clip.cmvn), options)
    if clip.feature_size:
        raise UtteranceError("missing audio", "the corpus has only its features. Add a wav.scp.")
    return recognizer.features(to_mono(clip.samples), clip.rate)
