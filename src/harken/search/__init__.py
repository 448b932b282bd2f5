"""Searches: scores in, token sequences out. Nothing here needs PyTorch."""

from harken.search.ctc import ctc_greedy_search, ctc_prefix_beam_search
from harken.search.options import DecodeOptions

__all__ = ["DecodeOptions", "ctc_greedy_search", "ctc_prefix_beam_search"]
