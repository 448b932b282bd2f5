"""`ShardLoader`, which reads batches from indexed shards by the epoch plan."""

import functools
import hashlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader

from harken import files
from harken.corpus.pool import default_start_method
from harken.corpus.tally import MAX_SKIPPED, Problem, Tally
from harken.errors import ConfigError, DataError, HarkenError
from harken.shards import access
from harken.shards.index import Shard, read_index
from harken.shards.urls import Location
from harken.streamdata import plan
from harken.streamdata.audio_stages import audio_padding
from harken.streamdata.batching import BatchLimits
from harken.streamdata.parallel import rank_info
from harken.streamdata.stage import Stage
from harken.streamdata.workers import FILTERED, BatchMaker, Task, init_worker, make_task

Corpus = Location | Sequence[Shard]
_STATE_FORMAT = 1
# Batches are yielded in order, so with less prefetching a quick worker waits for a slow one.
_PREFETCH_FACTOR = 4


class _TaskSampler:
    """Yields the epoch's remaining tasks. They carry the seed, so that workers can persist."""

    def __init__(self) -> None:
        self.remaining: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.remaining


def _identity(value: Any) -> Any:
    return value


def _count_bad(tally: Tally) -> int:
    return sum(problem.reason != FILTERED for problem in tally.problems)


def _read_corpora(
    corpora: Location | Sequence[Corpus], weights: Sequence[float] | None
) -> list[tuple[Sequence[Shard], float]]:
    corpora = [corpora] if isinstance(corpora, str | os.PathLike) else corpora
    weights = [1] * len(corpora) if weights is None else weights
    if len(weights) != len(corpora) or not all(0 <= weight <= 1000 for weight in weights):
        raise ConfigError(
            f"The weights are {list(weights)}. Give one from 0 to 1000 for each of the "
            f"{len(corpora)} corpora."
        )
    shards = [read_index(each) if isinstance(each, str | os.PathLike) else each for each in corpora]
    return list(zip(shards, weights, strict=True))


