"""One channel of float samples, at the rate that the caller wants."""

from pathlib import Path

import numpy as np
import soxr
from numpy.typing import ArrayLike

from harken.audio.decoding import Source, decode, read_file
from harken.errors import ConfigError, DataError, UtteranceError

# Mixing and filtering overshoot a little; floats on the 16-bit scale are far beyond this.
_MAX_FLOAT_PEAK = 8
_ANTIPHASE_CORRELATION = -0.7  # below this, two channels hold one sound in opposite phase


def read(
    source: Source,
    sample_rate: int | None = None,
    channel: int | None = None,
    track: int | None = None,
) -> tuple[np.ndarray, int]:
    """Read an audio file of any usual format, or the sound of a video.

    Args:
        source: a path, or the bytes of a file.
        sample_rate: resample to this rate; None keeps the file's.
        channel: the channel to read, counted from 0; None mixes all channels.
        track: the audio track to read, counted from 0; None takes the file's default track.

    Returns:
        The (samples,) float32 waveform in [-1, 1], and its sample rate.
    """
    name = "the audio" if isinstance(source, bytes) else str(source)
    recording = decode(
        source if isinstance(source, bytes) else read_file(Path(source)), name, track
    )
    samples = to_mono(pick_channel(recording.samples, channel, name))
    if sample_rate is None or sample_rate == recording.rate:
        return samples, recording.rate
    return resample(samples, recording.rate, sample_rate).clip(-1, 1), sample_rate


def resample(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    """Resample a (samples,) float32 waveform from `rate` to `new_rate`, both in hertz."""
    if min(rate, new_rate) <= 0:
        raise ConfigError(f"Cannot resample from {rate} to {new_rate} Hz. Give positive rates.")
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


def pick_channel(samples: np.ndarray, channel: int | None, name: str) -> np.ndarray:
    """(frames, channels) to (frames, 1), or unchanged if `channel` is None."""
    if channel is None:
        return samples
    if not 0 <= channel < samples.shape[1]:
        raise UtteranceError(
            "no such channel",
            f"{name} has no channel {channel}. Choose from 0 to {samples.shape[1] - 1}.",
        )
    return samples[:, channel : channel + 1]


def to_mono(samples: np.ndarray) -> np.ndarray:
    """(frames, channels) of 16-bit integers or floats to (frames,) float32 in [-1, 1]."""
    mono = samples[:, 0] if samples.shape[1] == 1 else _downmix(samples)
    if samples.dtype.kind == "f":
        # Lossy codecs overshoot a little.
        return mono.clip(-1, 1).astype(np.float32, copy=False)
    scaled = mono.astype(np.float32)
    scaled *= 1 / 32768
    return scaled


def _downmix(samples: np.ndarray) -> np.ndarray:
    """Average the channels of (frames, channels), after inverting any that is in antiphase."""
    floats = samples.astype(np.float32, copy=False)
    centred = floats - floats.mean(axis=0) if len(floats) else floats
    energy = np.einsum("tc,tc->c", centred, centred).astype(np.float64)
    loudest = energy.argmax()
    threshold = _ANTIPHASE_CORRELATION * np.sqrt(energy * energy[loudest])
    is_antiphase = centred[:, loudest] @ centred < threshold
    if is_antiphase.any():
        # The first channel keeps its sign, whichever is the loudest in a block.
        floats = floats * np.where(is_antiphase == is_antiphase[0], 1, -1).astype(np.float32)
    return np.asarray(floats.mean(axis=1))


def from_array(array: ArrayLike) -> np.ndarray:
    """Convert a caller's samples to (frames,) float32. Of two axes, the shorter is the channels."""
    samples = np.asarray(array)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "if":
        raise DataError(
            f"Expected samples as floats or signed integers, with one or two axes, not "
            f"{samples.dtype} of shape {samples.shape}. harken.audio.read gives them."
        )
    if not samples.size:
        return np.empty(0, np.float32)
    peak = max(float(samples.max()), -float(samples.min()))
    if not peak <= (_MAX_FLOAT_PEAK if samples.dtype.kind == "f" else 32768):
        raise DataError(
            f"The {samples.dtype} samples reach {peak:g}. Scale floats to [-1, 1], and integers "
            "to 16 bits."
        )
    samples = samples.reshape(len(samples), -1)
    return to_mono(samples if len(samples) >= samples.shape[1] else samples.T)
