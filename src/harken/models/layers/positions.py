"""Sinusoidal positions, computed on demand so that they never run out."""

import torch
from torch import Tensor


def _angles(start: int | Tensor, length: int, width: int) -> Tensor:
    # Double precision keeps the phase exact hours into a stream.
    rates = 10000.0 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    first = start.cpu() if isinstance(start, Tensor) else start
    return (torch.arange(length) + first).double()[:, None] * rates


def sinusoids(start: int | Tensor, length: int, width: int, device: torch.device) -> Tensor:
    """Return a (length, width) table with sines in the even columns and cosines in the odd."""
    angles = _angles(start, length, width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).float().to(device)


def rotations(start: int | Tensor, length: int, head_size: int, device: torch.device) -> Tensor:
    """Return the (2, length, head_size) cosines and signed sines that `rotate` takes."""
    angles = _angles(start, length, head_size)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)]).float().to(device)


def rotate(heads: Tensor, table: Tensor) -> Tensor:
    """Rotate (..., time, head_size) so that dot products depend on distance alone."""
    cos, sin = table.to(heads.dtype)
    return heads * cos + heads.roll(heads.shape[-1] // 2, -1) * sin
