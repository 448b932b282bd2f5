"""Interleaving several datasets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from harken.errors import ConfigError
from harken.streamdata.stage import EpochAware, StageList

Datasets = Iterable[Iterable[Any]]
_END = object()


class _Mix(EpochAware, IterableDataset[Any]):
    def __init__(self, datasets: Datasets, longest: bool = False, seed: int = 0) -> None:
        super().__init__(seed)
        self.datasets, self.longest = StageList(datasets), longest

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.datasets.set_epoch(epoch)

    def _draw(
        self, sources: dict[int, Iterator[Any]], choose: Callable[[list[int], int], int]
    ) -> Iterator[Any]:
        """Yield from the source that `choose(remaining indices, last index)` picks each time."""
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
    """Yield from each dataset in turn, until the first runs out, or the last if `longest`."""

    def __iter__(self) -> Iterator[Any]:
        sources = dict(enumerate(map(iter, self.datasets)))
        return self._draw(sources, lambda left, last: next((n for n in left if n > last), left[0]))


class RandomMix(_Mix):
    """Draw from datasets by the weights `probs`, until one runs out, or all do if `longest`."""

    def __init__(
        self,
        datasets: Datasets,
        probs: Sequence[float] | None = None,
        longest: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(datasets, longest, seed)
        self.probs = np.ones(len(self.datasets)) if probs is None else np.array(probs, float)
        are_weights = (self.probs >= 0).all() and self.probs.any()
        if len(self.probs) != len(self.datasets) or not are_weights:
            raise ConfigError(f"probs is {probs}. Give a weight of 0 or more for each dataset.")

    def __iter__(self) -> Iterator[Any]:
        random = self._next_random()

        def choose(remaining: list[int], _: int) -> int:
            bounds = self.probs[remaining].cumsum()
            return remaining[int(bounds.searchsorted(random.random() * bounds[-1], "right"))]

        sources = {n: iter(dataset) for n, dataset in enumerate(self.datasets) if self.probs[n]}
        return self._draw(sources, choose)
