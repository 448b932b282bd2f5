"""A recogniser's results: transcripts, and their words, segments and turns."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from harken.search.scores import SegmentScores
from harken.text.scripts import join_words


class Word(NamedTuple):
    """A word or token, with its start and end in seconds and a confidence from 0 to 1."""

    text: str
    start: float
    end: float
    confidence: float


class Segment(NamedTuple):
    """Speech between two pauses, or the part of it decoded as one piece. Times are in seconds."""

    text: str
    start: float
    end: float


class Turn(NamedTuple):
    """What one speaker said without a pause, with its start and end in seconds."""

    speaker: str
    start: float
    end: float
    text: str


class Alternative(NamedTuple):
    """A hypothesis of an n-best list. Its score is a log-probability, up to a constant."""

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
    """The text of a recording, or of a stream so far, with its times and speakers.

    Attributes:
        words: the timed words. None if the model has no word times, and in a partial result.
        alternatives: the `nbest` best hypotheses of a graph search over one segment, or else None.
        is_complete: false if no path reached the graph's end, so that this is the best partial one.
        segments: the stretches of speech that have words.
        is_final: false while a stream may still change the text.
        turns: the speakers' turns by start time. None unless speakers were asked for.
        word_speakers: the speaker of each of the `words`. None unless speakers were asked for.
        language: the code of the language spoken most, if the model detects it or was given it.
        segment_scores: the scores of each of the `segments`. Segments of one piece share theirs.
        duration: the length of the recording in seconds, where it is known.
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
        """Return the transcript as plain data for JSON, without the fields that are None."""
        data: dict[str, Any] = {"text": self.text}
        if self.language:
            data["language"] = self.language
        for key in _LISTS:
            if (items := getattr(self, key)) is not None:
                data[key] = [item._asdict() for item in items]
        for word, speaker in zip(data.get("words", ()), self.word_speakers or (), strict=False):
            word["speaker"] = speaker
        return data | {"is_complete": self.is_complete}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {
            key: tuple(kind(*map(each.get, kind._fields)) for each in data[key])
            for key, kind in _LISTS.items()
            if key in data
        }
        if "turns" in data and "words" in data:
            lists["word_speakers"] = tuple(word["speaker"] for word in data["words"])
        return cls(**data | lists)


def shifted(transcript: Transcript, start: float, end: float) -> Transcript:
    """Move an utterance's transcript to lie from `start` to `end` of its recording."""

    def moved(seconds: float) -> float:
        return round(min(start + seconds, end), 4)

    words = transcript.words and tuple(
        word._replace(start=moved(word.start), end=moved(word.end)) for word in transcript.words
    )
    segments = (Segment(transcript.text, moved(0), round(end, 4)),) if transcript.text else ()
    return replace(transcript, words=words, segments=segments, duration=end)


def joined(transcripts: Iterable[Transcript]) -> Transcript:
    """Concatenate one or more transcripts."""
    parts = list(transcripts)
    duration = parts[-1].duration
    parts = [part for part in parts if part.text] or parts[:1]
    if len(parts) == 1:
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
    for transcript in transcripts:
        seconds[transcript.language] += sum(end - start for _, start, end in transcript.segments)
    return max(seconds, key=seconds.__getitem__)
