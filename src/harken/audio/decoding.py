"""Any supported file to its samples, refusing damage that libsndfile would let pass."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from harken.audio import containers, parts
from harken.audio.damage import damaged
from harken.audio.wav import WavLayout, wav_layout, with_true_size
from harken.errors import UtteranceError

SUFFIXES = frozenset(
    {"wav", "flac", "ogg", "oga", "opus", "mp3", "mp2", "sph", "nist", "aif", "aiff", "aifc"}
    | {"au", "snd", "caf", "w64", "rf64", "wave", "bwf"}
)
LOWEST_RATE, HIGHEST_RATE = 1_000, 768_000
MAX_SAMPLES = 2**31  # of all channels of a recording that is held whole

_BLOCK_SAMPLES = 2**20
_UNKNOWN_LENGTH = 2**62
_LOSSY_SLACK_SECONDS = 0.25
_SIXTEEN_BITS_OR_FEWER = {"PCM_16", "PCM_S8", "PCM_U8", "ULAW", "ALAW"}
_SUFFIX_OF_FORMAT = {"WAV": "wav", "FLAC": "flac", "OGG": "ogg", "MP3": "mp3"}

Source = str | os.PathLike[str] | bytes


class Recording(NamedTuple):
    """Decoded audio.

    Attributes:
        samples: (frames, channels); int16 where that loses nothing, else float32.
        suffix: the usual ending of files of this format, if it is one that most programs read.
    """

    samples: np.ndarray
    rate: int
    suffix: str | None


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        reason = "missing audio" if isinstance(error, FileNotFoundError) else "unreadable audio"
        cause = getattr(error, "strerror", error)
        raise UtteranceError(reason, f"{path}: {cause}. Check the path.") from None


class Blocks(NamedTuple):
    """A recording that is being decoded. `seconds` is what its first header says, if it says."""

    name: str
    rate: int
    suffix: str | None
    seconds: float | None
    blocks: Iterator[np.ndarray]  # as `Recording.samples`


def decode(data: bytes, name: str) -> Recording:
    """Decode a whole file, whatever its name says it is. Errors call it `name`."""
    if (layout := wav_layout(data, name)) and layout.is_pcm16:
        count = layout.size // (2 * layout.channels) * layout.channels
        samples = np.frombuffer(data, "<i2", count, layout.start)
        return Recording(samples.reshape(-1, layout.channels), _checked(layout.rate, name), "wav")
    found = open_blocks(io.BytesIO(data), data, name)
    blocks, room = [], MAX_SAMPLES
    for block in found.blocks:
        blocks.append(block)
        stated = (found.seconds or 0) * found.rate * block.shape[1]
        if (room := room - block.size) < 0 or stated > MAX_SAMPLES:
            detail = f"{name} has over {MAX_SAMPLES:,} samples. Cut it into shorter recordings."
            raise UtteranceError("too long", detail)
    blocks = blocks or [np.empty((0, 1), np.float32)]
    return Recording(blocks[0] if len(blocks) == 1 else np.concatenate(blocks), *found[1:3])


def open_blocks(stream: BinaryIO, data: Any, name: str) -> Blocks:
    """`data` is the same file as bytes or mapped, of which only the headers are read."""
    if format := containers.format_of(data):
        rate, seconds, blocks = containers.open_container(stream, data, format, name)
        return Blocks(name, _checked(rate, name), None, seconds, _finite(blocks, name))
    if (layout := wav_layout(data, name)) and layout.is_pcm16:
        seconds = layout.size / (2 * layout.channels) / _checked(layout.rate, name)
        return Blocks(name, layout.rate, "wav", seconds, _pcm16_blocks(stream, layout))
    if layout and (mended := with_true_size(data, layout)) is not data:
        stream = io.BytesIO(mended)
    files = _open_parts(stream, data, name)
    first = next(files)
    suffix = "opus" if first.subtype == "OPUS" else _SUFFIX_OF_FORMAT.get(first.format)
    rate, blocks = _checked(first.samplerate, name), _joined(first, files, data, name)
    seconds = first.frames / rate if first.frames < _UNKNOWN_LENGTH else None
    return Blocks(name, rate, suffix, seconds, _finite(blocks, name))


def _open_parts(stream: BinaryIO, data: Any, name: str) -> Iterator[soundfile.SoundFile]:
    whole, found = _open_with_libsndfile(stream, data, name), None
    if whole.format == "OGG" and not (found := parts.ogg_parts(data)):
        raise damaged(name, "it is cut short")
    if whole.subtype == "MPEG_LAYER_III" and whole.format == "MP3":
        found = parts.mp3_parts(data)
    if not found or (len(found) == 1 and not found[0].head):
        yield whole
        return
    whole.close()
    for part in found:
        yield _open_with_libsndfile(parts.PartFile(data, part), data, name)


def _joined(
    first: soundfile.SoundFile, others: Iterator[soundfile.SoundFile], data: Any, name: str
) -> Iterator[np.ndarray]:
    kind = first.samplerate, first.channels
    yield from _blocks(first, data, name)
    for file in others:
        if (file.samplerate, file.channels) != kind:
            raise damaged(name, "it joins recordings of different rates or channels")
        yield from _blocks(file, data, name)


def _checked(rate: int, name: str) -> int:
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
    frames, block = layout.size // (2 * layout.channels), _BLOCK_SAMPLES // layout.channels
    for at in range(0, frames, block):
        data = stream.read(2 * layout.channels * min(block, frames - at))
        yield np.frombuffer(data, "<i2").reshape(-1, layout.channels)


class _ForwardFile(soundfile.SoundFile):
    """soundfile seeks after each read, which upsets MP3 and fails on FLAC of unknown length."""

    def seekable(self) -> bool:
        return False

    def __init__(self, stream: BinaryIO | parts.PartFile) -> None:
        # Without the file's name, whose ending soundfile would take for its format.
        super().__init__(SimpleNamespace(seek=stream.seek, tell=stream.tell, read=stream.read))


def _open_with_libsndfile(
    stream: BinaryIO | parts.PartFile, data: bytes, name: str
) -> soundfile.SoundFile:
    if data[:7] == b"NIST_1A" and b"shorten" in data[:1024]:
        raise UtteranceError(
            "unreadable audio",
            f"{name} is SPHERE compressed with Shorten. Convert it with `sph2pipe -f wav`.",
        )
    try:
        return _ForwardFile(stream)
    except soundfile.LibsndfileError:
        raise UtteranceError(
            "damaged audio",
            f"{name} is {'damaged or not' if len(data) else 'empty, not'} WAV, FLAC, Ogg, Opus, "
            "MP3, SPHERE, m4a, webm or video. Copy or convert it again.",
        ) from None


def _blocks(file: soundfile.SoundFile, data: bytes, name: str) -> Iterator[np.ndarray]:
    """In blocks, so that a damaged length in the header cannot claim all memory."""
    with file:
        dtype = "int16" if file.subtype in _SIXTEEN_BITS_OR_FEWER else "float32"
        size, count, is_full = min(file.frames + 1, _BLOCK_SAMPLES // file.channels), 0, True
        while is_full:
            try:
                block = file.read(size, dtype, always_2d=True)
            except soundfile.LibsndfileError as error:
                raise damaged(name, f"decoding failed ({error.error_string.rstrip('.')})") from None
            count, is_full = count + len(block), len(block) == size
            yield block
        if _is_cut_short(file, data, count):
            raise damaged(name, f"it is cut short, at {count / file.samplerate:.2f} s")


def _is_cut_short(file: soundfile.SoundFile, data: bytes, decoded: int) -> bool:
    promised = file.frames if file.frames < _UNKNOWN_LENGTH else 0
    if file.format == "NIST":
        count = re.search(rb"sample_count -i (\d+)", data[:1024])
        # Some corpora count the samples of all channels together.
        return (
            count is not None
            and int(count[1]) not in (decoded, decoded * file.channels)
            and int(count[1]) > decoded
        )
    if file.format == "MP3" and file.subtype != "MPEG_LAYER_III":  # whose length is a guess
        return False
    slack = _LOSSY_SLACK_SECONDS * file.samplerate if file.format in ("MP3", "OGG") else 0
    return decoded < promised - slack
