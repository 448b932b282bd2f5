"""Sources of `{"url": ...}` items, and splitting them among ranks and workers."""

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import peekable
from pydantic import NonNegativeInt
from torch.utils.data import IterableDataset

from harken import settings
from harken.errors import ConfigError, DataError
from harken.shards import urls as url_names
from harken.shards.urls import Location
from harken.streamdata.parallel import rank_info, worker_info
from harken.streamdata.stage import EpochAware, PipelineStage

Urls = Location | Iterable[Location]
_READERS = "harken.streamdata.readers"


class _ShardList(EpochAware, IterableDataset[dict[str, str]]):
    """A source that is the same on every rank and worker, so each must take only its share."""


class SimpleShardList(_ShardList):
    """Yield `{"url": ...}` once for each shard. With a `seed`, each epoch has a new order."""

    def __init__(self, urls: Urls, seed: int | None = None) -> None:
        super().__init__(seed or 0)
        self.urls, self._shuffled = url_names.expand(urls), seed is not None

    def __len__(self) -> int:
        return len(self.urls)

    def __iter__(self) -> Iterator[dict[str, str]]:
        urls = list(self.urls)
        if self._shuffled:
            self._next_random(same_everywhere=True).shuffle(urls)
        return ({"url": url} for url in urls)


def _draw(items: Sequence[Any], count: int, random: np.random.Generator) -> Iterator[Any]:
    if not items:
        raise DataError("There is nothing to draw from. Check the list of shards.")
    return (items[int(random.integers(len(items)))] for _ in range(count))


class ResampledShards(EpochAware, IterableDataset[dict[str, str]]):
    """Yield `{"url": ...}` for shards drawn with replacement, anew in each rank, worker and epoch.

    Args:
        worker_seed: a seed, or a function that returns one.
        deterministic: if false and no seed is given, each run draws differently too.
    """

    def __init__(
        self,
        urls: Urls,
        nshards: int = sys.maxsize,
        worker_seed: int | Callable[[], int] | None = None,
        deterministic: bool = False,
    ) -> None:
        super().__init__(0 if deterministic else int.from_bytes(os.urandom(8)))
        self.urls, self.nshards, self.worker_seed = url_names.expand(urls), nshards, worker_seed
        self.endless = nshards == sys.maxsize

    def __iter__(self) -> Iterator[dict[str, str]]:
        if self.worker_seed is not None:
            self.seed = self.worker_seed() if callable(self.worker_seed) else self.worker_seed
        return ({"url": url} for url in _draw(self.urls, self.nshards, self._next_random()))


class resampled(EpochAware, PipelineStage):
    """Draw `n` items, with replacement, from a finite stream."""

    def __init__(self, n: int = sys.maxsize, seed: int = 0) -> None:
        super().__init__(seed)
        self.n = n

    def run(self, source: Iterable[Any]) -> Iterator[Any]:
        return _draw(list(source), self.n, self._next_random())


class _Source(settings.Settings):
    name: str | int = ""
    buckets: str | list[str] | None = None
    shards: str | list[str]
    choose: NonNegativeInt | None = None
    resample: NonNegativeInt | None = None


class _Mixture(settings.Settings):
    prefix: str = ""
    buckets: str | list[str] = ""
    datasets: list[_Source]


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value or [""]


