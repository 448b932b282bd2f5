"""Faint noise in place of digital silence, which most models never saw in training."""

from typing import Literal

import numpy as np

# Where noise is added: in digital silence, and perhaps also after audio that stops on a word.
Noise = Literal["nowhere", "in silence", "in silence and after"]

_LEVEL = 4 / 2**15
_MIN_SILENCE_SECONDS = 0.002  # ordinary audio has short runs of zeros too
_CUT_OFF_SECONDS, _TAIL_SECONDS = 0.05, 0.3


class ComfortNoise:
    """Seeded noise that is the same however the samples are split."""

    def __init__(self, rate: int) -> None:
        self._rate, self._random = rate, np.random.default_rng(0)
        self._trailing_zeros = round(_MIN_SILENCE_SECONDS * rate)

    def fill(self, samples: np.ndarray) -> np.ndarray:
        if not len(samples):
            return samples
        indices = np.flatnonzero(samples == 0)
        # Each run of zeros is counted from its start, which may lie in an earlier block.
        starts = np.where(np.diff(indices, prepend=-1) > 1, indices, -self._trailing_zeros)
        run_lengths = indices + 1 - np.maximum.accumulate(starts)
        self._trailing_zeros = int(run_lengths[-1]) if samples[-1] == 0 else 0
        silent = indices[run_lengths >= _MIN_SILENCE_SECONDS * self._rate]
        filled = samples.copy()
        filled[silent] = self._noise(len(silent))
        return filled

    def after_speech(self, pause: float) -> np.ndarray:
        """Return a tail if the audio stops right after speech, since models emit words late."""
        return self._noise(round(_TAIL_SECONDS * self._rate) if pause < _CUT_OFF_SECONDS else 0)

    def _noise(self, count: int) -> np.ndarray:
        return self._random.normal(0, _LEVEL, count).astype(np.float32)
