"""Using a model, whatever its family and whatever runs it."""

from harken.recognizer.aligning import Alignment
from harken.recognizer.recognizer import Recognizer, load
from harken.recognizer.stream import Stream
from harken.recognizer.transcript import Alternative, Segment, Transcript, Word

__all__ = [
    "Alignment",
    "Alternative",
    "Recognizer",
    "Segment",
    "Stream",
    "Transcript",
    "Word",
    "load",
]
