"""Sharing the cores between PyTorch and the loader."""

import contextlib
from collections.abc import Iterator

import torch

from harken.cores import usable_cores

_MOST_WORKERS = 8
# Below this size a step is thousands of tiny operations, which threads hardly speed up.
_LARGE_NETWORK_PARAMETERS = 10_000_000


def choose_workers(device: torch.device, ranks_here: int = 1) -> int:
    spare = max(0, usable_cores() // ranks_here - 1)
    return min(1 if device.type == "cpu" else _MOST_WORKERS, spare)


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
