"""Searches: scores in, token sequences out. Nothing here needs PyTorch."""

from harken.search.options import DecodeOptions

__all__ = ["DecodeOptions"]
