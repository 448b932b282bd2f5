"""Shards to padded batches, by stages that each map an iterator to an iterator."""

from harken.streamdata.audio_stages import (
    audio_compute_fbank,
    audio_padding,
    audio_resample,
    audio_tokenize,
)
from harken.streamdata.augmentation import (
    audio_colour,
    audio_gain,
    audio_spec_aug,
    audio_speed_perturb,
    audio_stretch,
)
from harken.streamdata.loader import ShardLoader
from harken.streamdata.pipeline import pipelinefilter

__all__ = [
    "ShardLoader",
    "audio_colour",
    "audio_compute_fbank",
    "audio_gain",
    "audio_padding",
    "audio_resample",
    "audio_spec_aug",
    "audio_speed_perturb",
    "audio_stretch",
    "audio_tokenize",
    "pipelinefilter",
]
