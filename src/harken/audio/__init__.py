"""Reading and resampling audio."""

from harken.audio.samples import read, resample

__all__ = ["read", "resample"]