class ShardLoader:
    """Load batches of similar duration from indexed shards, resumably and on any number of ranks.

    Each pass is the next epoch, in which each utterance comes once, on one of the ranks. The
    batches do not depend on the number of workers, and every rank takes `len(loader)` steps. A
    step that has no usable utterance yields None.

    Args:
        corpora: the folder or URL that `prepare` wrote, or several.
        stages: applied in order to each sample alone, so they must not shuffle, sort or batch.
        collate: the stages from a list of samples to a batch; by default `audio_padding()`.
        weights: how many times each corpus comes in an epoch. Fractions are allowed.
        batch_seconds: the most audio in a batch, padding included, before any change of speed.
        window_shards: how many shards have their utterances shuffled together.
        shuffle: if false, every epoch has the same batches.
        max_skipped: the share of a rank's epoch that may be bad before the loader raises.
            Samples that a stage drops without an error do not count.
        rank, world_size: by default the process group's, or else torchrun's.
        options: passed to PyTorch's DataLoader, such as `pin_memory`.

    Attributes:
        epoch: the number of the current epoch, from 0.
        position: the number of steps yielded in this epoch.
        tally: the utterances that this rank used and skipped in those steps.
    """

    def __init__(
        self,
        corpora: Location | Sequence[Corpus],
        stages: Sequence[Stage],
        *,
        collate: Stage | Sequence[Stage] | None = None,
        weights: Sequence[float] | None = None,
        batch_seconds: float = 60,
        batch_utterances: int = 128,
        window_shards: int = 16,
        shuffle: bool = True,
        seed: int = 0,
        workers: int = 0,
        max_skipped: float = MAX_SKIPPED,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        workers = options.pop("num_workers", workers)
        self._rank = rank_info().rank if rank is None else rank
        self._world_size = world_size or rank_info().world_size
        if not 0 <= self._rank < self._world_size or window_shards < 1:
            raise ConfigError(
                f"Give a rank below {self._world_size}, and window_shards of 1 or more."
            )
        self._corpora, self._tasks = _read_corpora(corpora, weights), _TaskSampler()
        self._limits = BatchLimits(seconds=batch_seconds, utterances=batch_utterances)
        self._window_shards, self._shuffle, self._seed = window_shards, shuffle, seed
        self._max_skipped = max_skipped
        if workers:
            options.setdefault("prefetch_factor", _PREFETCH_FACTOR)
            options.setdefault("multiprocessing_context", default_start_method())
        self._new_data_loader = functools.partial(
            DataLoader,
            BatchMaker(stages, collate or audio_padding(), keep_audio=bool(collate)),
            sampler=self._tasks,
            batch_size=None,
            collate_fn=_identity,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=init_worker,
            generator=torch.Generator(),  # leaves the caller's random state alone
            **options,
        )
        self._data_loader = self._new_data_loader()
        self._start_epoch(0, self._world_size)

    def stop_workers(self) -> None:
        """End the worker processes, which otherwise wait for the next pass.

        When the garbage collector ends them instead, PyTorch waits five seconds for each.
        """
        self._data_loader = self._new_data_loader()

    def _start_epoch(
        self, epoch: int, planned_ranks: int, ranges: plan.Ranges | None = None
    ) -> None:
        self.epoch, self.position, self.tally = epoch, 0, Tally()
        # The plan depends on the world size that the epoch began with, even if that changes.
        self._planned_ranks, self._remaining = planned_ranks, ranges
        self._just_loaded = False
        vars(self).pop("_plan", None)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless a position inside it has just been loaded."""
        if not (self._just_loaded and epoch == self.epoch):
            self._start_epoch(epoch, self._world_size)

    @functools.cached_property
    def _plan(self) -> plan.EpochPlan:
        seed = self._seed if self._shuffle else None
        return plan.EpochPlan(
            self._corpora, self._limits, self._window_shards, seed, self.epoch, self._planned_ranks
        )

    @property
    def _ranges(self) -> plan.Ranges:
        """The batches that the current ranks share among them."""
        return [(0, len(self._plan))] if self._remaining is None else self._remaining

    def __len__(self) -> int:
        return math.ceil(plan.count(self._ranges) / self._world_size)

    def planned_batches(self) -> Iterator[list[plan.Item]]:
        """Yield the utterances of this rank's remaining steps. This reads tables, but no audio."""
        epoch_plan = self._plan
        ranges = plan.rank_share(self._ranges, self._rank, self._world_size, self.position)
        idle_steps = len(self) - self.position - plan.count(ranges)
        windows = epoch_plan.windows(ranges)

        def batches() -> Iterator[list[plan.Item]]:
            for index, (window, start, stop) in enumerate(windows):
                coming = [epoch_plan.files(number) for number, *_ in windows[index : index + 2]]
                access.fetch_ahead(itertools.chain(*coming))
                yield from epoch_plan.batches(window)[start:stop]
            yield from [[]] * idle_steps

        return batches()

    def __iter__(self) -> Iterator[Any]:
        """Yield the next epoch, the one that was set, or the rest of one that was loaded."""
        if (self.position or not len(self)) and not self._just_loaded:
            self.set_epoch(self.epoch + 1)
        self._just_loaded = False
        seed = self._seed, self.epoch
        self._tasks.remaining = (make_task(seed, items) for items in self.planned_batches())
        bad = _count_bad(self.tally)
        total = sum(weight * each.utterances for shards, weight in self._corpora for each in shards)
        allowed = self._max_skipped * total / self._world_size
        for result in self._data_loader:
            if isinstance(result, HarkenError):
                raise result
            batch, tally = result
            self.position += 1
            self.tally.add(tally)
            bad += _count_bad(tally)
            if bad > allowed and self._max_skipped < 1:
                raise DataError(
                    f"More than {self._max_skipped:.0%} of the epoch's utterances are bad. Mend "
                    f"them, or raise max_skipped. So far, {self.tally.describe()}"
                )
            yield batch

    @functools.cached_property
    def _signature(self) -> str:
        """A hash of everything that determines the plan."""
        limits = float(self._limits.seconds), self._limits.utterances, self._window_shards
        digest = hashlib.sha256(repr((limits, self._shuffle, self._seed)).encode())
        for shards, weight in self._corpora:
            contents = [(shard.file.sha256, shard.seconds) for shard in shards]
            digest.update(repr((float(weight), contents)).encode())
        return digest.hexdigest()[:16]

    def state_dict(self, tally: Tally | None = None) -> dict[str, Any]:
        """Return the position as plain data. Any one rank's state resumes any number of ranks.

        It holds this rank's tally, unless `tally` gives another, such as that of all ranks.
        """
        tally = tally or self.tally
        return {
            "format": _STATE_FORMAT,
            "signature": self._signature,
            "epoch": self.epoch,
            "position": self.position,
            "planned_ranks": self._planned_ranks,
            "left_over": self._remaining and [list(pair) for pair in self._remaining],
            "rank": self._rank,
            "world_size": self._world_size,
            "used": tally.used,
            "problems": [list(problem) for problem in tally.problems],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the next batch. Only the rank that saved the state gets its tally back."""
        files.check_format("The loader's state", state.get("format"), _STATE_FORMAT)
        if state["signature"] != self._signature:
            raise ConfigError(
                "The state is of a loader with other shards, weights, batch limits or seed. Give "
                "the same, or start a new epoch with set_epoch."
            )
        left_over = state["left_over"] and [(start, stop) for start, stop in state["left_over"]]
        self._start_epoch(state["epoch"], state["planned_ranks"], left_over)
        ranks, done = state["world_size"], state["position"]
        if ranks == self._world_size:
            self.position = done
        else:
            shares = [plan.rank_share(self._ranges, rank, ranks, done) for rank in range(ranks)]
            self._remaining = list(itertools.chain(*shares))
        if state["rank"] == self._rank:
            self.tally = Tally(state["used"], [Problem(*problem) for problem in state["problems"]])
        self._just_loaded = True
