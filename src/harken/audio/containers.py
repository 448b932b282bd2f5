"""The sound of m4a, webm and video files, through PyAV."""

import re
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO

import numpy as np

from harken.audio.damage import damaged
from harken.audio.parts import after_tag
from harken.errors import ConfigError, UtteranceError, import_extra

SUFFIXES = frozenset(
    {"m4a", "m4b", "aac", "mp4", "m4v", "mov", "3gp", "webm", "mkv", "mka", "avi", "wma", "wmv"}
    | {"amr", "flv", "mpg", "mpeg", "ts", "mts", "m2ts", "ogv", "spx"}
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
    rb"(G.{187}){3}G|(....G.{187}){3}": "mpegts",
    rb"OggS.{24}(\x7fFLAC|Speex|\x80theora|fishead)": "ogg",
}
_START_BYTES, _BLOCK_FRAMES = 1024, 2**16
_SLACK_SECONDS = 1
# Smaller gaps in the timestamps are jitter. Past the sum, they are a clock that was set anew.
_LEAST_GAP_SECONDS, _MOST_GAPS_SECONDS = 0.2, 600


def format_of(data: Any) -> str | None:
    start = data[(at := after_tag(data)) : at + _START_BYTES]
    return next((name for mark, name in _FORMATS.items() if re.match(mark, start, re.DOTALL)), None)


def open_container(
    stream: BinaryIO, data: Any, format: str, name: str
) -> tuple[int, float | None, Iterator[np.ndarray]]:
    """The first sound track's rate, stated seconds, and (frames, channels) blocks."""
    try:
        av = import_extra("av", "video", f"Reading {name}")
    except ConfigError as error:
        raise UtteranceError("unreadable audio", str(error)) from None
    if format == "matroska" and _matroska_size(data[:_START_BYTES]) > len(data):
        raise damaged(name, "it is cut short")
    # Before version 19, a title that is not UTF-8 would be an error.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        container = av.open(stream, "r", format, **lenient)
    except (av.FFmpegError, OSError, ValueError) as error:
        raise damaged(name, error) from None
    if not container.streams.audio or not (track := container.streams.audio[0]).codec_context:
        container.close()
        raise UtteranceError("unreadable audio", f"{name} has no sound. Check the file.")
    # Other formats only estimate it.
    is_stated = format == "mov" and track.duration
    seconds = float(track.duration * track.time_base) if is_stated else None
    return track.rate, seconds, _blocks(av, container, track, seconds, name)


def _matroska_size(start: bytes) -> int:
    """Where the header says that the segment ends; 0 if a live recorder left that open."""
    at = start.find(b"\x18\x53\x80\x67") + 4
    if not 4 <= at < len(start):
        return 0
    width = 9 - start[at].bit_length()
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(start[at : at + width]) & unknown
    return 0 if size == unknown else at + width + size


def _blocks(
    av: Any, container: Any, track: Any, seconds: float | None, name: str
) -> Iterator[np.ndarray]:
    rate, count = track.rate, 0
    try:
        with container:
            frames = _with_silence(av, container.decode(track), (container.start_time or 0) / 1e6)
            for each in _converted(av, frames, rate):
                count += each.samples
                yield each.to_ndarray().reshape(each.samples, -1)
    except (av.FFmpegError, OSError, ValueError) as error:
        raise damaged(name, error) from None
    if count / rate < (seconds or 0) - _SLACK_SECONDS:
        raise damaged(name, f"it is cut short, at {count / rate:.2f} s")


def _with_silence(av: Any, frames: Iterator[Any], reached: float) -> Iterator[Any]:
    """Where the sound starts late or pauses, so that subtitles keep time with the picture."""
    filled = 0.0
    for frame in frames:
        gap = 0 if frame.time is None else frame.time - reached
        if _LEAST_GAP_SECONDS < gap < _MOST_GAPS_SECONDS - filled:
            filled += gap
            for left in range(round(gap * frame.rate), 0, -_BLOCK_FRAMES):
                zeros = np.zeros((frame.layout.nb_channels, min(left, _BLOCK_FRAMES)), np.float32)
                silence = av.AudioFrame.from_ndarray(zeros, "fltp", frame.layout)
                silence.rate = frame.rate
                yield silence
        reached += gap * (abs(gap) > _LEAST_GAP_SECONDS) + frame.samples / frame.rate
        frame.pts = None
        yield frame


def _converted(av: Any, frames: Iterator[Any], rate: int) -> Iterator[Any]:
    """To interleaved floats with the first frame's channels, which a broadcast may change."""
    layout = None
    for (_, own, _), run in groupby(
        frames, lambda each: (each.format.name, each.layout, each.rate)
    ):
        layout = layout or own
        converter = av.AudioResampler("flt", layout, rate, _BLOCK_FRAMES)
        for frame in chain(run, [None]):  # None empties the converter
            yield from converter.resample(frame)
