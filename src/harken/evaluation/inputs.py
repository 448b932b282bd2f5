"""A corpus on its way through a recogniser."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from harken.audio.samples import to_mono
from harken.corpus.checks import target_text
from harken.corpus.clips import ClipLoader
from harken.corpus.layouts import Corpus, scan
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError
from harken.recognizer import Recognizer
from harken.recognizer.batches import PieceFeatures
from harken.recognizer.decoder import Decoder
from harken.recognizer.runner import Recording, Result
from harken.segment.pauses import Piece

Item = Utterance | Problem
Value = TypeVar("Value")


def items_of(
    recognizer: Recognizer, corpus: Corpus, allow_commands: bool, need_text: bool = True
) -> Iterator[Item]:
    """With `need_text`, each utterance's text is the one that the model should give."""
    description, is_stored = recognizer.spec.description, not recognizer.spec.features.takes_audio
    # An empty reference says that nothing was said, so whatever is heard there is an error.
    for item in scan(
        corpus, allow_commands, need_text=need_text, keep_empty=True, features=is_stored
    ):
        if isinstance(item, Utterance) and not need_text:
            item = dataclasses.replace(item, text="")
        elif isinstance(item, Utterance) and description.targets[0] != "text":
            try:
                item = dataclasses.replace(item, text=target_text(item, description.targets[0]))
            except UtteranceError as error:
                item = Problem.of(error, item.id)
        yield item


def in_decoding_order(items: Iterable[Item], by_speaker: bool) -> Iterator[tuple[int, Item]]:
    """Each with its place in the corpus.

    The parts of a recording come together, so that it is decoded once; or else a speaker's do.
    """
    held: dict[object, list[tuple[int, Item]]] = {}
    for place, item in enumerate(items):
        if isinstance(item, Utterance) and by_speaker and item.speaker:
            held.setdefault(item.speaker, []).append((place, item))
        elif isinstance(item, Utterance) and (item.start, item.channel) != (None, None):
            held.setdefault(item.source, []).append((place, item))
        else:
            yield place, item
    for own in held.values():
        yield from own


def in_corpus_order(placed: Iterable[tuple[int, Value]]) -> Iterator[Value]:
    early: dict[int, Value] = {}
    wanted = 0
    for place, value in placed:
        early[place] = value
        while wanted in early:
            yield early.pop(wanted)
            wanted += 1


def pieces_of(
    item: Item, loader: ClipLoader, recognizer: Recognizer, may_trim: bool = True
) -> Iterator[PieceFeatures]:
    """Raises an `UtteranceError` for what is unusable."""
    if isinstance(clip := item if isinstance(item, Problem) else loader.load(item), Problem):
        raise UtteranceError(clip.reason, clip.detail, clip.id)
    front_end = recognizer.spec.features
    front_end.check_source(clip.feature_size, clip.rate)
    if front_end.takes_audio:
        # Whoever made the corpus has cut a short utterance already.
        is_long = clip.duration > recognizer.decoder.piece_limits.whole
        yield from recognizer.pieces([to_mono(clip.samples)], clip.rate, may_trim and is_long)
    else:
        piece = Piece(np.empty(0), 0, clip.duration, clip.duration)
        yield piece, front_end.from_stored(clip.samples, np.asarray(clip.cmvn))


def transcribe_items(
    recognizer: Recognizer,
    placed: Iterable[tuple[int, Item]],
    timed: bool = False,
    decoders: Sequence[Decoder] = (),
) -> Iterator[tuple[int, Result | Problem]]:
    """Each item's place, and its problem or a result whose `key` is the utterance."""
    loader = ClipLoader()
    recordings = (
        Recording(
            (place, item),
            pieces_of(item, loader, recognizer),
            item.speaker if isinstance(item, Utterance) else None,
        )
        for place, item in placed
    )
    for result in recognizer.runner(decoders).transcribe(recordings, timed):
        place, result.key = result.key
        if isinstance(result.error, UtteranceError):
            yield place, Problem.of(result.error, result.key.id)
        elif result.error:
            raise result.error
        else:
            yield place, result
