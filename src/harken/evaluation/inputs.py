"""A corpus as groups of features, for a recogniser."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harken.audio.pauses import Piece
from harken.audio.samples import to_mono
from harken.corpus.clips import Clip, ClipLoader
from harken.corpus.layouts import Corpus, scan
from harken.corpus.tally import Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError
from harken.features.cmvn import check_stored, normalise_stored
from harken.features.options import StoredOptions
from harken.recognizer import Recognizer, Transcript
from harken.recognizer.recognizer import Heard
from harken.recognizer.stitching import stitch
from harken.recognizer.transcript import joined

# Utterances whose features are held at once, to be sorted into batches.
_GROUP, _GROUP_SECONDS = 256, 3600
_MOST_SECONDS_OF_A_SPEAKER = 10 * 3600


class Example(NamedTuple):
    utterance: Utterance
    seconds: float
    pieces: list[Heard]


def read_groups(
    recognizer: Recognizer, corpus: Corpus, tally: Tally, allow_commands: bool
) -> Iterator[list[Example]]:
    stored = isinstance(recognizer.spec.features, StoredOptions)
    # An empty reference says that nothing was said, so whatever is heard there is an error.
    items = scan(corpus, allow_commands, keep_empty=True, features=stored)
    return groups_of(recognizer, items, tally)


def groups_of(
    recognizer: Recognizer,
    items: Iterable[Utterance | Problem],
    tally: Tally,
    need_text: bool = True,
) -> Iterator[list[Example]]:
    """For a model that adapts to speakers, each speaker's utterances come together."""
    if adapts := recognizer.spec.description.adapts:
        by_speaker: dict[object, list[Utterance | Problem]] = {}
        for number, item in enumerate(items):
            by_speaker.setdefault(getattr(item, "speaker", None) or number, []).append(item)
        items = itertools.chain(*by_speaker.values())
    group: list[Example] = []
    seconds = 0.0
    for example in _examples(items, recognizer, tally, need_text):
        speaker = example.utterance.speaker
        goes_on = adapts and speaker and group and group[-1].utterance.speaker == speaker
        is_full = len(group) >= _GROUP or seconds >= _GROUP_SECONDS
        if is_full and not (goes_on and seconds < _MOST_SECONDS_OF_A_SPEAKER):
            yield group
            group, seconds = [], 0
        group.append(example)
        seconds += example.seconds
    if group:
        yield group


def inputs_of(group: list[Example]) -> tuple[list[np.ndarray], list[str | None], bool]:
    """Each piece's features and speaker, and whether any overlap, so that words need times."""
    owned = [(each.utterance, heard) for each in group for heard in each.pieces]
    speakers: list[str | None] = [own.speaker or f"\0{own.id}" for own, _ in owned]
    return [heard[1] for _, heard in owned], speakers, any(p.cut < p.end for _, (p, _) in owned)


def transcripts_of(group: list[Example], of_pieces: Iterable[Transcript]) -> list[Transcript]:
    found = iter(of_pieces)
    return [joined(stitch([(piece, next(found)) for piece, _ in each.pieces])) for each in group]


def _examples(
    items: Iterable[Utterance | Problem], recognizer: Recognizer, tally: Tally, need_text: bool
) -> Iterator[Example]:
    description = recognizer.spec.description
    for item in ClipLoader().load_all(items):
        if isinstance(item, Problem):
            tally.problems.append(item)
            continue
        utterance, clip = item
        try:
            if need_text and description.targets[0] != "text":
                utterance = replace(utterance, text=description.text_of(utterance))
            pieces = _pieces(clip, recognizer)
        except UtteranceError as error:
            tally.problems.append(Problem.of(error, utterance.id))
            continue
        tally.used += 1
        yield Example(utterance, clip.duration, pieces)


def _pieces(clip: Clip, recognizer: Recognizer) -> list[Heard]:
    options = recognizer.spec.features
    if isinstance(options, StoredOptions):
        check_stored(clip.feature_size, clip.rate, options)
        features = normalise_stored(clip.samples, np.asarray(clip.cmvn), options)
        return [(Piece(np.empty(0), 0, clip.duration, clip.duration), features)]
    if clip.feature_size:
        raise UtteranceError("missing audio", "the corpus has only its features. Add a wav.scp.")
    return list(recognizer.pieces([to_mono(clip.samples)], clip.rate))
