"""Batches of sentences, with as much of a `ShardLoader` as the loop uses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from harken.collate import collate_tokens
from harken.corpus.tally import Tally
from harken.streamdata.audio_stages import LABEL_PADDING
from harken.streamdata.seeds import random_stream
from harken.training.ranks import Ranks

_SORTED_BATCHES = 50  # whose sentences are sorted by length together, to save padding


class TextBatch(NamedTuple):
    ids: list[int]
    labels: torch.Tensor  # (batch, length), padded with -1


class TextLoader:
    """All ranks take the same number of steps; one that has no batch left gets None."""

    def __init__(self, sentences: Sequence[np.ndarray], size: int, seed: int, ranks: Ranks) -> None:
        self._sentences, self._size, self._seed, self._ranks = sentences, size, seed, ranks
        self._lengths = np.array([len(each) for each in sentences])
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.position, self.tally = epoch, 0, Tally()

    def __len__(self) -> int:
        return math.ceil(len(self._sentences) / self._size / self._ranks.total)

    def __iter__(self) -> Iterator[TextBatch | None]:
        random = random_stream(self._seed, self.epoch, "text")
        order = random.permutation(len(self._sentences))
        windows = np.arange(len(order)) // (_SORTED_BATCHES * self._size)
        order = order[np.lexsort((self._lengths[order], windows))]
        starts = random.permutation(np.arange(0, len(order), self._size))
        own = starts[self._ranks.number :: self._ranks.total]
        while self.position < len(self):
            self.position += 1
            if self.position > len(own):
                yield None
                continue
            ids = order[own[self.position - 1] :][: self._size].tolist()
            self.tally.used += len(ids)
            labels = [torch.tensor(self._sentences[id], dtype=torch.int64) for id in ids]
            yield TextBatch(ids, collate_tokens(labels, LABEL_PADDING))

    def state_dict(self, tally: Tally) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "batches": self.position * self._ranks.total,
            "used": tally.used,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """On another number of ranks, part of a step may come twice."""
        self.epoch, self.position = state["epoch"], state["batches"] // self._ranks.total
        self.position = min(self.position, len(self) - 1)
        self.tally = Tally(state["used"] * self._ranks.is_first)
