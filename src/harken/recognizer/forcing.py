"""Forced alignment with a model that decodes through a graph, and has no CTC head.

The recording is first transcribed freely. That tells which words belong to which piece, and how
well the transcript agrees with the audio. Each piece is then decoded with its own words forced.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from harken.recognizer.aligning import Alignment
from harken.recognizer.batches import PieceFeatures, jobs_of
from harken.recognizer.decoder import Decoder
from harken.recognizer.recording_times import recording_time
from harken.recognizer.runner import BatchRunner
from harken.recognizer.stitching import stitch
from harken.recognizer.transcript import Transcript, Word, joined
from harken.recognizer.word_matching import align_words
from harken.segment.pauses import Piece
from harken.text.normalisation import normalized
from harken.text.spoken import spoken_forms

# Where the transcript has far more or fewer words than were recognised, a passage is missing on one
# side, and forcing would smear the words around it.
_MAX_RATIO, _SLACK_WORDS = 1.25, 3

_Decoded = list[tuple[Piece, Transcript]]


def align_through_lexicon(
    text: str,
    pieces: Sequence[PieceFeatures],
    decoder: Decoder,
    runner_of: Callable[[Sequence[Decoder]], BatchRunner],
) -> Alignment:
    def decode(inputs: Sequence[PieceFeatures], decoder: Decoder) -> _Decoded:
        results = runner_of([decoder]).decode(jobs_of(inputs, "one speaker", timed=True))
        return [(piece, transcript) for piece, (transcript,) in results]

    def align(decoded: _Decoded) -> Alignment:
        seconds = recording_time(pieces[-1][0], pieces[-1][0].end) if pieces else 0
        recognized = joined(stitch(decoded)).words or ()
        return align_words(text, recognized, seconds, decoder.spec.tokenizer)

    decoded = decode(pieces, decoder)
    free = align(decoded)
    for index, (start, end) in enumerate(_spans([piece for piece, _ in pieces])):
        written = [word.text for word in free.words if start <= (word.start + word.end) / 2 < end]
        spoken = [_spoken_form(word, decoder) for word in written]
        words = [word for form in spoken for word in form]
        fewer, more = sorted([len(words), len(decoded[index][1].words or ())])
        if not words or more > _MAX_RATIO * fewer + _SLACK_WORDS:
            continue
        ((piece, forced),) = decode([pieces[index]], decoder.forced(words))
        if forced.is_complete and forced.words:
            if len(forced.words) == len(words):  # a Kaldi model may have left some out
                forced = replace(forced, words=tuple(_as_written(written, spoken, forced.words)))
            decoded[index] = piece, forced
    # A forced word always has full confidence, so the confidences come from the free pass.
    pairs = zip(align(decoded).words, free.words, strict=True)
    timed = tuple(word._replace(confidence=unforced.confidence) for word, unforced in pairs)
    return replace(free, words=timed, tokens=timed)


def _spans(pieces: Sequence[Piece]) -> Iterator[tuple[float, float]]:
    """Yield the pieces' times in the recording, widened so that they leave no gap."""
    end = -math.inf
    for number, piece in enumerate(pieces, 1):
        start = min(end, recording_time(piece, piece.start))
        end = math.inf if number == len(pieces) else recording_time(piece, piece.end)
        yield start, end


def _spoken_form(word: str, decoder: Decoder) -> list[str]:
    """Return a written word as words of the lexicon: in its case, and with numbers spelt out."""
    bare = normalized(word, "punctuation")
    forms = [bare]
    if any(map(str.isdigit, word)):
        forms += spoken_forms(word, decoder.spoken_form_language(), "", "")
    cased = (each for form in forms for each in (form, form.upper(), form.lower()))
    return next(filter(decoder.can_say, (word, *cased)), bare).split()


def _as_written(
    written: Sequence[str], spoken: Sequence[Sequence[str]], timed: Sequence[Word]
) -> Iterator[Word]:
    """Give each written word the time of its whole spoken form, such as a number's words."""
    remaining = iter(timed)
    for text, form in zip(written, spoken, strict=True):
        if words := [next(remaining) for _ in form]:
            yield words[0]._replace(text=text, end=words[-1].end)
