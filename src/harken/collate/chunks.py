"""Batches of fixed-length chunks, cut from whole utterances."""

import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from harken.collate.dictionaries import Collated, Named, common_collate_fn
from harken.errors import ConfigError, DataError

log = logging.getLogger(__name__)

_Chunk = tuple[str, dict[str, Tensor]]
_CATEGORY, _RATE, _LENGTHS = "utt2category", "utt2fs", "_lengths"


def _parse_widths(chunk_length: int | str) -> list[int]:
    """The widths that `5`, `5,8` or `3-5` stands for."""
    widths: list[int] = []
    for part in str(chunk_length).split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
            raise ConfigError(f"chunk_length is {chunk_length!r}. Write 5, '5,8' or '3-5'.")
        widths += range(int(match[1]), int(match[2] or match[1]) + 1)
    return widths


@dataclass
class ChunkIterFactory:
    """Cuts utterances into chunks of equal width and batches those, as ESPnet's class does.

    Attributes:
        dataset: `dataset[id]` gives `(id, {name: array})`.
        batches: lists of one id each.
        chunk_length: `5`, `"5,8"` or `"3-5"`. Each utterance draws one of the widths that fit it.
        chunk_shift_ratio: the hop between chunks, as a share of their width.
        num_cache_chunks: chunks pool by category and width; a pool above this size is emitted.
        num_samples_per_epoch: epochs are successive windows of so many utterances, from epoch 1.
        excluded_key_prefixes: fields so named, with any digits after, are repeated whole.
        discard_short_samples: if false, short utterances stay whole, and batches go through
            `collate_fn`, which adds lengths.
        default_fs: widths are for this sample rate, and scale with each utterance's `utt2fs`.
        chunk_max_abs_length: the largest width, after that scaling.
        keep_tail: also emit the last batch of each pool, though it is not full.
        dropped: counts the `short utterances` and `leftover chunks` of the last epoch.
    """

    dataset: Any
    batch_size: int
    batches: Iterable[Sequence[str]]
    chunk_length: int | str
    chunk_shift_ratio: float = 0.5
    num_cache_chunks: int = 1024
    num_samples_per_epoch: int | None = None
    seed: int = 0
    shuffle: bool = False
    num_workers: int = 0
    collate_fn: Callable[[list[Named]], Collated] | None = None
    pin_memory: bool = False
    excluded_key_prefixes: Sequence[str] | None = None
    discard_short_samples: bool = True
    default_fs: int | None = None
    chunk_max_abs_length: int | None = None
    keep_tail: bool = False
    dropped: Counter[str] = field(default_factory=Counter, init=False)

    def __post_init__(self) -> None:
        self.chunk_lengths = _parse_widths(self.chunk_length)
        self._utterances = [list(batch) for batch in self.batches]
        if self.batch_size < 1 or any(len(batch) != 1 for batch in self._utterances):
            raise ConfigError("Give a batch_size of 1 or more, and `batches` of one id each.")
        prefixes = [*(self.excluded_key_prefixes or ()), _CATEGORY, _RATE]
        self._uncut = re.compile(rf"({'|'.join(map(re.escape, prefixes))})\d*")

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Collated]:
        """Yield an epoch's batches as `(ids, tensors)`: by default full, and without lengths."""
        shuffle = self.shuffle if shuffle is None else shuffle
        random = np.random.default_rng([self.seed, epoch, 0])
        loader = DataLoader(
            self.dataset,
            batch_sampler=self._epoch_utterances(epoch, shuffle),
            collate_fn=self.collate_fn or common_collate_fn,
            num_workers=self.num_workers,
            generator=torch.Generator(),  # leaves the caller's random state alone
        )
        pools: dict[object, list[_Chunk]] = defaultdict(list)
        self.dropped = Counter()
        for (id,), batch in loader:
            width, chunks = self._cut(id, batch, random, shuffle)
            category = tuple(batch[_CATEGORY].flatten().tolist()) if _CATEGORY in batch else ()
            pool = pools[category, width]
            pool += chunks
            if len(pool) > self.num_cache_chunks:
                yield from self._emit(pool, random, shuffle)
        for pool in pools.values():
            yield from self._emit(pool, random, shuffle)
            if pool and self.keep_tail:
                yield self._stack(pool)
            elif pool:
                self.dropped["leftover chunks"] += len(pool)
        if self.dropped:
            log.warning("Epoch %d left out: %s", epoch, dict(self.dropped))

    def _epoch_utterances(self, epoch: int, shuffle: bool) -> list[list[str]]:
        total = len(self._utterances)
        size = self.num_samples_per_epoch or total
        lap, offset = divmod(max(0, epoch - 1) * size, total or 1) if size != total else (epoch, 0)

        def order(lap: int) -> Iterable[int]:
            random = np.random.default_rng([self.seed, lap, 1])
            return random.permutation(total) if shuffle else range(total)

        indices = itertools.chain.from_iterable(map(order, itertools.count(lap))) if total else ()
        return [self._utterances[i] for i in itertools.islice(indices, offset, offset + size)]

    def _cut(
        self, id: str, batch: dict[str, Tensor], random: np.random.Generator, shuffle: bool
    ) -> tuple[int, list[_Chunk]]:
        """The width drawn for a batch of one utterance, and its chunks."""
        values = {name: batch[name][0] for name in batch if not name.endswith(_LENGTHS)}
        cut = [key for key in values if key + _LENGTHS in batch and not self._uncut.fullmatch(key)]
        lengths = {name: len(values[name]) for name in cut}
        if len(set(lengths.values())) != 1:
            raise DataError(
                f"{id!r} has sequences of lengths {lengths}. Make them equal, or list some in "
                "excluded_key_prefixes."
            )
        length, widths = lengths[cut[0]], self.chunk_lengths
        if self.default_fs and _RATE in values:
            widths = [width * int(values[_RATE]) // self.default_fs for width in widths]
        widths = [max(1, min(width, self.chunk_max_abs_length or width)) for width in widths]
        if not (fitting := [width for width in widths if width <= length]):
            if not self.discard_short_samples:
                return min(widths), [(id, values)]
            self.dropped["short utterances"] += 1
            return min(widths), []
        width = fitting[random.integers(len(fitting))]
        hop = max(1, int(width * self.chunk_shift_ratio))
        first = int(random.integers((length - width) % hop + 1)) if shuffle else 0
        return width, [
            (id, values | {name: values[name][start : start + width] for name in cut})
            for start in range(first, length - width + 1, hop)
        ]

    def _emit(
        self, pool: list[_Chunk], random: np.random.Generator, shuffle: bool
    ) -> Iterator[Collated]:
        """Yield the pool's full batches. The remaining chunks stay in it."""
        if shuffle:
            pool[:] = [pool[index] for index in random.permutation(len(pool))]
        full = len(pool) - len(pool) % self.batch_size
        for start in range(0, full, self.batch_size):
            yield self._stack(pool[start : start + self.batch_size])
        del pool[:full]

    def _stack(self, chunks: list[_Chunk]) -> Collated:
        arrays: list[Named] = [(id, {k: chunk[k].numpy() for k in chunk}) for id, chunk in chunks]
        ids, batch = (self.collate_fn or common_collate_fn)(arrays)
        if self.discard_short_samples:
            batch = {name: batch[name] for name in batch if not name.endswith(_LENGTHS)}
        if self.pin_memory and torch.cuda.is_available():
            batch = {name: tensor.pin_memory() for name, tensor in batch.items()}
        return ids, batch
