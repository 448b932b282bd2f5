"""Lists of tensors to one padded tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from harken.errors import DataError


def collate_frames(
    values: Sequence[Tensor],
    pad_value: float = 0.0,
    left_pad: bool = False,
    pad_to_length: int | None = None,
    pad_to_multiple: int = 1,
) -> Tensor:
    """Pad (time, ...) tensors into one (batch, time', ...) tensor of the same dtype and device.

    time' is the longest time or `pad_to_length`, whichever is larger, rounded up to the multiple.
    """
    time = max(max(len(value) for value in values), pad_to_length or 0)
    time += -time % pad_to_multiple
    batch = values[0].new_empty((len(values), time, *values[0].shape[1:]))
    for row, value in zip(batch, values, strict=True):
        if len(value) and value.shape[1:] != row.shape[1:]:
            raise DataError(
                f"Shapes {list(values[0].shape)} and {list(value.shape)} differ past axis 0."
            )
        start = time - len(value) if left_pad else 0
        row[start : start + len(value)] = value
        if len(value) < time:
            (row[:start] if left_pad else row[len(value) :]).fill_(pad_value)
    return batch


def collate_tokens(
    values: Sequence[Tensor],
    pad_idx: int,
    eos_idx: int | None = None,
    left_pad: bool = False,
    move_eos_to_beginning: bool = False,
    pad_to_length: int | None = None,
    pad_to_multiple: int = 1,
    pad_to_bsz: int | None = None,
) -> Tensor:
    """Pad (length,) tensors as `collate_frames` does. `pad_to_bsz` adds rows of only padding.

    `move_eos_to_beginning` drops each last token and starts with `eos_idx`, or with that token.
    """
    if move_eos_to_beginning:
        values = [value.roll(1) for value in values]
        if eos_idx is not None:
            for value in values:
                value[:1] = eos_idx
    fillers = [torch.empty(0)] * ((pad_to_bsz or 0) - len(values))
    return collate_frames([*values, *fillers], pad_idx, left_pad, pad_to_length, pad_to_multiple)
