"""Acoustic features that equal Kaldi's."""

from harken.features.filterbank import fbank
from harken.features.options import FbankOptions

__all__ = ["FbankOptions", "fbank"]
