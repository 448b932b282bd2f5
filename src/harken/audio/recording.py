"""What every decoder gives, and the errors that they share."""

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
    """A recording that is being decoded. `seconds` is what its first header says, if it says."""

    name: str
    rate: int
    channels: int
    suffix: str | None
    seconds: float | None
    blocks: Iterator[np.ndarray]  # as `Recording.samples`


def nameless(stream: BinaryIO) -> Any:
    """Without the file's name, whose ending a decoder would take for its format."""
    return SimpleNamespace(seek=stream.seek, tell=stream.tell, read=stream.read)


def damaged(name: str, cause: object) -> UtteranceError:
    """`cause` is a phrase, or a decoder's exception."""
    cause = getattr(cause, "strerror", None) or cause
    return UtteranceError("damaged audio", f"{name}: {cause}. Copy or convert it again.")


def not_audio(name: str, data: Any) -> UtteranceError:
    fault = "damaged, or no audio or video file" if len(data) else "empty"
    return UtteranceError("damaged audio", f"{name} is {fault}. Copy or convert it again.")


def check_track(number: int, count: int, name: str) -> None:
    if not 0 <= number < count:
        choice = "It has only track 0" if count == 1 else f"Choose from 0 to {count - 1}"
        raise UtteranceError("no such track", f"{name} has no audio track {number}. {choice}.")
