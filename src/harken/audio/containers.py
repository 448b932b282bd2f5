"""The sound of m4a, webm and video files, through PyAV."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from harken.errors import ConfigError, UtteranceError, import_extra

SUFFIXES = frozenset(
    {"m4a", "m4b", "aac", "mp4", "m4v", "mov", "3gp", "webm", "mkv", "mka", "avi", "wma", "wmv"}
    | {"amr", "flv", "mpg", "mpeg"}
)
# FFmpeg is told the format, and never guesses: some of its others are lists of files to open.
_FORMATS = {
    rb"....(ftyp|moov|mdat|wide)": "mov",
    rb"\x1a\x45\xdf\xa3": "matroska",
    rb"RIFF....AVI ": "avi",
    rb"\x30\x26\xb2\x75": "asf",
    rb"\xff[\xf0\xf1\xf8\xf9]": "aac",
    rb"#!AMR": "amr",
    rb"FLV\x01": "flv",
    rb"\x00\x00\x01\xba": "mpeg",
}
_SLACK_SECONDS = 1


def format_of(start: bytes) -> str | None:
    return next((name for mark, name in _FORMATS.items() if re.match(mark, start, re.DOTALL)), None)


def open_container(
    stream: BinaryIO, format: str, name: str
) -> tuple[int, float | None, Iterator[np.ndarray]]:
    """The first sound track's rate, stated seconds, and (frames, channels) blocks."""
    try:
        av = import_extra("av", "video", f"Reading {name}")
    except ConfigError as error:
        raise UtteranceError("unreadable audio", str(error)) from None
    try:
        container = av.open(stream, "r", format, metadata_errors="ignore")
    except (av.FFmpegError, OSError, ValueError) as error:
        raise _damaged(name, error) from None
    if not container.streams.audio or not (track := container.streams.audio[0]).codec_context:
        container.close()
        raise UtteranceError("unreadable audio", f"{name} has no sound. Check the file.")
    # Other formats only estimate it.
    seconds = (
        float(track.duration * track.time_base) if format == "mov" and track.duration else None
    )
    return track.rate, seconds, _blocks(av, container, track, seconds, name)


def _blocks(
    av: Any, container: Any, track: Any, seconds: float | None, name: str
) -> Iterator[np.ndarray]:
    rate, count = track.rate, 0
    converter = av.AudioResampler("flt", rate=rate, frame_size=2**16)
    try:
        with container:
            frames = container.decode(track)
            while True:
                frame = next(frames, None)  # None empties the converter
                for each in converter.resample(frame):
                    count += each.samples
                    yield each.to_ndarray().reshape(each.samples, -1)
                if frame is None:
                    break
    except (av.FFmpegError, OSError, ValueError) as error:
        raise _damaged(name, error) from None
    if count / rate < (seconds or 0) - _SLACK_SECONDS:
        raise _damaged(name, f"it is cut short, at {count / rate:.2f} s")


def _damaged(name: str, cause: object) -> UtteranceError:
    cause = getattr(cause, "strerror", None) or cause
    return UtteranceError("damaged audio", f"{name}: {cause}. Copy or convert it again.")
