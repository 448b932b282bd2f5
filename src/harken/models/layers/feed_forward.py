"""The position-wise layer of encoder and decoder blocks, and the dropout around it."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout that is several times cheaper on a CPU.

    PyTorch draws a random number for each value. This gets four from each 64-bit draw.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or self.p == 0 or values.device.type != "cpu":
            return super().forward(values)
        words = torch.empty((values.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: values.numel()].view(values.shape)
        dropped = round(self.p * 2**16)
        keep = torch.ge(draws, dropped - 2**15, out=torch.empty_like(values))
        return values * keep.mul_(2**16 / (2**16 - dropped))


class FusableLinear(nn.Module):
    """A linear layer for decoding that can fuse an activation and a second layer with itself."""

    def fused(self, activation: nn.Module, second: nn.Module, inputs: Tensor) -> Tensor:
        raise NotImplementedError


def two_layers(first: nn.Module, activation: nn.Module, second: nn.Module, x: Tensor) -> Tensor:
    """Compute `second(activation(first(x)))`, fused if the layers' precision allows."""
    if isinstance(first, FusableLinear):
        return first.fused(activation, second, x)
    return second(activation(first(x)))


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, activation: nn.Module, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, hidden)
        self.activation = activation
        self.dropout = Dropout(dropout)
        self.out = nn.Linear(hidden, width)

    def forward(self, frames: Tensor) -> Tensor:
        if not self.training:
            return two_layers(self.expand, self.activation, self.out, frames)
        return self.out(self.dropout(self.activation(self.expand(frames))))
