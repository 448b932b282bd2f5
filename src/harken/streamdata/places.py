"""Which rank and which worker this is, and a number that each worker keeps."""

import os
from typing import Any, NamedTuple, Self

import torch
from torch import distributed
from torch.utils.data import get_worker_info

from harken.errors import ConfigError

_MOST_WORKERS = 256


class Place(NamedTuple):
    """Which of so many ranks, or workers, this is."""

    number: int
    total: int


# A spawned worker has no process group, so its pipeline brings the parent's place along.
_inherited: list[Place] = []


def inherit_rank(place: Place) -> None:
    _inherited[:] = [place]


def this_rank(group: Any = None) -> Place:
    if distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_rank(group), distributed.get_world_size(group))
    if _inherited:
        return _inherited[0]
    return Place(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))


def this_worker() -> Place:
    worker = get_worker_info()
    return Place(worker.id, worker.num_workers) if worker else Place(0, 1)


_spare_rows: dict[int, list[torch.Tensor]] = {}


def _shared_row() -> torch.Tensor:
    """Many rows come from one piece of shared memory, since each piece holds a file open."""
    rows = _spare_rows.setdefault(os.getpid(), [])
    if not rows:
        rows += torch.empty(64, _MOST_WORKERS, dtype=torch.int64).share_memory_().unbind()
    return rows.pop()


class WorkerCounter:
    """A number for each worker, in shared memory: it outlives them, and the parent can set it."""

    def __init__(self, value: int = 0) -> None:
        self._values = _shared_row().fill_(value)

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        # An ordinary pickle or copy has made private memory of it.
        self._values = state["_values"].share_memory_()

    def copy(self) -> Self:
        twin = type(self)()
        twin._values.copy_(self._values)
        return twin

    def get(self) -> int:
        return int(self._values[self._own_slots().start])

    def set(self, value: int) -> None:
        """Set this worker's number; outside a worker, everyone's."""
        self._values[self._own_slots()] = value

    def advance(self) -> int:
        """Add one, and return the number as it was."""
        value = self.get()
        self.set(value + 1)
        return value

    @staticmethod
    def _own_slots() -> slice:
        # Slots beyond the workers keep up, in case a later pass has more of them.
        number, total = this_worker()
        if total > _MOST_WORKERS:
            raise ConfigError(f"{total} workers are too many. Use at most {_MOST_WORKERS}.")
        return slice(number, None, total)
