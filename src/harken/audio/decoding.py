"""Choosing the decoder for a file, and limiting how much audio is held in memory."""

import io
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from harken.audio.headers import id3_size
from harken.audio.plain import BLOCK_SAMPLES, open_plain
from harken.audio.recording import Blocks, Recording, check_track, damaged
from harken.audio.wav import WavLayout, wav_layout, with_true_size
from harken.errors import UtteranceError

SUFFIXES = frozenset(
    {"wav", "flac", "ogg", "oga", "opus", "mp3", "mp2", "sph", "nist", "aif", "aiff", "aifc"}
    | {"au", "snd", "caf", "w64", "rf64", "wave", "bwf"}
)
# These count as recordings in a folder, but not in a shard, where such a field may be anything.
OTHER_SUFFIXES = frozenset(
    {"m4a", "m4b", "aac", "mp4", "m4v", "mov", "3gp", "webm", "mkv", "mka", "avi", "wma", "wmv"}
    | {"amr", "flv", "mpg", "mpeg", "ts", "mts", "m2ts", "ogv", "spx", "ac3", "ape", "wv", "mxf"}
)
LOWEST_RATE, HIGHEST_RATE = 1_000, 768_000
MAX_SAMPLES = 2**31  # over all channels of a recording that is decoded whole
# This many samples or bytes may be loaded before the whole recording is known to fit.
_MAX_UNCHECKED = 2**26

Source = str | os.PathLike[str] | bytes


def read_file(path: Path) -> bytes:
    """Read a recording's bytes, first checking the stated length if the file is large."""
    try:
        with path.open("rb") as stream:
            if os.fstat(stream.fileno()).st_size > _MAX_UNCHECKED:
                with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
                    _stated_samples(open_blocks(stream, view, str(path)))
                stream.seek(0)
            return stream.read()
    except UtteranceError:
        raise
    except (OSError, ValueError) as error:
        reason = "missing audio" if isinstance(error, FileNotFoundError) else "unreadable audio"
        cause = getattr(error, "strerror", error)
        raise UtteranceError(reason, f"{path}: {cause}. Check the path.") from None


def decode(data: bytes, name: str, track: int | None = None) -> Recording:
    """Decode a whole file, detecting its format from the content. Errors call it `name`."""
    if (layout := wav_layout(data, name)) and layout.is_pcm16 and not track:
        count = _within_limit(layout.size // (2 * layout.channels) * layout.channels, name)
        samples = np.frombuffer(data, "<i2", count, layout.start)
        return Recording(
            samples.reshape(-1, layout.channels), _checked_rate(layout.rate, name), "wav"
        )
    source = open_blocks(io.BytesIO(data), data, name, track)
    max_kept, count, blocks = _stated_samples(source) + _MAX_UNCHECKED, 0, []
    for block in source.blocks:
        count = _within_limit(count + block.size, name)
        if count <= max_kept:
            blocks.append(block)
    if count > max_kept:  # the first pass only counted the samples, and showed that they fit
        blocks = list(open_blocks(io.BytesIO(data), data, name, track).blocks)
    blocks = blocks or [np.empty((0, 1), np.float32)]
    samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    return Recording(samples, source.rate, source.suffix)


def _stated_samples(source: Blocks) -> int:
    return _within_limit(round((source.seconds or 0) * source.rate) * source.channels, source.name)


def _within_limit(count: int, name: str) -> int:
    if count > MAX_SAMPLES:
        detail = f"{name} has over {MAX_SAMPLES:,} samples. Cut it into shorter recordings."
        raise UtteranceError("too long", detail)
    return count


def open_blocks(stream: BinaryIO, data: Any, name: str, track: int | None = None) -> Blocks:
    """Start decoding `stream`. `data` is the same file as bytes or a map, for reading headers."""
    if (tag := id3_size(data)) and data[tag : tag + 4] in (b"RIFF", b"fLaC"):
        return open_blocks(io.BytesIO(bare := data[tag:]), bare, name, track)._replace(suffix=None)
    source = None
    if (layout := wav_layout(data, name)) and layout.is_pcm16:
        seconds = layout.size / (2 * layout.channels) / _checked_rate(layout.rate, name)
        blocks = _pcm16_blocks(stream, layout)
        source = Blocks(name, layout.rate, layout.channels, "wav", seconds, blocks)
    elif not layout or layout.is_plain:
        if layout and (repaired := with_true_size(data, layout)) is not data:
            stream = io.BytesIO(repaired)
        source = open_plain(stream, data, name)
    if source:
        check_track(track or 0, 1, name)
    else:
        from harken.audio.containers import open_container  # loads FFmpeg

        source = open_container(stream, data, name, track)
    _checked_rate(source.rate, name)
    return source._replace(blocks=_finite(source.blocks, name))


def _checked_rate(rate: int, name: str) -> int:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise damaged(name, f"its header gives a rate of {rate} Hz")
    return rate


def _finite(blocks: Iterator[np.ndarray], name: str) -> Iterator[np.ndarray]:
    for block in blocks:
        if block.dtype.kind == "f" and not np.isfinite(block).all():
            raise damaged(name, "some samples are NaN or infinite")
        yield block


def _pcm16_blocks(stream: BinaryIO, layout: WavLayout) -> Iterator[np.ndarray]:
    stream.seek(layout.start)
    frames, block = layout.size // (2 * layout.channels), BLOCK_SAMPLES // layout.channels
    for start in range(0, frames, block):
        data = stream.read(2 * layout.channels * min(block, frames - start))
        yield np.frombuffer(data, "<i2").reshape(-1, layout.channels)
