"""PyTorch's LSTM and GRU under mixed precision."""

from typing import Any

import torch
from torch import Tensor, nn


def run_recurrent(layer: nn.RNNBase, frames: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """cuDNN may answer a request for bfloat16 with float16, for which no loss is being scaled."""
    if frames.is_cuda and torch.get_autocast_dtype("cuda") == torch.bfloat16:
        with torch.autocast("cuda", enabled=False):
            return layer(frames.float(), state)
    return layer(frames, state)
