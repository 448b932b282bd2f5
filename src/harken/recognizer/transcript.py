"""What a recogniser gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Word(NamedTuple):
    """Its times are in seconds, and its confidence is from 0 to 1."""

    text: str
    start: float
    end: float
    confidence: float


class Alternative(NamedTuple):
    """A reading and its score: a log-probability, but for a constant."""

    text: str
    score: float


@dataclass(frozen=True)
class Transcript:
    """Only a graph search gives `words` and `alternatives`; otherwise they are None.

    Attributes:
        alternatives: the `nbest` best readings, of which `text` is the first.
        is_complete: false if no path reached the graph's end, so that this is the best partial one.
    """

    text: str
    words: tuple[Word, ...] | None = None
    alternatives: tuple[Alternative, ...] | None = None
    is_complete: bool = True

    def as_dict(self) -> dict[str, Any]:
        """Plain data, without what is None."""
        if self.words is None or self.alternatives is None:
            return {"text": self.text}
        return {
            "text": self.text,
            "words": [word._asdict() for word in self.words],
            "alternatives": [each._asdict() for each in self.alternatives],
            "is_complete": self.is_complete,
        }

    def as_ctm(self, name: str, channel: int = 0) -> list[str]:
        """For each word: the recording, the channel from 1, start, length, word and confidence."""
        head = f"{'%20'.join(name.split())} {channel + 1}"
        return [
            f"{head} {start:.2f} {end - start:.2f} {text} {confidence:.2f}"
            for text, start, end, confidence in self.words or ()
        ]
