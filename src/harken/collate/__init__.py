"""Padding sequences into batches, and cutting them into chunks."""

from harken.collate.chain_graphs import ChainGraph, ChainGraphBatch
from harken.collate.chunks import ChunkIterFactory
from harken.collate.dictionaries import CommonCollateFn, common_collate_fn
from harken.collate.lists import collate_frames, collate_tokens
from harken.collate.sequences import collate, merge

__all__ = [
    "ChainGraph",
    "ChainGraphBatch",
    "ChunkIterFactory",
    "CommonCollateFn",
    "collate",
    "collate_frames",
    "collate_tokens",
    "common_collate_fn",
    "merge",
]
