"""WAV files inside archives."""

import struct
from typing import NamedTuple

import numpy as np

from harken.audio import decoding
from harken.audio.wav import is_placeholder
from harken.errors import DataError, UtteranceError
from harken.kaldi.tokens import Reader

MARKS = (b"RIFF", b"RIFX")
_LOUDEST_FLOAT = 4  # a little over 1 is clipped; far over it, the scale is another
_HEADER = struct.Struct("<4sI4s4sIHHIIHH4sI")


class Wave(NamedTuple):
    """(channels, samples): int16, or floats in [-1, 1], as a file with more bits gives them."""

    samples: np.ndarray
    sample_rate: int


def read_wave_file(reader: Reader) -> bytes:
    """The bytes of the WAV file that comes next."""
    header = reader.peek(12)
    if header[:4] not in MARKS or header[8:] != b"WAVE":
        reader.expected("a WAV file")
    size = int.from_bytes(header[4:8], "little" if header[:4] == b"RIFF" else "big")
    # A file of its own, or a converter's output, may well have the size wrong.
    if reader.offset == 0 or is_placeholder(size):
        return reader.rest()
    return reader.array(size + 8, np.uint8, "a WAV file").tobytes()


def read_wave(reader: Reader) -> Wave:
    start = reader.offset
    try:
        samples, rate, _ = decoding.decode(read_wave_file(reader), "the recording")
    except UtteranceError as error:
        reader.fail(error.detail, start)
    return Wave(np.array(samples.T), rate)


def wave_bytes(wave: Wave) -> bytes:
    samples, rate = np.atleast_2d(wave.samples), int(wave.sample_rate)
    if samples.ndim != 2 or not 0 < len(samples) <= 256 or not np.isfinite(samples).all():
        raise DataError(f"a wave needs finite (channels, samples), not {samples.shape}.")
    if samples.dtype.kind == "f":
        if (peak := np.abs(samples).max(initial=0)) > _LOUDEST_FLOAT:
            raise DataError(f"floats lie in [-1, 1], and these reach {peak:g}. Convert to int16.")
        samples = np.rint(samples * np.float32(32768))
    data = samples.T.clip(-32768, 32767).astype("<i2").tobytes()
    frame = 2 * len(samples)
    form = b"fmt ", 16, 1, len(samples), rate, rate * frame, frame, 16
    return _HEADER.pack(b"RIFF", 36 + len(data), b"WAVE", *form, b"data", len(data)) + data
