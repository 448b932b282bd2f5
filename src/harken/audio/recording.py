"""The result types and errors that all decoders share."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from harken.errors import UtteranceError


class Recording(NamedTuple):
    """Decoded audio.

    Attributes:
        samples: (frames, channels); int16 where that loses nothing, else float32.
        suffix: the usual ending of files of this format, if it is one that most programs read.
    """

    samples: np.ndarray
    rate: int
    suffix: str | None


class Blocks(NamedTuple):
    """A recording that is being decoded. `seconds` is the duration in its first header, if any."""

    name: str
    rate: int
    channels: int
    suffix: str | None
    seconds: float | None
    blocks: Iterator[np.ndarray]  # as `Recording.samples`


def without_name(stream: BinaryIO) -> Any:
    """Hide a file's name, from whose suffix a decoder would guess the format."""
    return SimpleNamespace(seek=stream.seek, tell=stream.tell, read=stream.read)


def damaged(name: str, cause: object) -> UtteranceError:
    """Make the error for a damaged file. `cause` is a phrase or a decoder's exception."""
    cause = getattr(cause, "strerror", None) or cause
    return UtteranceError("damaged audio", f"{name}: {cause}. Copy or convert it again.")


def not_audio(name: str, data: Any) -> UtteranceError:
    fault = "damaged, or no audio or video file" if len(data) else "empty"
    return UtteranceError("damaged audio", f"{name} is {fault}. Copy or convert it again.")


def check_track(number: int, count: int, name: str) -> None:
    if not 0 <= number < count:
        choice = "It has only track 0" if count == 1 else f"Choose from 0 to {count - 1}"
        raise UtteranceError("no such track", f"{name} has no audio track {number}. {choice}.")