class MultiShardSample(_ShardList):
    """Yield `{"url": ...}` for a shuffled mixture of several datasets' shards.

    `fname` is a YAML file or a dictionary: `{prefix, buckets, datasets: [{name, buckets, shards,
    choose, resample}]}`. A shard's URL joins its prefix, bucket and name. Each epoch takes `choose`
    shards of a dataset without replacement, `resample` with replacement, or else all of them.
    """

    def __init__(
        self, fname: Location | Mapping[str, Any], seed: int = 0, allow_commands: bool = False
    ) -> None:
        super().__init__(seed)
        where = "the shard list" if isinstance(fname, Mapping) else str(fname)
        values = fname if isinstance(fname, Mapping) else settings.read_yaml(Path(fname))
        mixture = _Mixture.parse(values, where)
        self.sources: list[tuple[_Source, list[str]]] = []
        for source in mixture.datasets:
            buckets = _as_list(mixture.buckets if source.buckets is None else source.buckets)
            urls = url_names.expand(
                mixture.prefix + (url_names.join(bucket, name) if bucket else name)
                for bucket in buckets
                for name in _as_list(source.shards)
            )
            if not (allow_commands or isinstance(fname, Mapping)):
                url_names.refuse_commands(urls, where)
            if None not in (source.choose, source.resample) or (source.choose or 0) > len(urls):
                raise ConfigError(
                    f"{where}: dataset {source.name!r} has {len(urls)} shards. Give it either "
                    "`choose`, at most that many, or `resample`."
                )
            self.sources.append((source, urls))

    def __len__(self) -> int:
        counts = ((source.choose, source.resample, len(urls)) for source, urls in self.sources)
        return sum(next(count for count in options if count is not None) for options in counts)

    def __iter__(self) -> Iterator[dict[str, str]]:
        random, chosen = self._next_random(same_everywhere=True), []
        for source, urls in self.sources:
            if source.resample is None:
                chosen += [urls[index] for index in random.permutation(len(urls))[: source.choose]]
            else:
                chosen += _draw(urls, source.resample, random)
        random.shuffle(chosen)
        return ({"url": url} for url in chosen)


def shardspec(spec: Urls | Mapping[str, Any]) -> MultiShardSample | SimpleShardList:
    """Return a `MultiShardSample` for a YAML file or a dictionary, or else a `SimpleShardList`."""
    if isinstance(spec, Mapping):
        return MultiShardSample(spec)
    if isinstance(spec, str | os.PathLike) and os.fspath(spec).endswith((".yaml", ".yml")):
        return MultiShardSample(spec)
    return SimpleShardList(spec)


def split_by_node(src: Iterable[Any], group: Any = None) -> Iterator[Any]:
    """Keep this rank's share of the items: every n-th, for n ranks."""
    rank, world_size = rank_info(group)
    return itertools.islice(src, rank, None, world_size)


def split_by_worker(src: Iterable[Any]) -> Iterator[Any]:
    """Keep this DataLoader worker's share of the items: every n-th, for n workers."""
    worker_id, num_workers = worker_info()
    return itertools.islice(src, worker_id, None, num_workers)


def single_node_only(src: Iterable[Any], group: Any = None) -> Iterator[Any]:
    """Pass every item on, but raise a `ConfigError` if there are several ranks."""
    if (ranks := rank_info(group).world_size) > 1:
        raise ConfigError(
            f"All {ranks} ranks would read every shard. Pass nodesplitter=split_by_node."
        )
    yield from src


def non_empty(src: Iterable[Any]) -> Iterator[Any]:
    """Pass every item on, but raise a `DataError` if there is none."""
    if not (items := peekable(src)):
        raise DataError("The stream is empty. Check that there are more shards than workers.")
    yield from items


def same_on_every_node(src: Iterable[Any]) -> Iterator[Any]:
    """Pass every item on, and tell the pipeline that each rank is meant to read every shard."""
    yield from src


def check_splitting(stages: Sequence[Any]) -> None:
    """Refuse a pipeline in which each rank, or each worker, would read every shard.

    A user's stage before the reader may be a splitter, so such a pipeline is accepted.
    """
    if not stages or not isinstance(stages[0], _ShardList | list | tuple):
        return
    modules = [getattr(getattr(each, "factory", each), "__module__", "") for each in stages[1:]]
    if has_reader := _READERS in modules:
        modules = modules[: modules.index(_READERS)]
    elif not isinstance(stages[0], _ShardList):
        return
    if any(isinstance(each, resampled) for each in stages):
        return
    if not all(module.startswith("harken.") for module in modules):
        return
    # Without a reader, this may be the source of a WebDataset that splits it by rank.
    ranks = rank_info().world_size if has_reader else 1
    for kind, count, splitters in (
        ("ranks", ranks, (split_by_node, single_node_only, same_on_every_node)),
        ("workers", worker_info().num_workers, (split_by_worker,)),
    ):
        if count > 1 and not any(each in splitters for each in stages[1:]):
            raise ConfigError(
                f"All {count} {kind} would read every shard. Add the stage {splitters[0].__name__}."
            )
