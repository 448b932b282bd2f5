"""Joining the transcripts of a recording's pieces, so that no word is lost or doubled."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from harken.recognizer.recording_times import in_recording
from harken.recognizer.transcript import Segment, Transcript, Word, shifted
from harken.segment.pauses import Piece
from harken.text.scripts import join_words

_SAME_WORD_SECONDS = 0.3


def stitch(pieces: Iterable[tuple[Piece, Transcript]]) -> Iterator[Transcript]:
    """Yield each piece's transcript at the recording's times, without its neighbours' words."""
    waiting: tuple[Piece, Transcript] | None = None
    for piece, transcript in pieces:
        transcript = shifted(transcript, piece.start, piece.end)
        if waiting:
            previous, earlier = waiting
            cut = previous.cut
            if earlier.words is not None and transcript.words is not None:
                kept, rest = _split_overlap(earlier.words, transcript.words, previous)
                earlier = _with_words(
                    earlier, kept, earlier.segments[0].start if kept else cut, cut
                )
                transcript = _with_words(transcript, rest, cut, piece.end)
            yield in_recording(earlier, previous.timeline)
        waiting = (piece, transcript) if piece.cut < piece.end else None
        if not waiting:
            yield in_recording(transcript, piece.timeline)


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def _split_overlap(
    earlier: Sequence[Word], later: Sequence[Word], piece: Piece
) -> tuple[Sequence[Word], Sequence[Word]]:
    """Return the words that each piece keeps: up to a shared word near the cut, or the cut."""
    cut, reach = piece.cut, piece.end - piece.cut
    matches = [
        (abs(_middle(word) - cut) + 4 * gap, count, start)
        for count, word in enumerate(earlier, 1)
        if word.end > cut - reach
        for start, twin in enumerate(later, 1)
        if word.text == twin.text
        and (gap := abs(_middle(word) - _middle(twin))) < _SAME_WORD_SECONDS
    ]
    if matches:
        _, count, start = min(matches)
        return earlier[:count], later[start:]
    kept = [word for word in earlier if _middle(word) < cut]
    boundary = max([cut, *(word.end for word in kept)])
    return kept, [word for word in later if _middle(word) >= boundary]


def _with_words(whole: Transcript, words: Sequence[Word], start: float, end: float) -> Transcript:
    text = join_words(word.text for word in words)
    segments = (Segment(text, round(start, 4), round(end, 4)),) if words else ()
    scores = whole.segment_scores if words else ()
    return replace(whole, text=text, words=tuple(words), segments=segments, segment_scores=scores)
