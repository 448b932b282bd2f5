"""Speed and memory in training: compiled or checkpointed blocks, loader workers and threads."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from harken.cores import usable_cores
from harken.training.config import TrainConfig

_MAX_WORKERS = 8
# Below this size a step is thousands of tiny operations, which threads hardly speed up.
_LARGE_NETWORK_PARAMETERS = 10_000_000


def accelerate(network: nn.Module, config: TrainConfig) -> None:
    """Compile or checkpoint each member of a `ModuleList` in training. Weights keep their names."""
    if not (config.compile or config.checkpoint_activations):
        return
    lists = [module for module in network.modules() if isinstance(module, nn.ModuleList)]
    for block in (block for blocks in lists for block in blocks):
        forward: Callable[..., Any] = block.forward
        if config.compile:
            # Blocks of a kind share one compiled program, which serves every length.
            forward = torch.compile(forward, dynamic=True)
        if config.checkpoint_activations:
            forward = functools.partial(checkpoint, forward, use_reentrant=False)
        block.forward = functools.partial(_by_grad_mode, forward, block.forward)


def _by_grad_mode(training: Any, inference: Any, /, *args: Any, **kwargs: Any) -> Any:
    return (training if torch.is_grad_enabled() else inference)(*args, **kwargs)


def choose_workers(device: torch.device, local_world_size: int = 1) -> int:
    spare = max(0, usable_cores() // local_world_size - 1)
    return min(1 if device.type == "cpu" else _MAX_WORKERS, spare)


@contextlib.contextmanager
def training_threads(parameters: int) -> Iterator[None]:
    """Leave a core to the loader if the network is small.

    PyTorch's threads spin while they wait for each other, so one thread too many can cost
    tenfold. The count ignores the number of workers, because it changes the rounding of sums.
    """
    before = torch.get_num_threads()
    if parameters < _LARGE_NETWORK_PARAMETERS:
        torch.set_num_threads(max(1, min(before, usable_cores() - 1)))
    try:
        yield
    finally:
        torch.set_num_threads(before)
