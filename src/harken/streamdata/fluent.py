"""Pipelines whose stages are chained as methods."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert

from harken.corpus.pool import default_start_method
from harken.errors import ConfigError, DataError
from harken.shards.urls import Location
from harken.streamdata import (
    audio_stages,
    augmentation,
    codecs,
    cycling,
    fields,
    flow,
    noise,
    readers,
    shard_lists,
)
from harken.streamdata.handlers import Handler, reraise_exception
from harken.streamdata.parallel import rank_info
from harken.streamdata.pipeline import DataPipeline
from harken.streamdata.stage import EpochAware, Stage

_SHARD_BUFFER = 100
_END = object()
_MORE_SHARDS = "Write smaller shards, or index them with `harken prepare` and use ShardLoader."


def _chained(factory: Callable[..., Stage]) -> Callable[..., Any]:
    def method(self: DataPipeline, /, *args: Any, **options: Any) -> Any:
        return self.compose(factory(*args, **options))

    method.__doc__ = factory.__doc__
    return method


class FluidWrapper(DataPipeline):
    """Wrap any iterable as a pipeline with each stage as a method, which returns a new pipeline."""

    def __init__(self, initial: Iterable[Any]) -> None:
        super().__init__()
        self.pipeline.append(initial)

    associate = _chained(fields.associate)
    batched = listed = _chained(flow.batched)
    decode = _chained(codecs.decode)
    detshuffle = _chained(flow.detshuffle)
    dynamic_batched = _chained(flow.dynamic_batched)
    extract_keys = _chained(fields.extract_keys)
    info = _chained(flow.info)
    map = _chained(fields.map)
    map_dict = _chained(fields.map_dict)
    map_tuple = _chained(fields.map_tuple)
    rename = _chained(fields.rename)
    rename_keys = _chained(fields.rename_keys)
    rsample = _chained(flow.rsample)
    seeded = _chained(flow.seeded)
    select = _chained(flow.select)
    shuffle = _chained(flow.shuffle)
    slice = _chained(flow.slice)
    sort = _chained(flow.sort)
    to_tuple = _chained(fields.to_tuple)
    unbatched = _chained(flow.unbatched)
    xdecode = _chained(codecs.xdecode)

    audio_add_noise = _chained(noise.audio_add_noise)
    audio_cmvn = _chained(audio_stages.audio_cmvn)
    audio_colour = _chained(augmentation.audio_colour)
    audio_compute_fbank = _chained(audio_stages.audio_compute_fbank)
    audio_data_filter = _chained(audio_stages.audio_data_filter)
    audio_gain = _chained(augmentation.audio_gain)
    audio_padding = _chained(audio_stages.audio_padding)
    audio_resample = resample = _chained(audio_stages.audio_resample)
    audio_reverberate = _chained(noise.audio_reverberate)
    audio_spec_aug = _chained(augmentation.audio_spec_aug)
    audio_speed_perturb = _chained(augmentation.audio_speed_perturb)
    audio_stretch = _chained(augmentation.audio_stretch)
    audio_tokenize = _chained(audio_stages.audio_tokenize)


class WebDataset(FluidWrapper):
    """A pipeline that reads tar shards front to back, split among ranks and workers.

    Its samples are those of `tarfile_samples`, and it has the stages as methods.

    Args:
        urls: patterns, a YAML file or dictionary for `MultiShardSample`, or a dataset of URLs.
        resampled: draw shards with replacement, for ever, instead of splitting them.
        repeat: cycle through the shards for ever, as a new epoch each time.
        shardshuffle: the size of the buffer for shuffling shards; True means 100.
        cache_size: the disk cache's limit in bytes; -1 means no limit, and 0 no cache.
        detshuffle: fix resampling and augmentation by the seed and the epoch, as the order of the
            shards always is. Giving a `seed` implies it.
        nodesplitter: with several ranks, `split_by_node`; or None for each to read every shard.
        reader_options: the keyword options of `tarfile_samples`.
    """

    def __init__(
        self,
        urls: shard_lists.Urls | Mapping[str, Any] | IterableDataset[Any],
        handler: Handler = reraise_exception,
        resampled: bool = False,
        repeat: bool = False,
        shardshuffle: bool | int | None = None,
        cache_size: float = 0,
        cache_dir: Location | None = None,
        detshuffle: bool = False,
        nodesplitter: Stage | None = shard_lists.single_node_only,
        verbose: bool = False,
        seed: int | None = None,
        **reader_options: Any,
    ) -> None:
        is_seeded = detshuffle or seed is not None
        seed = seed or 0
        shards = urls if isinstance(urls, IterableDataset) else shard_lists.shardspec(urls)
        if resampled:
            names = [item["url"] for item in shards]
            shards = shard_lists.ResampledShards(names, worker_seed=seed if is_seeded else None)
        super().__init__(shards)
        is_resampled = isinstance(shards, shard_lists.ResampledShards)
        endless = getattr(shards, "endless", False)
        self.splits_by_rank = nodesplitter is shard_lists.split_by_node and not endless
        self.shards_per_rank: int | None = None
        if isinstance(shards, shard_lists.SimpleShardList | shard_lists.MultiShardSample):
            ranks = rank_info().world_size if self.splits_by_rank else 1
            self.shards_per_rank = len(shards) // ranks
            if not self.shards_per_rank:
                raise ConfigError(
                    f"{len(shards)} shards are too few for {ranks} ranks. {_MORE_SHARDS}"
                )
            if isinstance(shards, shard_lists.MultiShardSample) and shards is not urls:
                shards.seed = seed
            by_node = nodesplitter or shard_lists.same_on_every_node
            self.append_list([by_node, shard_lists.split_by_worker])
        elif not is_resampled and nodesplitter is not shard_lists.single_node_only:
            self.append(nodesplitter)
        if shardshuffle:
            size = _SHARD_BUFFER if shardshuffle is True else shardshuffle
            self.append(flow.detshuffle(size, size, seed))
        if cache_size:
            arguments = handler, cache_size, cache_dir, verbose
            self.append(readers.cached_tarfile_to_samples(*arguments, **reader_options))
        else:
            self.append(readers.tarfile_to_samples(handler, **reader_options))
        if is_seeded:
            self.append(flow.seeded(seed))
        if repeat:
            self.repeat()


def _convert(item: Any) -> Any:
    """Keep tuples, which PyTorch turns into lists that `unbatched` would take for samples."""
    converted = default_convert(item)
    return tuple(converted) if type(item) is tuple else converted


def _collate(rows: list[Any]) -> Any:
    columns = default_collate(rows)
    return tuple(columns) if type(columns) is list and type(rows[0]) is tuple else columns


class _EpochLoader:
    """A DataLoader with `set_epoch`, whose ranks can take equal numbers of steps."""

    def __init__(self, loader: DataLoader[Any], equal_steps: bool) -> None:
        self.loader, self.equal_steps, self.repeated = loader, equal_steps, 0

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.loader.dataset, "set_epoch"):
            self.loader.dataset.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        if self.equal_steps and distributed.is_available() and distributed.is_initialized():
            return self._in_lockstep()
        return iter(self.loader)

    def _in_lockstep(self) -> Iterator[Any]:
        """Restart the data on a rank that runs out, until all ranks have run out."""
        device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
        dataset = self.loader.dataset
        epoch = dataset.next_epoch if isinstance(dataset, EpochAware) else 0
        items, has_run_out = iter(self.loader), False
        self.repeated = 0
        for step in itertools.count():
            item = next(items, _END)
            has_run_out = has_run_out or item is _END
            status = [not has_run_out, has_run_out and step == 0]
            flags = torch.tensor(status, device=device, dtype=torch.int32)
            distributed.all_reduce(flags)
            busy, empty = flags.tolist()
            if not busy:
                break
            if empty:
                raise DataError(
                    f"{empty} of {rank_info().world_size} ranks have no data. Write more shards."
                )
            if item is _END:
                self.set_epoch(epoch)
                items = iter(self.loader)
                item = next(items)
            if has_run_out:
                self.repeated += 1
            yield item
        if self.repeated:
            message = f"This rank repeated {self.repeated} batches to keep in step."
            warnings.warn(message, stacklevel=2)


class WebLoader(FluidWrapper):
    """A PyTorch `DataLoader`, with the same arguments, that has the stages as methods.

    Args:
        equal_steps: make the ranks of the default process group take equal numbers of steps. All
            must then iterate together. By default, on for a `WebDataset` with `split_by_node`.
    """

    def __init__(self, *args: Any, equal_steps: bool | None = None, **options: Any) -> None:
        loader = DataLoader(*args, **options)
        if loader.num_workers and not loader.multiprocessing_context:
            loader.multiprocessing_context = default_start_method()
        if loader.collate_fn in (default_convert, default_collate):
            loader.collate_fn = _convert if loader.collate_fn is default_convert else _collate
        dataset, workers = loader.dataset, loader.num_workers
        shards = getattr(dataset, "shards_per_rank", None) or 0
        source = cast(WebDataset, dataset).stage(0) if shards else None
        if shards < workers and isinstance(source, cycling.Repeated | cycling.with_epoch):
            raise ConfigError(
                f"{workers} workers cannot each go round {shards} shards. {_MORE_SHARDS}"
            )
        if equal_steps is None:
            equal_steps = getattr(dataset, "splits_by_rank", False)
        self._loader = _EpochLoader(loader, bool(equal_steps))
        super().__init__(self._loader)

    def _sync_epoch(self) -> None:
        """Take the dataset's epoch, which may have been set or advanced without this loader."""
        dataset = self._loader.loader.dataset
        if isinstance(dataset, EpochAware) and self.stage(0) is self._loader:
            self.set_epoch(dataset.next_epoch)

    def __iter__(self) -> Iterator[Any]:
        self._sync_epoch()
        return super().__iter__()

    def state_dict(self) -> dict[str, int]:
        """Return the epoch and the number of batches yielded in it, for `load_state_dict`."""
        if self._progress is None:
            self._sync_epoch()
        return super().state_dict()

    def __len__(self) -> int:
        if self._length is None and self.pipeline == [self._loader]:
            return len(self._loader.loader)
        return super().__len__()

    @property
    def repeated(self) -> int:
        """The number of batches that this rank repeated in the last pass for `equal_steps`."""
        return self._loader.repeated
