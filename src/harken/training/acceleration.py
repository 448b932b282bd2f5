"""Trading time for memory, or start-up for speed, in a network's repeated blocks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from harken.training.config import TrainConfig


def accelerate(network: nn.Module, config: TrainConfig) -> None:
    """Change how each member of a `ModuleList` runs in training. The weights keep their names."""
    lists = [each for each in network.modules() if isinstance(each, nn.ModuleList)]
    for block in (block for blocks in lists for block in blocks):
        forward: Callable[..., Any] = block.forward
        if config.compile:
            # Blocks of a kind share one compiled program, which serves every length.
            forward = torch.compile(forward, dynamic=True)
        if config.checkpoint_activations:
            forward = functools.partial(checkpoint, forward, use_reentrant=False)
        if config.compile or config.checkpoint_activations:
            block.forward = functools.partial(_with_gradients, forward, block.forward)


def _with_gradients(
    changed: Callable[..., Any], plain: Callable[..., Any], /, *arguments: Any, **named: Any
) -> Any:
    return (changed if torch.is_grad_enabled() else plain)(*arguments, **named)
