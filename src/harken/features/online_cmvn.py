"""Kaldi's `apply-cmvn-online`, which normalises each frame by the frames up to it."""

import numpy as np
from pydantic import Field

from harken.features.cmvn import NormOptions, window_sums


class OnlineCmvnOptions(NormOptions):
    """Until the window is full, the speaker's and then the corpus's statistics fill it up."""

    cmn_window: int = Field(600, ge=1, le=10**9, description="Length of the window, in frames.")
    speaker_frames: int = Field(600, ge=0, description="Most frames that speaker statistics fill.")
    global_frames: int = Field(200, ge=0, description="Most frames that corpus statistics fill.")


def online_cmvn(
    frames: np.ndarray, speaker: np.ndarray, corpus: np.ndarray, options: OnlineCmvnOptions
) -> np.ndarray:
    """Normalise `frames`. `speaker` and `corpus` are `cmvn_stats`; the first may count 0 frames."""
    if not options.norm_means:
        return frames
    ends = np.arange(1, len(frames) + 1)
    starts = (ends - options.cmn_window).clip(min=0)
    counts = (ends - starts)[:, None].astype(float)
    powers = range(2 if options.norm_vars else 1)
    sums = [window_sums(frames.astype(float) ** (1 + power), starts, ends) for power in powers]
    from_speaker = min(options.speaker_frames, speaker[0, -1])
    for stats, max_frames in ((speaker, from_speaker), (corpus, options.global_frames)):
        if max_frames:
            filled = (options.cmn_window - counts).clip(0, max_frames)
            sums = [sums[power] + filled * (stats[power, :-1] / stats[0, -1]) for power in powers]
            counts = counts + filled
    mean = sums[0] / counts
    variance = (sums[1] / counts - mean**2).clip(min=1e-20) if options.norm_vars else 1
    return ((frames - mean) / np.sqrt(variance)).astype(np.float32)
