"""Which frames may see which. True means allowed."""

import itertools

import torch
from torch import Tensor

LONGEST_TRAINING_CHUNK = 25


def real_frames(lengths: Tensor, time: int) -> Tensor:
    """(batch, time): false on padding."""
    return torch.arange(time, device=lengths.device) < lengths[:, None]


def attention_mask(real: Tensor, chunk: int | None, left_chunks: int | None) -> Tensor:
    """Let a frame see the real frames of its own chunk and of `left_chunks` earlier ones.

    Args:
        real: (batch, time), false on padding.

    Returns:
        (batch, 1, 1 or time, time).
    """
    mask = real[:, None, None, :]
    if chunk is None:
        return mask
    chunk_of = torch.arange(real.shape[1], device=real.device) // chunk
    chunks_back = chunk_of[:, None] - chunk_of
    visible = chunks_back >= 0
    if left_chunks is not None:
        visible &= chunks_back <= left_chunks
    # A padding frame may have no real frame in view, and a softmax over nothing is NaN.
    return (mask & visible) | ~real[:, None, :, None]


def draw_chunks(time: int, limit_left: bool) -> tuple[int | None, int | None]:
    """A training batch's chunk size and history; half of the batches see everything."""
    chunk = int(torch.randint(1, 2 * LONGEST_TRAINING_CHUNK + 1, ()))
    if chunk > LONGEST_TRAINING_CHUNK:
        return None, None
    return chunk, int(torch.randint((time - 1) // chunk + 1, ())) if limit_left else None


def spans(real: Tensor, batch: int, time: int) -> list[tuple[int, int, int]]:
    """The row, start and end of each utterance of a (utterances, longest) mask, in (batch, time).

    Several utterances in one row are joined end to end, without their padding.
    """
    lengths = real.sum(1).tolist()
    if batch == len(lengths):
        return [(row, 0, min(length, time)) for row, length in enumerate(lengths)]
    return [(0, *pair) for pair in itertools.pairwise(itertools.accumulate(lengths, initial=0))]
