"""Repeating a dataset, and cutting it into epochs of a fixed length."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import IterableDataset

from harken.errors import DataError
from harken.streamdata.parallel import WorkerCounter, worker_info
from harken.streamdata.stage import EpochAware, StageList


def _empty_source_error() -> DataError:
    return DataError(
        "An empty source cannot be repeated. Check the shards and the filters, and that each "
        f"of the {worker_info().num_workers} workers of each rank has a shard."
    )


def _worker_share(items: int) -> int:
    worker_id, num_workers = worker_info()
    return len(range(worker_id, items, num_workers))


def guess_batch_size(batch: Any) -> int:
    """Count the samples in a list of samples, or in a tuple of columns."""
    return len(batch[0] if isinstance(batch, tuple) else batch)


def repeatedly(
    source: Iterable[Any],
    nepochs: int | None = None,
    nbatches: int | None = None,
    nsamples: int | None = None,
    batchsize: Callable[[Any], int] = guess_batch_size,
) -> Iterator[Any]:
    """Cycle through `source` up to the first limit: of passes, items, or samples in the items."""
    batches = samples = 0
    if 0 in (nbatches, nsamples):
        return
    for _ in range(sys.maxsize if nepochs is None else nepochs):
        before = batches
        for batch in source:
            yield batch
            batches += 1
            samples += 0 if nsamples is None else batchsize(batch)
            if batches == nbatches or (nsamples is not None and samples >= nsamples):
                return
        if batches == before and nepochs is None:
            raise _empty_source_error()


class _Wrapper(EpochAware, IterableDataset[Any]):
    def __init__(self, dataset: Iterable[Any]) -> None:
        super().__init__()
        self.wrapped = StageList([dataset])

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.wrapped.set_epoch(epoch)


class Repeated(_Wrapper):
    def __init__(self, dataset: Iterable[Any], epochs: int | None, items: int | None) -> None:
        super().__init__(dataset)
        self._limits = epochs, items
        self.endless = epochs is None and items is None

    def __iter__(self) -> Iterator[Any]:
        # Each pass gets its own range of inner epochs, however many the earlier passes used.
        self.wrapped.set_epoch(self._epochs.advance() * 2**32)
        epochs, items = self._limits
        return repeatedly(self.wrapped[0], epochs, items and _worker_share(items))


class with_length(_Wrapper):
    """Wrap a dataset to give it a `len`, without changing its items."""

    def __init__(self, dataset: Iterable[Any], length: int) -> None:
        super().__init__(dataset)
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return iter(self.wrapped[0])


class with_epoch(with_length):
    """Cycle through a dataset in passes of `length` items, each continuing after the last.

    The length counts all workers together. A worker that was started anew for this pass replays
    the dataset up to where the last pass stopped.
    """

    def __init__(self, dataset: Iterable[Any], length: int) -> None:
        super().__init__(dataset, length)
        # Pass number `_next_pass` starts at item `_offset` of cycle number `_cycle`.
        self._next_pass, self._cycle, self._offset = (WorkerCounter() for _ in range(3))
        self._suspended: tuple[object, Iterator[Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_suspended": None}

    def __copy__(self) -> "with_epoch":
        duplicate = super().__copy__()
        duplicate._suspended = None
        return duplicate

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set(epoch)

    def __iter__(self) -> Iterator[Any]:
        return self._iter_pass(self._epochs.advance())

    def _iter_pass(self, epoch: int) -> Iterator[Any]:
        worker, share = worker_info(), _worker_share(self._length)
        start, skip = (self._cycle.get(), self._offset.get()), 0
        if getattr(self.wrapped[0], "endless", False):
            # Replaying an endless source would take ever longer, so each pass starts a new cycle.
            start = epoch, 0
        elif self._next_pass.get() != epoch:
            start, skip = (0, 0), epoch * share
        suspended, self._suspended = self._suspended, None
        if suspended and suspended[0] == (worker, start):
            items = suspended[1]
        else:
            items = self._cycles(*start)
        for start, item in itertools.islice(items, skip, skip + share):  # noqa: B007
            yield item
        self._suspended = (worker, start), items
        self._next_pass.set(epoch + 1)
        self._cycle.set(start[0])
        self._offset.set(start[1])

    def _cycles(self, first: int, offset: int) -> Iterator[tuple[tuple[int, int], Any]]:
        """Yield each item with the (cycle, offset) at which to continue after it."""
        for cycle in itertools.count(first):
            self.wrapped.set_epoch(cycle)
            count = 0
            for count, item in enumerate(self.wrapped[0], 1):
                if cycle > first or count > offset:
                    yield (cycle, count), item
            if not count:
                raise _empty_source_error()


class MockDataset(IterableDataset[Any]):
    """A dataset that yields one sample `length` times."""

    def __init__(self, sample: Any, length: int) -> None:
        self.sample, self.length = sample, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return itertools.repeat(self.sample, self.length)
