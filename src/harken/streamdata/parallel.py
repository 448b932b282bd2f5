"""This process's rank and DataLoader worker id, and a counter that each worker keeps."""

import os
from typing import Any, NamedTuple, Self

import torch
from torch import distributed
from torch.utils.data import get_worker_info

from harken.errors import ConfigError

_MAX_WORKERS = 256


class RankInfo(NamedTuple):
    rank: int
    world_size: int


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int


# A spawned worker has no process group, so its pipeline passes the parent's rank on to it.
_parent_rank: RankInfo | None = None
_spare_rows: dict[int, list[torch.Tensor]] = {}  # by process id


def inherit_rank(parent: RankInfo) -> None:
    global _parent_rank
    _parent_rank = parent


def rank_info(group: Any = None) -> RankInfo:
    if distributed.is_available() and distributed.is_initialized():
        return RankInfo(distributed.get_rank(group), distributed.get_world_size(group))
    if _parent_rank:
        return _parent_rank
    return RankInfo(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


def worker_info() -> WorkerInfo:
    worker = get_worker_info()
    return WorkerInfo(worker.id, worker.num_workers) if worker else WorkerInfo(0, 1)


def _shared_row() -> torch.Tensor:
    """Take a row from a block of shared memory. Rows share blocks, as each keeps a file open."""
    rows = _spare_rows.setdefault(os.getpid(), [])
    if not rows:
        rows += torch.empty(64, _MAX_WORKERS, dtype=torch.int64).share_memory_().unbind()
    return rows.pop()


class WorkerCounter:
    """An integer for each worker, in shared memory, so that the parent can read and set it."""

    def __init__(self, value: int = 0) -> None:
        self._values = _shared_row().fill_(value)

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        # Plain pickling or copying leaves the tensor in private memory.
        self._values = state["_values"].share_memory_()

    def copy(self) -> Self:
        duplicate = type(self)()
        duplicate._values.copy_(self._values)
        return duplicate

    def get(self) -> int:
        return int(self._values[self._worker_slots().start])

    def set(self, value: int) -> None:
        """Set this worker's value or, outside a worker, every worker's."""
        self._values[self._worker_slots()] = value

    def advance(self) -> int:
        """Add one, and return the previous value."""
        value = self.get()
        self.set(value + 1)
        return value

    @staticmethod
    def _worker_slots() -> slice:
        # The unused slots are updated too, in case a later pass has more workers.
        worker_id, num_workers = worker_info()
        if num_workers > _MAX_WORKERS:
            raise ConfigError(f"{num_workers} workers are too many. Use at most {_MAX_WORKERS}.")
        return slice(worker_id, None, num_workers)
