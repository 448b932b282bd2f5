"""Padding sequences into batches."""

from harken.collate.lists import collate_frames, collate_tokens

__all__ = ["collate_frames", "collate_tokens"]
