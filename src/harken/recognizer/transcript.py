"""What a recogniser gives."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from harken.search.scores import SegmentScores
from harken.text.scripts import join_words


class Word(NamedTuple):
    """Its times are in seconds, and its confidence is from 0 to 1."""

    text: str
    start: float
    end: float
    confidence: float


class Segment(NamedTuple):
    """A stretch of speech between two pauses, or as much of it as was decoded in one piece."""

    text: str
    start: float
    end: float


class Turn(NamedTuple):
    """What one speaker said without a pause."""

    speaker: str
    start: float
    end: float
    text: str


class Alternative(NamedTuple):
    """A reading and its score: a log-probability, but for a constant."""

    text: str
    score: float


_LISTS: dict[str, Any] = {
    "words": Word,
    "segments": Segment,
    "alternatives": Alternative,
    "turns": Turn,
    "segment_scores": SegmentScores,
}


@dataclass(frozen=True)
class Transcript:
    """The words of a recording, or of a stream so far.

    Attributes:
        words: None if the model has no word times, and in a partial result.
        alternatives: of a graph search over one segment: the `nbest` best readings. Else None.
        is_complete: false if no path reached the graph's end, so that this is the best partial one.
        segments: those that have words.
        is_final: false while a stream may still change it.
        turns: in the order of their starts; None unless speakers were asked for.
        word_speakers: likewise, the speaker of each of the `words`.
        language: the code of the one that is spoken most, if the model tells or was told.
        segment_scores: for each of the `segments`. Those that were decoded together share theirs.
        duration: of the recording, in seconds, where it is known.
    """

    text: str
    words: tuple[Word, ...] | None = None
    alternatives: tuple[Alternative, ...] | None = None
    is_complete: bool = True
    segments: tuple[Segment, ...] = ()
    is_final: bool = True
    turns: tuple[Turn, ...] | None = None
    word_speakers: tuple[str, ...] | None = None
    language: str | None = None
    segment_scores: tuple[SegmentScores, ...] = field(default=(), repr=False, compare=False)
    duration: float | None = field(default=None, compare=False, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Plain data, without what is None."""
        lists = {key: getattr(self, key) for key in _LISTS}
        plain = {
            key: [each._asdict() for each in own] for key, own in lists.items() if own is not None
        }
        for word, speaker in zip(plain.get("words", ()), self.word_speakers or (), strict=False):
            word["speaker"] = speaker
        language = {"language": self.language} if self.language else {}
        return {"text": self.text, **language, **plain, "is_complete": self.is_complete}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {
            key: tuple(kind(*map(each.get, kind._fields)) for each in plain[key])
            for key, kind in _LISTS.items()
            if key in plain
        }
        if "turns" in plain and "words" in plain:
            lists["word_speakers"] = tuple(word["speaker"] for word in plain["words"])
        return cls(**plain | lists)


def placed(transcript: Transcript, start: float, end: float) -> Transcript:
    """An utterance's transcript, with the times of the recording in which it lies."""

    def moved(seconds: float) -> float:
        return round(min(start + seconds, end), 4)

    words = transcript.words and tuple(
        word._replace(start=moved(word.start), end=moved(word.end)) for word in transcript.words
    )
    segments = [Segment(transcript.text, moved(0), round(end, 4))] if transcript.text else []
    return replace(transcript, words=words, segments=tuple(segments), duration=end)


def joined(transcripts: Iterable[Transcript]) -> Transcript:
    """Of one transcript or more, in order."""
    parts = list(transcripts)
    duration = parts[-1].duration
    if len(parts := [part for part in parts if part.text] or parts[:1]) == 1:
        return replace(parts[0], duration=duration)
    has_words = all(part.words is not None for part in parts)
    return Transcript(
        join_words(part.text for part in parts),
        tuple(word for part in parts for word in part.words or ()) if has_words else None,
        is_complete=all(part.is_complete for part in parts),
        segments=tuple(segment for part in parts for segment in part.segments),
        language=commonest_language(parts),
        segment_scores=tuple(scores for part in parts for scores in part.segment_scores),
        duration=duration,
    )


def commonest_language(transcripts: Iterable[Transcript]) -> str | None:
    seconds: dict[str | None, float] = defaultdict(float)
    for each in transcripts:
        seconds[each.language] += sum(end - start for _, start, end in each.segments)
    return max(seconds, key=seconds.__getitem__)
