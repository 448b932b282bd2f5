"""Feeding a corpus's utterances to a recogniser."""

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
    """Read a corpus. With `need_text`, each text is the target that the model should give."""
    description, is_stored = recognizer.spec.description, not recognizer.spec.features.takes_audio
    # An empty reference is kept: it means silence, so any word recognised there is an error.
    items = scan(corpus, allow_commands, need_text=need_text, keep_empty=True, features=is_stored)
    for item in items:
        if isinstance(item, Utterance) and not need_text:
            item = dataclasses.replace(item, text="")
        elif isinstance(item, Utterance) and description.targets[0] != "text":
            try:
                item = dataclasses.replace(item, text=target_text(item, description.targets[0]))
            except UtteranceError as error:
                item = Problem.of(error, item.id)
        yield item


def in_decoding_order(items: Iterable[Item], by_speaker: bool) -> Iterator[tuple[int, Item]]:
    """Yield the items in a good order for decoding, each with its index in the corpus.

    A recording's parts come together, so that its file is read once; `by_speaker`, a speaker's do.
    """
    groups: dict[object, list[tuple[int, Item]]] = {}
    for index, item in enumerate(items):
        if isinstance(item, Utterance) and by_speaker and item.speaker:
            groups.setdefault(item.speaker, []).append((index, item))
        elif isinstance(item, Utterance) and (item.start, item.channel) != (None, None):
            groups.setdefault(item.source, []).append((index, item))
        else:
            yield index, item
    for group in groups.values():
        yield from group


def in_corpus_order(indexed: Iterable[tuple[int, Value]]) -> Iterator[Value]:
    pending: dict[int, Value] = {}
    next_index = 0
    for index, value in indexed:
        pending[index] = value
        while next_index in pending:
            yield pending.pop(next_index)
            next_index += 1


def pieces_of(
    item: Item, loader: ClipLoader, recognizer: Recognizer, may_trim: bool = True
) -> Iterator[PieceFeatures]:
    """Yield an item's pieces with their features, or raise an `UtteranceError`."""
    clip = item if isinstance(item, Problem) else loader.load(item)
    if isinstance(clip, Problem):
        raise UtteranceError(clip.reason, clip.detail, clip.id)
    front_end = recognizer.spec.features
    front_end.check_source(clip.feature_size, clip.rate)
    if front_end.takes_audio:
        # A corpus's short utterances are trimmed already.
        is_long = clip.duration > recognizer.decoder.piece_limits.max_uncut_seconds
        yield from recognizer.pieces([to_mono(clip.samples)], clip.rate, may_trim and is_long)
    else:
        piece = Piece(np.empty(0), 0, clip.duration, clip.duration)
        yield piece, front_end.from_stored(clip.samples, np.asarray(clip.cmvn))


def transcribe_items(
    recognizer: Recognizer,
    indexed: Iterable[tuple[int, Item]],
    timed: bool = False,
    decoders: Sequence[Decoder] = (),
) -> Iterator[tuple[int, Result | Problem]]:
    """Yield each item's index, with its problem or a result whose `key` is the utterance."""
    loader = ClipLoader()
    recordings = (
        Recording(
            (index, item),
            pieces_of(item, loader, recognizer),
            item.speaker if isinstance(item, Utterance) else None,
        )
        for index, item in indexed
    )
    for result in recognizer.runner(decoders).transcribe(recordings, timed):
        index, result.key = result.key
        if isinstance(result.error, UtteranceError):
            yield index, Problem.of(result.error, result.key.id)
        elif result.error:
            raise result.error
        else:
            yield index, result
