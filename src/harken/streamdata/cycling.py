"""Going round a dataset, and giving it epochs of a set length."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import IterableDataset

from harken.errors import DataError
from harken.streamdata.places import WorkerCounter, this_worker
from harken.streamdata.stage import Epochs, Stages


def _nothing_to_repeat() -> DataError:
    return DataError(
        "An empty source cannot be repeated. Check the shards and the filters, and that each "
        f"of the {this_worker().total} workers of each rank has a shard."
    )


def _own_share(items: int) -> int:
    number, total = this_worker()
    return len(range(number, items, total))


def guess_batch_size(batch: Any) -> int:
    """A list is samples; a tuple is columns."""
    return len(batch[0] if isinstance(batch, tuple) else batch)


def repeatedly(
    source: Iterable[Any],
    nepochs: int | None = None,
    nbatches: int | None = None,
    nsamples: int | None = None,
    batchsize: Callable[[Any], int] = guess_batch_size,
) -> Iterator[Any]:
    """Go round `source` to the first limit: of passes, of items, or of samples in those."""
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
            raise _nothing_to_repeat()


class _Wrapper(Epochs, IterableDataset[Any]):
    def __init__(self, dataset: Iterable[Any]) -> None:
        super().__init__()
        self.wrapped = Stages([dataset])

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.wrapped.set_epoch(epoch)


class Repeated(_Wrapper):
    def __init__(self, dataset: Iterable[Any], epochs: int | None, items: int | None) -> None:
        super().__init__(dataset)
        self._limits = epochs, items
        self.endless = epochs is None and items is None

    def __iter__(self) -> Iterator[Any]:
        # Each pass has its own range of the inner epochs, whatever the passes before it used.
        self.wrapped.set_epoch(self._epochs.advance() * 2**32)
        epochs, items = self._limits
        return repeatedly(self.wrapped[0], epochs, items and _own_share(items))


class with_length(_Wrapper):
    """Declares a length, and changes nothing else."""

    def __init__(self, dataset: Iterable[Any], length: int) -> None:
        super().__init__(dataset)
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return iter(self.wrapped[0])


class with_epoch(with_length):
    """Each pass is exactly `length` items, shared among the workers, after those of the last.

    A worker that is new since the last pass replays the round that it stopped in.
    """

    def __init__(self, dataset: Iterable[Any], length: int) -> None:
        super().__init__(dataset, length)
        # The pass that `_round` and `_offset` lead to.
        self._ready, self._round, self._offset = WorkerCounter(), WorkerCounter(), WorkerCounter()
        self._running: tuple[object, Iterator[Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def __copy__(self) -> "with_epoch":
        twin = super().__copy__()
        twin._running = None
        return twin

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set(epoch)

    def __iter__(self) -> Iterator[Any]:
        return self._pass(self._epochs.advance())

    def _pass(self, epoch: int) -> Iterator[Any]:
        worker, share = this_worker(), _own_share(self._length)
        start, skip = (self._round.get(), self._offset.get()), 0
        if getattr(self.wrapped[0], "endless", False):
            # Its one round has no end to replay to, so each pass is a round of its own.
            start = epoch, 0
        elif self._ready.get() != epoch:
            start, skip = (0, 0), epoch * share
        running, self._running = self._running, None
        items = running[1] if running and running[0] == (worker, start) else self._rounds(*start)
        for start, item in itertools.islice(items, skip, skip + share):  # noqa: B007
            yield item
        self._running = (worker, start), items
        self._ready.set(epoch + 1)
        self._round.set(start[0])
        self._offset.set(start[1])

    def _rounds(self, first: int, offset: int) -> Iterator[tuple[tuple[int, int], Any]]:
        """Each item, with the round and the offset that follow it."""
        for lap in itertools.count(first):
            self.wrapped.set_epoch(lap)
            count = 0
            for count, item in enumerate(self.wrapped[0], 1):
                if lap > first or count > offset:
                    yield (lap, count), item
            if not count:
                raise _nothing_to_repeat()


CYCLES = (Repeated, with_epoch)


class MockDataset(IterableDataset[Any]):
    """One sample, `length` times."""

    def __init__(self, sample: Any, length: int) -> None:
        self.sample, self.length = sample, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return itertools.repeat(self.sample, self.length)
