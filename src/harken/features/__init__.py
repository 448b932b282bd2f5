"""Acoustic features that equal Kaldi's. Only `BatchedFeatures` needs PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from harken.features.cmvn import apply_cmvn, cmvn_stats, sliding_cmvn
from harken.features.context import add_deltas, splice
from harken.features.options import FbankOptions, MfccOptions, SpectrogramOptions
from harken.features.pitch_tracking import PitchOptions, ProcessPitchOptions, pitch, process_pitch
from harken.features.spectral import fbank, mfcc, spectrogram
from harken.features.stream import FeatureStream

if TYPE_CHECKING:
    from harken.features.batched import BatchedFeatures

__all__ = [
    "BatchedFeatures",
    "FbankOptions",
    "FeatureStream",
    "MfccOptions",
    "PitchOptions",
    "ProcessPitchOptions",
    "SpectrogramOptions",
    "add_deltas",
    "apply_cmvn",
    "cmvn_stats",
    "fbank",
    "mfcc",
    "pitch",
    "process_pitch",
    "sliding_cmvn",
    "spectrogram",
    "splice",
]


def __getattr__(name: str) -> Any:
    if name == "BatchedFeatures":
        return importlib.import_module("harken.features.batched").BatchedFeatures
    raise AttributeError(f"module 'harken.features' has no attribute {name!r}")
