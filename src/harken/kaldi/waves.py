"""WAV files inside archives."""

import struct
from typing import NamedTuple

import numpy as np

from harken.audio import decoding
from harken.audio.wav import is_placeholder
from harken.errors import DataError, UtteranceError
from harken.kaldi.tokens import Reader

MAGICS = (b"RIFF", b"RIFX")
_MAX_FLOAT_PEAK = 4  # peaks a little over 1 are clipped; far over it, the scale is wrong
_HEADER = struct.Struct("<4sI4s4sIHHIIHH4sI")


class Wave(NamedTuple):
    """A recording as a value of a Kaldi table.

    Attributes:
        samples: (channels, samples), as int16, or as floats in [-1, 1] from a file with more bits.
        sample_rate: in Hz.
    """

    samples: np.ndarray
    sample_rate: int


def read_wave_file(reader: Reader) -> bytes:
    """Return the bytes of the WAV file that comes next."""
    header = reader.peek(12)
    if header[:4] not in MAGICS or header[8:] != b"WAVE":
        reader.expected("a WAV file")
    size = int.from_bytes(header[4:8], "little" if header[:4] == b"RIFF" else "big")
    # Outside an archive, or from a converter that writes to a pipe, the size may be wrong.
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
        if (peak := np.abs(samples).max(initial=0)) > _MAX_FLOAT_PEAK:
            raise DataError(f"floats lie in [-1, 1], and these reach {peak:g}. Convert to int16.")
        samples = np.rint(samples * np.float32(32768))
    data = samples.T.clip(-32768, 32767).astype("<i2").tobytes()
    frame_bytes = 2 * len(samples)
    fmt_chunk = b"fmt ", 16, 1, len(samples), rate, rate * frame_bytes, frame_bytes, 16
    return _HEADER.pack(b"RIFF", 36 + len(data), b"WAVE", *fmt_chunk, b"data", len(data)) + data
