"""What a recogniser gives."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from harken.text.scripts import join_words


class Word(NamedTuple):
    """Its times are in seconds, and its confidence is from 0 to 1."""

    text: str
    start: float
    end: float
    confidence: float


class Segment(NamedTuple):
    """A stretch of a recording that was decoded as one utterance."""

    text: str
    start: float
    end: float


class Alternative(NamedTuple):
    """A reading and its score: a log-probability, but for a constant."""

    text: str
    score: float


@dataclass(frozen=True)
class Transcript:
    """The words of a recording, or of a stream so far.

    Attributes:
        words: None if the model has no word times, and in a partial result.
        alternatives: of a graph search over one segment: the `nbest` best readings. Else None.
        is_complete: false if no path reached the graph's end, so that this is the best partial one.
        segments: those that have words.
        is_final: false while a stream may still change it.
    """

    text: str
    words: tuple[Word, ...] | None = None
    alternatives: tuple[Alternative, ...] | None = None
    is_complete: bool = True
    segments: tuple[Segment, ...] = ()
    is_final: bool = True

    def as_dict(self) -> dict[str, Any]:
        """Plain data, without what is None."""
        lists = {"words": self.words, "segments": self.segments, "alternatives": self.alternatives}
        plain = {
            key: [each._asdict() for each in own] for key, own in lists.items() if own is not None
        }
        return {"text": self.text, **plain, "is_complete": self.is_complete}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        kinds = {"words": Word, "segments": Segment, "alternatives": Alternative}
        lists: dict[str, Any] = {
            key: tuple(kinds[key](**each) for each in plain[key]) for key in kinds.keys() & plain
        }
        return cls(**plain | lists)


def placed(transcript: Transcript, start: float, end: float) -> Transcript:
    """An utterance's transcript, with the times of the recording in which it lies."""

    def moved(seconds: float) -> float:
        return round(min(start + seconds, end), 4)

    words = transcript.words and tuple(
        word._replace(start=moved(word.start), end=moved(word.end)) for word in transcript.words
    )
    segments = [Segment(transcript.text, moved(0), round(end, 4))] if transcript.text else []
    return replace(transcript, words=words, segments=tuple(segments))


def joined(transcripts: Iterable[Transcript]) -> Transcript:
    """Of one transcript or more, in order."""
    if len(parts := list(transcripts)) == 1:
        return parts[0]
    has_words = all(part.words is not None for part in parts)
    return Transcript(
        join_words(part.text for part in parts),
        tuple(word for part in parts for word in part.words or ()) if has_words else None,
        is_complete=all(part.is_complete for part in parts),
        segments=tuple(segment for part in parts for segment in part.segments),
    )
