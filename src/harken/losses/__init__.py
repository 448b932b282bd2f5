"""Losses: tensors in, a tensor out."""

from harken.losses.sequence import ctc_loss, smoothed_cross_entropy

__all__ = ["ctc_loss", "smoothed_cross_entropy"]
