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
    cycling,
    decoders,
    fields,
    flow,
    noise,
    readers,
    shard_lists,
)
from harken.streamdata.handlers import Handler, reraise_exception
from harken.streamdata.pipeline import DataPipeline
from harken.streamdata.places import this_rank
from harken.streamdata.stage import Epochs, Stage

_SHARD_BUFFER = 100
_END = object()
_MORE_SHARDS = "Write smaller shards, or index them with `harken prepare` and use ShardLoader."


def _chained(factory: Callable[..., Stage]) -> Callable[..., Any]:
    def method(self: DataPipeline, /, *args: Any, **options: Any) -> Any:
        return self.compose(factory(*args, **options))

    method.__doc__ = factory.__doc__
    return method


class FluidWrapper(DataPipeline):
    """Any iterable, with each stage as a method that returns a new pipeline."""

    def __init__(self, initial: Iterable[Any]) -> None:
        super().__init__()
        self.pipeline.append(initial)

    associate = _chained(fields.associate)
    batched = listed = _chained(flow.batched)
    decode = _chained(decoders.decode)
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
    unbatched = unlisted = _chained(flow.unbatched)
    xdecode = _chained(decoders.xdecode)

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
    """List the shards, split them by rank and by worker, shuffle them, and read them.

    Args:
        urls: patterns, a YAML file or dictionary for `MultiShardSample`, or a dataset of URLs.
        resampled: draw shards with replacement, for ever, instead of splitting them.
        repeat: go round for ever, afresh each time.
        shardshuffle: the buffer for shuffling shards; True is 100.
        cache_size: in bytes; -1 for no limit. With 0 there is no cache.
        detshuffle: also fix resampling and augmentation by the seed and the epoch, as the order
            of the shards always is.
        seed: the seed for those; giving one implies `detshuffle`.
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
        fixed, seed = detshuffle or seed is not None, seed or 0
        shards = urls if isinstance(urls, IterableDataset) else shard_lists.shardspec(urls)
        if resampled:
            names = [item["url"] for item in shards]
            shards = shard_lists.ResampledShards(names, worker_seed=seed if fixed else None)
        super().__init__(shards)
        endless = getattr(shards, "endless", False)
        self.splits_by_rank = nodesplitter is shard_lists.split_by_node and not endless
        self.shards_for_each_rank: int | None = None
        if isinstance(shards, shard_lists.SimpleShardList | shard_lists.MultiShardSample):
            ranks = this_rank().total if self.splits_by_rank else 1
            self.shards_for_each_rank = len(shards) // ranks
            if not self.shards_for_each_rank:
                raise ConfigError(
                    f"{len(shards)} shards are too few for {ranks} ranks. {_MORE_SHARDS}"
                )
            if isinstance(shards, shard_lists.MultiShardSample) and shards is not urls:
                shards.seed = seed
            by_node = nodesplitter or shard_lists.same_on_every_node
            self.append_list([by_node, shard_lists.split_by_worker])
        elif nodesplitter is not shard_lists.single_node_only and not isinstance(
            shards, shard_lists.ResampledShards
        ):
            self.append(nodesplitter)
        if shardshuffle:
            size = _SHARD_BUFFER if shardshuffle is True else shardshuffle
            self.append(flow.detshuffle(size, size, seed))
        if cache_size:
            self.append(
                readers.cached_tarfile_to_samples(
                    handler, cache_size, cache_dir, verbose, **reader_options
                )
            )
        else:
            self.append(readers.tarfile_to_samples(handler, **reader_options))
        if fixed:
            self.append(flow.seeded(seed))
        if repeat:
            self.repeat()


def _convert(item: Any) -> Any:
    """PyTorch's own conversion makes lists of tuples, which would turn columns into rows."""
    converted = default_convert(item)
    return tuple(converted) if type(item) is tuple else converted


def _collate(rows: list[Any]) -> Any:
    columns = default_collate(rows)
    return tuple(columns) if type(columns) is list and type(rows[0]) is tuple else columns


class _Loader:
    """A DataLoader that is given epochs, and whose ranks can take equal numbers of steps."""

    def __init__(self, loader: DataLoader[Any], equal_steps: bool) -> None:
        self.loader, self.equal_steps, self.repeated = loader, equal_steps, 0

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.loader.dataset, "set_epoch"):
            self.loader.dataset.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        together = self.equal_steps and distributed.is_available() and distributed.is_initialized()
        return self._in_step() if together else iter(self.loader)

    def _in_step(self) -> Iterator[Any]:
        """A rank that runs out starts its data again, until all have run out."""
        device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
        dataset = self.loader.dataset
        epoch = dataset.next_epoch if isinstance(dataset, Epochs) else 0
        items, again, self.repeated = iter(self.loader), False, 0
        for step in itertools.count():
            item = next(items, _END)
            again = again or item is _END
            flags = torch.tensor([not again, again and step == 0], device=device, dtype=torch.int32)
            distributed.all_reduce(flags)
            busy, empty = flags.tolist()
            if not busy:
                break
            if empty:
                raise DataError(
                    f"{empty} of {this_rank().total} ranks have no data. Write more shards."
                )
            if item is _END:
                self.set_epoch(epoch)
                item = next(items := iter(self.loader))
            self.repeated += again
            yield item
        if self.repeated:
            warnings.warn(
                f"This rank repeated {self.repeated} batches to keep in step.", stacklevel=2
            )


class WebLoader(FluidWrapper):
    """A `DataLoader`, with the same arguments, as a pipeline.

    Args:
        equal_steps: keep the ranks of the default process group in step. All must then read the
            loader together. By default, on for a `WebDataset` with `split_by_node`.
    """

    def __init__(self, *args: Any, equal_steps: bool | None = None, **options: Any) -> None:
        loader = DataLoader(*args, **options)
        if loader.num_workers and not loader.multiprocessing_context:
            loader.multiprocessing_context = default_start_method()
        if loader.collate_fn in (default_convert, default_collate):
            loader.collate_fn = _convert if loader.collate_fn is default_convert else _collate
        dataset, workers = loader.dataset, loader.num_workers
        shards = getattr(dataset, "shards_for_each_rank", None)
        if (
            shards
            and shards < workers
            and isinstance(cast(WebDataset, dataset).stage(0), cycling.CYCLES)
        ):
            raise ConfigError(
                f"{workers} workers cannot each go round {shards} shards. {_MORE_SHARDS}"
            )
        if equal_steps is None:
            equal_steps = getattr(loader.dataset, "splits_by_rank", False)
        self._loader = _Loader(loader, bool(equal_steps))
        super().__init__(self._loader)

    def _follow_dataset(self) -> None:
        """The dataset may have been given an epoch, or been read, behind this loader's back."""
        dataset = self._loader.loader.dataset
        if isinstance(dataset, Epochs) and self.stage(0) is self._loader:
            self.set_epoch(dataset.next_epoch)

    def __iter__(self) -> Iterator[Any]:
        self._follow_dataset()
        return super().__iter__()

    def state_dict(self) -> dict[str, int]:
        if self._handed_out is None:
            self._follow_dataset()
        return super().state_dict()

    def __len__(self) -> int:
        if self._length is None and self.pipeline == [self._loader]:
            return len(self._loader.loader)
        return super().__len__()

    @property
    def repeated(self) -> int:
        """The batches that this rank repeated in the last pass, to keep in step."""
        return self._loader.repeated
