"""Features of samples that arrive piece by piece."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harken.errors import ConfigError, DataError
from harken.features.signals import Seed, check_finite, one_channel
from harken.features.spectral import prepare


class FeatureStream:
    """Gives, bit for bit and for any split of the samples, the frames of the whole recording.

    Args:
        kind: fbank, mfcc or spectrogram. The rest is as for the function of that name.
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
        self._kept = np.empty(0, np.float32)  # the last of the samples received
        self._noise = np.empty(0, np.int64)  # for the groups from that of the next frame on
        self._received = self._given = 0
        self._is_finished = False

    def accept(self, samples: ArrayLike) -> np.ndarray:
        """The (frames, values) that these samples complete."""
        if self._is_finished:
            raise DataError("This stream is finished. Make a new one for more samples.")
        signal, scale = one_channel(samples)
        check_finite(signal)
        self._kept = np.concatenate([self._kept, signal.astype(np.float32) * scale])
        self._received += len(signal)
        options = self._options
        whole = (self._received - options.first_sample - options.window_size) // options.hop + 1
        return self._frames_until(min(whole, options.frames(self._received)))

    def finish(self) -> np.ndarray:
        """The frames that reach past the end, of which there are none with `snip_edges`."""
        self._is_finished = True
        return self._frames_until(self._options.frames(self._received))

    def _frames_until(self, end: int) -> np.ndarray:
        if end <= self._given:
            return np.empty((0, self._spectra.analysis.size), np.float32)
        # Dither is drawn for groups of frames, so a group that was begun is computed again.
        options, group, total = self._options, self._spectra.GROUP, self._received
        first = self._given - self._given % group
        fresh = self._spectra.draw_noise(self._random, end - first - group * len(self._noise))
        noise = np.concatenate([self._noise, fresh])
        start = first * options.hop + options.first_sample
        places = start + np.arange((end - first - 1) * options.hop + options.window_size)
        places = np.minimum(places % (2 * total), (-1 - places) % (2 * total))  # mirrored
        samples = self._kept[places - (total - len(self._kept))]
        frames = self._spectra(samples, 1, end - first, noise)[self._given - first :]
        self._given, self._noise = end, noise[(end - first) // group :]
        self._kept = self._kept[-(group + 2) * options.hop - 2 * options.window_size :]
        return frames
