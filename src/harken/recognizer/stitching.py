"""Joining the transcripts of a recording's pieces, so that no word is lost or doubled."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from harken.recognizer.placing import in_recording
from harken.recognizer.transcript import Segment, Transcript, Word, placed
from harken.segment.pauses import Piece
from harken.text.scripts import join_words

_SAME_WORD_SECONDS = 0.3


def stitch(pieces: Iterable[tuple[Piece, Transcript]]) -> Iterator[Transcript]:
    """Each piece's transcript at the recording's times, without what its neighbours have."""
    waiting: tuple[Piece, Transcript] | None = None
    for piece, transcript in pieces:
        transcript = placed(transcript, piece.start, piece.end)
        if waiting:
            (earlier, said), cut = waiting, waiting[0].cut
            if said.words is not None and transcript.words is not None:
                kept, rest = _hand_over(said.words, transcript.words, earlier)
                said = _with_words(said, kept, said.segments[0].start if kept else cut, cut)
                transcript = _with_words(transcript, rest, cut, piece.end)
            yield in_recording(said, earlier.timeline)
        waiting = (piece, transcript) if piece.cut < piece.end else None
        if not waiting:
            yield in_recording(transcript, piece.timeline)


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def _hand_over(
    earlier: Sequence[Word], later: Sequence[Word], piece: Piece
) -> tuple[Sequence[Word], Sequence[Word]]:
    """At a word near the cut that both have heard; or, if there is none, at the cut."""
    cut, reach = piece.cut, piece.end - piece.cut
    shared = [
        (abs(_middle(own) - cut) + 4 * gap, count, start)
        for count, own in enumerate(earlier, 1)
        if own.end > cut - reach
        for start, other in enumerate(later, 1)
        if own.text == other.text
        and (gap := abs(_middle(own) - _middle(other))) < _SAME_WORD_SECONDS
    ]
    if shared:
        _, count, start = min(shared)
        return earlier[:count], later[start:]
    kept = [word for word in earlier if _middle(word) < cut]
    return kept, [word for word in later if _middle(word) >= max(cut, *(w.end for w in kept), 0)]


def _with_words(whole: Transcript, words: Sequence[Word], start: float, end: float) -> Transcript:
    text = join_words(word.text for word in words)
    segments = [Segment(text, round(start, 4), round(end, 4))] if words else []
    scores = whole.segment_scores * len(segments)
    return replace(
        whole, text=text, words=tuple(words), segments=tuple(segments), segment_scores=scores
    )
