"""Batches for sequence-to-sequence models, in the layout of fairseq and Espresso."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from harken.collate.chain_graphs import ChainGraph, ChainGraphBatch
from harken.collate.lists import collate_frames, collate_tokens
from harken.errors import ConfigError


def merge(
    key: str,
    samples: Sequence[Mapping[str, Any]],
    pad_idx: int = 1,
    eos_idx: int | None = None,
    left_pad: bool = False,
    move_eos_to_beginning: bool = False,
    pad_to_length: int | None = None,
    pad_to_multiple: int = 1,
) -> Any:
    """Batch one field of the samples: `source` as frames, the targets as tokens or graphs."""
    if key not in ("source", "target", "prev_output_tokens"):
        raise ConfigError(f"Cannot merge {key!r}. Choose source, target or prev_output_tokens.")
    if key == "target" and isinstance(samples[0][key], ChainGraph):
        return ChainGraphBatch([sample[key] for sample in samples])
    values = [torch.as_tensor(sample[key]) for sample in samples]
    if key == "source":
        return collate_frames(values, 0.0, left_pad, pad_to_length, pad_to_multiple)
    return collate_tokens(
        values, pad_idx, eos_idx, left_pad, move_eos_to_beginning, pad_to_length, pad_to_multiple
    )


def collate(
    samples: Sequence[Mapping[str, Any]],
    pad_idx: int,
    eos_idx: int | None = None,
    left_pad_source: bool = False,
    left_pad_target: bool = False,
    input_feeding: bool = True,
    pad_to_length: Mapping[str, int] | None = None,
    pad_to_multiple: int = 1,
) -> dict[str, Any]:
    """Batch samples with `id`, `utt_id`, a (time, bins) `source`, and perhaps `target` and `text`.

    The result is fairseq's dictionary, sorted longest first. `prev_output_tokens` defaults to the
    targets with the end moved to the beginning. For labels of frames, turn `input_feeding` off.
    Targets that are `ChainGraph`s become a `ChainGraphBatch`, and `ntokens` then counts frames.
    """
    if not samples:
        return {}
    samples = sorted(samples, key=lambda sample: -len(sample["source"]))

    def has(key: str) -> bool:
        return samples[0].get(key) is not None

    def padded(key: str, shift: bool = False) -> Any:
        side, left = ("source", left_pad_source) if key == "source" else ("target", left_pad_target)
        length = (pad_to_length or {}).get(side)
        return merge(key, samples, pad_idx, eos_idx, left, shift, length, pad_to_multiple)

    has_tokens = has("target") and not isinstance(samples[0]["target"], ChainGraph)
    lengths = torch.tensor([len(sample["source"]) for sample in samples])
    inputs = {"src_tokens": padded("source"), "src_lengths": lengths}
    if has("prev_output_tokens"):
        inputs["prev_output_tokens"] = padded("prev_output_tokens")
    elif has_tokens and input_feeding:
        inputs["prev_output_tokens"] = padded("target", shift=True)
    return {
        "id": torch.tensor([sample["id"] for sample in samples]),
        "utt_id": [sample.get("utt_id") for sample in samples],
        "nsentences": len(samples),
        "ntokens": sum(len(sample["target" if has_tokens else "source"]) for sample in samples),
        "net_input": inputs,
        "target": padded("target") if has("target") else None,
        "text": [sample["text"] for sample in samples] if has("text") else None,
    }
