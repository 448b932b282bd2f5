"""Padding and attention masks. True means that a frame may be seen."""

import itertools

import torch
from torch import Tensor

MAX_TRAINING_CHUNK = 25


def length_mask(lengths: Tensor, time: int) -> Tensor:
    """Return a (batch, time) mask that is false on padding."""
    return torch.arange(time, device=lengths.device) < lengths[:, None]


def attention_mask(valid: Tensor, chunk: int | None, left_chunks: int | None) -> Tensor:
    """Let a frame see its own chunk and `left_chunks` earlier ones, but no padding.

    `valid` is (batch, time), false on padding. The result is (batch, 1, 1 or time, time).
    """
    mask = valid[:, None, None, :]
    if chunk is None:
        return mask
    chunk_of = torch.arange(valid.shape[1], device=valid.device) // chunk
    chunks_back = chunk_of[:, None] - chunk_of
    visible = chunks_back >= 0
    if left_chunks is not None:
        visible &= chunks_back <= left_chunks
    # A padding frame may have no valid frame in view, and a softmax over nothing is NaN.
    return (mask & visible) | ~valid[:, None, :, None]


def draw_chunks(time: int, limit_left: bool) -> tuple[int | None, int | None]:
    """Draw a training batch's chunk size and left chunks. Half of the batches have no limit."""
    chunk = int(torch.randint(1, 2 * MAX_TRAINING_CHUNK + 1, ()))
    if chunk > MAX_TRAINING_CHUNK:
        return None, None
    return chunk, int(torch.randint((time - 1) // chunk + 1, ())) if limit_left else None


def spans(valid: Tensor, batch: int, time: int) -> list[tuple[int, int, int]]:
    """Return the row, start and end of each utterance in a (batch, time) tensor.

    `valid` is (utterances, longest). If there is one row for several, they are packed end to end.
    """
    lengths = valid.sum(1).tolist()
    if batch == len(lengths):
        return [(row, 0, min(length, time)) for row, length in enumerate(lengths)]
    return [(0, *pair) for pair in itertools.pairwise(itertools.accumulate(lengths, initial=0))]
