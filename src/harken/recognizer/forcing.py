"""Aligning with a model that decodes through a graph: its lexicon says the transcript's words.

The recording is first transcribed freely. That tells which words belong to which piece, and how
well the transcript agrees with the sound. Each piece is then decoded with its own words forced.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from harken.recognizer.aligning import Alignment
from harken.recognizer.batches import PieceFeatures, jobs_of
from harken.recognizer.decoder import Decoder
from harken.recognizer.runner import BatchRunner
from harken.recognizer.stitching import stitch
from harken.recognizer.transcript import Transcript, Word, joined
from harken.recognizer.word_matching import align_words
from harken.segment.pauses import Piece
from harken.text.normalisation import normalized
from harken.text.spoken import readings

# Where the transcript has far more or fewer words than were heard, a passage is missing on one
# side, and forcing would smear the words around it.
_MOST_RATIO, _SLACK_WORDS = 1.25, 3


def align_through_lexicon(
    text: str,
    pieces: Sequence[PieceFeatures],
    decoder: Decoder,
    runner_of: Callable[[Sequence[Decoder]], BatchRunner],
) -> Alignment:
    def decode(own: Sequence[PieceFeatures], by: Decoder) -> list[tuple[Piece, Transcript]]:
        found = runner_of([by]).decode(jobs_of(own, "one speaker", timed=True))
        return [(piece, said) for piece, (said,) in found]

    def aligned(found: list[tuple[Piece, Transcript]]) -> Alignment:
        seconds = _in_recording(pieces[-1][0], pieces[-1][0].end) if pieces else 0
        return align_words(text, joined(stitch(found)).words or (), seconds, decoder.spec.tokenizer)

    first = aligned(found := decode(pieces, decoder))
    for place, (start, end) in enumerate(_spans([piece for piece, _ in pieces])):
        own = [word.text for word in first.words if start <= (word.start + word.end) / 2 < end]
        spoken = [_as_said(word, decoder) for word in own]
        words = [each for parts in spoken for each in parts]
        fewer, more = sorted([len(words), len(found[place][1].words or ())])
        if not words or more > _MOST_RATIO * fewer + _SLACK_WORDS:
            continue
        ((piece, said),) = decode([pieces[place]], decoder.forced(words))
        if said.is_complete and said.words:
            is_whole = len(said.words) == len(words)  # a Kaldi model may have left some out
            timed = tuple(_as_written(own, spoken, said.words)) if is_whole else said.words
            found[place] = piece, replace(said, words=timed)
    second = aligned(found)
    # A forced word is always sure, so the confidences too come from the free transcript.
    pairs = zip(second.words, first.words, strict=True)
    timed = tuple(word._replace(confidence=free.confidence) for word, free in pairs)
    return replace(first, words=timed, tokens=timed)


def _in_recording(piece: Piece, time: float) -> float:
    return piece.timeline.in_recording(time) if piece.timeline else time


def _spans(pieces: Sequence[Piece]) -> Iterator[tuple[float, float]]:
    """In the recording. They leave no gap, and overlap only where the pieces do."""
    end = -math.inf
    for place, piece in enumerate(pieces, 1):
        start = min(end, _in_recording(piece, piece.start))
        end = math.inf if place == len(pieces) else _in_recording(piece, piece.end)
        yield start, end


def _as_said(word: str, decoder: Decoder) -> list[str]:
    """In the model's letter case, and with a number spelt out."""
    bare = normalized(word, "punctuation")
    said = [bare]
    if any(map(str.isdigit, word)):
        said += readings(word, decoder.language_of(), "", "")
    forms = (word, *(form for each in said for form in (each, each.upper(), each.lower())))
    return next(filter(decoder.can_say, forms), bare).split()


def _as_written(
    written: Sequence[str], spoken: Sequence[Sequence[str]], timed: Sequence[Word]
) -> Iterator[Word]:
    """A number covers all the words that say it."""
    remaining = iter(timed)
    for text, parts in zip(written, spoken, strict=True):
        if own := [next(remaining) for _ in parts]:
            yield own[0]._replace(text=text, end=own[-1].end)
