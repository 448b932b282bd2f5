"""Harken: speech recognition on PyTorch.

Everything is imported on first use, so that `import harken` is instant.
"""

import gc
import importlib
import os
from typing import TYPE_CHECKING, Any

from harken.errors import HarkenError

if TYPE_CHECKING:
    from harken.recognizer import Recognizer, Transcript, Word, load
    from harken.search import DecodeOptions

__version__ = "0.1.0"
__all__ = ["DecodeOptions", "HarkenError", "Recognizer", "Transcript", "Word", "load"]

_HOMES = {
    "DecodeOptions": "search",
    "Recognizer": "recognizer",
    "Transcript": "recognizer",
    "Word": "recognizer",
    "load": "recognizer",
}
_PACKAGES = {
    "audio",
    "collate",
    "corpus",
    "evaluation",
    "export",
    "features",
    "importers",
    "kaldi",
    "losses",
    "serve",
    "streamdata",
    "tasks",
    "text",
}

# A forked worker must never collect its parent's garbage: freeing an FFmpeg filter graph waits for
# threads that only the parent has. The quick collection before keeps the next from coming too soon.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: gc.collect(0), after_in_child=gc.freeze)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"harken.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return importlib.import_module(f"harken.{name}")
    raise AttributeError(f"module 'harken' has no attribute {name!r}")
