"""Features of samples that arrive piece by piece."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harken.errors import ConfigError, DataError
from harken.features.signals import Seed, check_finite, one_channel
from harken.features.spectral import prepare


class FeatureStream:
    """Computes features as samples arrive, bit for bit those of the whole recording.

    `kind` is "fbank", "mfcc" or "spectrogram"; the other arguments are those of that function.
    """

    def __init__(self, kind: str, sample_rate: float, *, seed: Seed = None, **options: Any) -> None:
        self._spectra = prepare(kind, **{"sample_frequency": sample_rate, **options})
        self._options = self._spectra.analysis.options
        if self._options.subtract_mean or self._options.sample_frequency != sample_rate:
            raise ConfigError(
                "A stream can neither subtract the whole recording's mean nor resample. Leave out "
                "subtract_mean, and give samples at sample_frequency."
            )
        self._random = np.random.default_rng(seed)
        self._buffer = np.empty(0, np.float32)  # the most recent samples
        self._noise = np.empty(0, np.int64)  # dither offsets, from the next frame's group on
        self._received = self._emitted = 0
        self._is_finished = False

    def accept(self, samples: ArrayLike) -> np.ndarray:
        """Take the next samples, and return the (frames, values) that they complete."""
        if self._is_finished:
            raise DataError("This stream is finished. Make a new one for more samples.")
        signal, scale = one_channel(samples)
        check_finite(signal)
        self._buffer = np.concatenate([self._buffer, signal.astype(np.float32) * scale])
        self._received += len(signal)
        options = self._options
        complete = (self._received - options.first_sample - options.window_size) // options.hop + 1
        return self._frames_until(min(complete, options.frames(self._received)))

    def finish(self) -> np.ndarray:
        """End the stream, and return the frames that reach past its end, unless `snip_edges`."""
        self._is_finished = True
        return self._frames_until(self._options.frames(self._received))

    def _frames_until(self, end: int) -> np.ndarray:
        if end <= self._emitted:
            return np.empty((0, self._spectra.analysis.size), np.float32)
        # Dither is drawn for groups of frames, so a group that was begun is computed again.
        options, group, total = self._options, self._spectra.GROUP, self._received
        first = self._emitted - self._emitted % group
        fresh = self._spectra.draw_noise(self._random, end - first - group * len(self._noise))
        noise = np.concatenate([self._noise, fresh])
        start = first * options.hop + options.first_sample
        indices = start + np.arange((end - first - 1) * options.hop + options.window_size)
        indices = np.minimum(indices % (2 * total), (-1 - indices) % (2 * total))  # mirrored
        samples = self._buffer[indices - (total - len(self._buffer))]
        frames = self._spectra(samples, 1, end - first, noise)[self._emitted - first :]
        self._emitted, self._noise = end, noise[(end - first) // group :]
        self._buffer = self._buffer[-(group + 2) * options.hop - 2 * options.window_size :]
        return frames
