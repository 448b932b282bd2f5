"""Faint noise for digital silence, which most models have never heard."""

from typing import Literal

import numpy as np

# What a model gets: in digital silence, and perhaps also after audio that stops on a word.
Noise = Literal["nowhere", "in silence", "in silence and after"]

_LEVEL = 4 / 2**15
_SHORTEST_SILENCE_SECONDS = 0.002  # sound, too, has samples that are 0
_CUT_OFF_SECONDS, _TAIL_SECONDS = 0.05, 0.3


class ComfortNoise:
    """It is seeded, and the same for any split of the samples."""

    def __init__(self, rate: int) -> None:
        self._rate, self._random = rate, np.random.default_rng(0)
        self._zeros = round(_SHORTEST_SILENCE_SECONDS * rate)  # in a row, at the end so far

    def fill(self, samples: np.ndarray) -> np.ndarray:
        if not len(samples):
            return samples
        places = np.flatnonzero(samples == 0)
        # Each run of zeros is counted from its first place, which may lie in earlier samples.
        firsts = np.where(np.diff(places, prepend=-1) > 1, places, -self._zeros)
        zeros = places + 1 - np.maximum.accumulate(firsts)
        self._zeros = int(zeros[-1]) if samples[-1] == 0 else 0
        silent, filled = places[zeros >= _SHORTEST_SILENCE_SECONDS * self._rate], samples.copy()
        filled[silent] = self._noise(len(silent))
        return filled

    def after_speech(self, pause: float) -> np.ndarray:
        """For audio that ends so long after its speech: a model writes a word after its sound."""
        return self._noise(round(_TAIL_SECONDS * self._rate) if pause < _CUT_OFF_SECONDS else 0)

    def _noise(self, count: int) -> np.ndarray:
        return self._random.normal(0, _LEVEL, count).astype(np.float32)
