"""Using a model, whatever its family and whatever runs it."""

from harken.recognizer.recognizer import Recognizer, load
from harken.recognizer.transcript import Alternative, Transcript, Word

__all__ = ["Alternative", "Recognizer", "Transcript", "Word", "load"]
