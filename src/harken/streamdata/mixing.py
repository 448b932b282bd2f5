"""Several datasets as one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from harken.errors import ConfigError
from harken.streamdata.stage import Epochs, Stages

_END = object()


class _Mix(Epochs, IterableDataset[Any]):
    def __init__(
        self, datasets: Iterable[Iterable[Any]], longest: bool = False, seed: int = 0
    ) -> None:
        super().__init__(seed)
        self.datasets, self.longest = Stages(datasets), longest

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.datasets.set_epoch(epoch)

    def _draw(
        self, sources: dict[int, Iterator[Any]], choose: Callable[[list[int], int], int]
    ) -> Iterator[Any]:
        """`choose` is given the numbers of the sources that are left, and the last one chosen."""
        chosen = -1
        while sources:
            chosen = choose(list(sources), chosen)
            if (item := next(sources[chosen], _END)) is not _END:
                yield item
            elif self.longest:
                del sources[chosen]
            else:
                return


class RoundRobin(_Mix):
    """An item of each in turn, until the first runs out, or the last if `longest`."""

    def __iter__(self) -> Iterator[Any]:
        sources = dict(enumerate(map(iter, self.datasets)))
        return self._draw(sources, lambda left, last: next((n for n in left if n > last), left[0]))


class RandomMix(_Mix):
    """Items drawn by the weights `probs`, until the first runs out, or the last if `longest`."""

    def __init__(
        self,
        datasets: Iterable[Iterable[Any]],
        probs: Sequence[float] | None = None,
        longest: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(datasets, longest, seed)
        self.probs = np.ones(len(self.datasets)) if probs is None else np.array(probs, float)
        if (
            len(self.probs) != len(self.datasets)
            or not (self.probs >= 0).all()
            or not self.probs.any()
        ):
            raise ConfigError(f"probs is {probs}. Give a weight of 0 or more for each dataset.")

    def __iter__(self) -> Iterator[Any]:
        random = self._next_random()

        def choose(left: list[int], _: int) -> int:
            bounds = self.probs[left].cumsum()
            return left[int(bounds.searchsorted(random.random() * bounds[-1], "right"))]

        return self._draw(
            {n: iter(each) for n, each in enumerate(self.datasets) if self.probs[n]}, choose
        )
