"""Plain PCM and FLAC through libsndfile, refusing damage that it would let pass."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import soundfile

from harken.audio.recording import Blocks, damaged, not_audio, without_name
from harken.errors import UtteranceError

BLOCK_SAMPLES = 2**20
_MAGIC = b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b".snd", b"dns.", b"caff", b"fLaC", b"NIST"
_SIXTEEN_BITS_OR_FEWER = {"PCM_16", "PCM_S8", "PCM_U8", "ULAW", "ALAW"}
_PLAIN = _SIXTEEN_BITS_OR_FEWER | {"PCM_24", "PCM_32", "FLOAT", "DOUBLE"}
_PLAIN |= {f"NMS_ADPCM_{rate}" for rate in (16, 24, 32)}  # which FFmpeg lacks
_SUFFIX_OF_FORMAT = {"WAV": "wav", "FLAC": "flac"}
_UNKNOWN_LENGTH = 2**62


class _ForwardFile(soundfile.SoundFile):
    """soundfile seeks after each read, which fails on FLAC of unknown length."""

    def seekable(self) -> bool:
        return False


def open_plain(stream: BinaryIO, data: Any, name: str) -> Blocks | None:
    """Open PCM or FLAC audio. Return None if the file holds another format."""
    if (magic := data[:4]) not in _MAGIC:
        return None
    if magic == b"NIST" and b"shorten" in data[:1024]:
        raise UtteranceError(
            "unreadable audio",
            f"{name} is SPHERE compressed with Shorten. Convert it with `sph2pipe -f wav`.",
        )
    try:
        file = _ForwardFile(without_name(stream))
    except soundfile.LibsndfileError:
        if magic in (b"fLaC", b"NIST"):
            raise not_audio(name, data) from None
        return None
    if file.subtype not in _PLAIN:
        file.close()
        return None
    rate, suffix = file.samplerate, _SUFFIX_OF_FORMAT.get(file.format)
    seconds = file.frames / rate if file.frames < _UNKNOWN_LENGTH else None
    return Blocks(name, rate, file.channels, suffix, seconds, _blocks(file, data, name))


def _blocks(file: soundfile.SoundFile, data: bytes, name: str) -> Iterator[np.ndarray]:
    """Read in blocks, so that a damaged length in the header cannot claim all memory."""
    with file:
        dtype = "int16" if file.subtype in _SIXTEEN_BITS_OR_FEWER else "float32"
        size, count, is_full = min(file.frames + 1, BLOCK_SAMPLES // file.channels), 0, True
        while is_full:
            try:
                block = file.read(size, dtype, always_2d=True)
            except soundfile.LibsndfileError as error:
                raise damaged(name, f"decoding failed ({error.error_string.rstrip('.')})") from None
            count, is_full = count + len(block), len(block) == size
            yield block
        if _is_truncated(file, data, count):
            raise damaged(name, f"it is cut short, at {count / file.samplerate:.2f} s")


def _is_truncated(file: soundfile.SoundFile, data: bytes, decoded: int) -> bool:
    if file.format != "NIST":
        return bool(decoded < file.frames < _UNKNOWN_LENGTH)
    count = re.search(rb"sample_count -i (\d+)", data[:1024])
    # Some corpora count the samples of all channels together.
    return count is not None and decoded < int(count[1]) != decoded * file.channels
