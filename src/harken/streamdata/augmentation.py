"""Random changes to audio and features, fixed by the seed, the epoch and the utterance."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from harken.audio.polyphase import resample_quickly
from harken.streamdata.audio_stages import waveform, with_waveform
from harken.streamdata.stage import Sample, pipelinefilter, sample_random

_LOG_POWER_PER_DECIBEL = math.log(10) / 10
_RIPPLES = 4  # cosine terms in the curve of `audio_colour`


@pipelinefilter
def audio_speed_perturb(
    source: Iterable[Sample],
    speeds: Sequence[float] = (0.9, 1.0, 1.1),
    resample_rate: int | None = None,
) -> Iterator[Sample]:
    """Play `wav` at a random one of `speeds`, which changes its tempo and its pitch.

    A `resample_rate` is applied in the same pass. The filter is quicker than `audio_resample`'s,
    and flat to 85 % of the band.
    """
    for sample in source:
        speed = speeds[int(sample_random(sample, "speed").integers(len(speeds)))]
        rate = resample_rate or sample["sample_rate"]
        samples = resample_quickly(waveform(sample), sample["sample_rate"] * speed, rate)
        yield with_waveform(sample, samples) | {"sample_rate": rate}


@pipelinefilter
def audio_gain(source: Iterable[Sample], max_db: float = 6) -> Iterator[Sample]:
    """Make `wav` louder or softer by a random gain of up to `max_db`, without clipping."""
    for sample in source:
        if max_db:
            gain = 10 ** (sample_random(sample, "gain").uniform(-max_db, max_db) / 20)
            sample = with_waveform(sample, waveform(sample) * np.float32(gain))
        yield sample


@pipelinefilter
def audio_stretch(source: Iterable[Sample], max_share: float = 0.1) -> Iterator[Sample]:
    """Change the tempo, but not the pitch, by resizing `feat` at random by up to `max_share`."""
    for sample in source:
        if max_share and len(sample["feat"]):
            factor = 1 + sample_random(sample, "stretch").uniform(-max_share, max_share)
            feat = _resize(np.asarray(sample["feat"]), max(1, round(len(sample["feat"]) * factor)))
            sample = sample | {"feat": torch.from_numpy(feat)}
        yield sample


@pipelinefilter
def audio_colour(source: Iterable[Sample], deviation_db: float = 2) -> Iterator[Sample]:
    """Apply a random equaliser, like another microphone: add a smooth curve to a log `feat`."""
    for sample in source:
        if deviation_db:
            feat = np.asarray(sample["feat"])
            heights = sample_random(sample, "colour").normal(0, deviation_db, _RIPPLES)
            angles = np.outer(np.linspace(0, np.pi, feat.shape[1]), np.arange(1, _RIPPLES + 1))
            curve = np.cos(angles) @ heights * _LOG_POWER_PER_DECIBEL
            sample = sample | {"feat": torch.from_numpy(feat + curve.astype(feat.dtype))}
        yield sample


@pipelinefilter
def audio_spec_aug(
    source: Iterable[Sample],
    max_w: int = 5,
    w_inplace: bool = True,
    w_mode: str = "PIL",
    max_f: int = 30,
    num_f_mask: int = 2,
    f_inplace: bool = True,
    f_replace_with_zero: bool = False,
    max_t: int = 40,
    num_t_mask: int = 2,
    t_inplace: bool = True,
    t_replace_with_zero: bool = False,
    *,
    t_masks_per_frame: float | None = None,
    max_t_share: float = 1.0,
) -> Iterator[Sample]:
    """Apply SpecAugment to `feat`: a time warp, frequency masks and time masks.

    Masks are filled with the utterance's mean, or with zero. The input is never changed and the
    warp is always linear, whatever `*_inplace` and `w_mode` say.

    Args:
        max_w, max_f, max_t: the largest warp, frequency mask and time mask, in frames or bins.
        t_masks_per_frame: replaces `num_t_mask` with a count that grows with the length.
        max_t_share: the largest share of an utterance that one time mask covers.
    """
    for sample in source:
        random = sample_random(sample, "spec_aug")
        feat = np.asarray(sample["feat"]).copy()
        time = len(feat)
        if max_w and time > 2 * max_w:
            centre = int(random.integers(max_w, time - max_w))
            warped = max(1, centre + int(random.integers(-max_w, max_w + 1)))
            feat = np.concatenate(
                [_resize(feat[:centre], warped), _resize(feat[centre:], time - warped)]
            )
        if t_masks_per_frame is not None:
            num_t_mask = int(t_masks_per_frame * time + random.random())
        mean = feat.mean() if time else 0
        _mask(feat.T, num_f_mask, max_f, 0 if f_replace_with_zero else mean, random)
        max_width = min(max_t, int(max_t_share * time))
        _mask(feat, num_t_mask, max_width, 0 if t_replace_with_zero else mean, random)
        yield sample | {"feat": torch.from_numpy(feat)}


def _mask(
    rows: np.ndarray, count: int, max_width: int, fill: float, random: np.random.Generator
) -> None:
    for _ in range(count):
        width = random.integers(min(max_width, len(rows)) + 1)
        start = random.integers(len(rows) - width + 1)
        rows[start : start + width] = fill


def _resize(feat: np.ndarray, time: int) -> np.ndarray:
    """Interpolate (frames, bins) to (time, bins)."""
    positions = np.linspace(0, len(feat) - 1, time)
    before = positions.astype(np.int64)
    after = np.minimum(before + 1, len(feat) - 1)
    weight = (positions - before).astype(feat.dtype)
    return feat[before] + (feat[after] - feat[before]) * weight[:, None]
