"""Kaldi's `apply-cmvn-online`: each frame is normalised by those up to it."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from harken.features.cmvn import window_sums
from harken.settings import Settings


class OnlineCmvnOptions(Settings):
    """Where the window is not yet full, the speaker's and then the corpus's statistics fill in."""

    cmn_window: int = Field(600, ge=1, le=10**9)
    speaker_frames: int = Field(600, ge=0)
    global_frames: int = Field(200, ge=0)
    norm_means: bool = True
    norm_vars: bool = False

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if self.norm_vars and not self.norm_means:
            raise ValueError("norm_vars needs norm_means")
        return self


def online_cmvn(
    frames: np.ndarray, speaker: np.ndarray, corpus: np.ndarray, options: OnlineCmvnOptions
) -> np.ndarray:
    """`speaker` and `corpus` are as from `cmvn_stats`; the first may be of no frames."""
    if not options.norm_means:
        return frames
    ends = np.arange(1, len(frames) + 1)
    starts = (ends - options.cmn_window).clip(min=0)
    counts = (ends - starts)[:, None].astype(float)
    powers = range(1 + options.norm_vars)
    sums = [window_sums(frames.astype(float) ** (1 + power), starts, ends) for power in powers]
    of_speaker = min(options.speaker_frames, speaker[0, -1])
    for stats, most in ((speaker, of_speaker), (corpus, options.global_frames)):
        if most:
            taken = (options.cmn_window - counts).clip(0, most)
            sums = [sums[power] + taken * (stats[power, :-1] / stats[0, -1]) for power in powers]
            counts = counts + taken
    mean = sums[0] / counts
    variance = (sums[1] / counts - mean**2).clip(min=1e-20) if options.norm_vars else 1
    return ((frames - mean) / np.sqrt(variance)).astype(np.float32)
