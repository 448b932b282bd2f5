"""Transcribing, streaming and aligning with a model of any family, on any back end."""

from harken.recognizer.aligning import Alignment
from harken.recognizer.recognizer import Recognizer, load
from harken.recognizer.stream import Stream
from harken.recognizer.subtitles import SubtitleLimits
from harken.recognizer.transcript import Alternative, Segment, Transcript, Turn, Word
from harken.search.scores import SegmentScores

__all__ = [
    "Alignment",
    "Alternative",
    "Recognizer",
    "Segment",
    "SegmentScores",
    "Stream",
    "SubtitleLimits",
    "Transcript",
    "Turn",
    "Word",
    "load",
]
