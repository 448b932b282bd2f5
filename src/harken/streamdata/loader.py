"""Batches from indexed shards, by the epoch plan."""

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
from harken.streamdata.places import Place, this_rank
from harken.streamdata.stage import Stage
from harken.streamdata.workers import (
    FILTERED,
    BatchMaker,
    Task,
    leave_interrupts_to_parent,
    make_task,
)

Corpus = Location | Sequence[Shard]
_STATE_FORMAT = 1
# Batches leave in order, so with too few in hand a quick worker waits for a slow one.
_BATCHES_AHEAD = 4


class _Tasks:
    """What is left of the epoch. Seeds travel with the tasks, so workers outlive an epoch."""

    def __init__(self) -> None:
        self.remaining: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.remaining


def _unchanged(value: Any) -> Any:
    return value


def _count_bad(tally: Tally) -> int:
    return sum(problem.reason != FILTERED for problem in tally.problems)


def _weighted(
    corpora: Location | Sequence[Corpus], weights: Sequence[float] | None
) -> list[tuple[Sequence[Shard], float]]:
    listed = [corpora] if isinstance(corpora, str | os.PathLike) else corpora
    weights = [1] * len(listed) if weights is None else weights
    if len(weights) != len(listed) or not all(0 <= weight <= 1000 for weight in weights):
        raise ConfigError(
            f"The weights are {list(weights)}. Give one from 0 to 1000 for each of the "
            f"{len(listed)} corpora."
        )
    shards = [read_index(each) if isinstance(each, str | os.PathLike) else each for each in listed]
    return list(zip(shards, weights, strict=True))


class ShardLoader:
    """Each pass is the next epoch, in which each utterance comes once, on one of the ranks.

    The batches do not depend on the number of workers, and every rank takes `len` steps. A step
    that has no utterances left is None.

    Args:
        corpora: the folder or URL that `prepare` wrote, or several.
        stages: each sample passes through them, in order, and alone.
        collate: the stages from a list of samples to a batch; by default `audio_padding()`.
        weights: how many times each corpus comes in an epoch, fractions too.
        batch_seconds: the most audio in a batch, padding included, before any change of speed.
        window_shards: how many shards are shuffled together.
        shuffle: if false, every epoch has the same batches.
        max_skipped: the share of a rank's epoch that may be bad before the loader raises.
            What a stage drops without an error does not count.
        rank, world_size: by default the process group's, or else torchrun's.

    Attributes:
        position: the steps of this epoch that were handed out.
        tally: this rank's utterances of those steps.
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
        """`options` go to PyTorch's DataLoader, such as `pin_memory`."""
        here, workers = this_rank(), options.pop("num_workers", workers)
        self._place = Place(here.number if rank is None else rank, world_size or here.total)
        if not 0 <= self._place.number < self._place.total or window_shards < 1:
            raise ConfigError(
                f"Give a rank below {self._place.total}, and window_shards of 1 or more."
            )
        self._corpora, self._tasks = _weighted(corpora, weights), _Tasks()
        self._limits = BatchLimits(seconds=batch_seconds, utterances=batch_utterances)
        self._window_shards, self._shuffle, self._seed = window_shards, shuffle, seed
        self._max_skipped = max_skipped
        if workers:
            options.setdefault("prefetch_factor", _BATCHES_AHEAD)
            options.setdefault("multiprocessing_context", default_start_method())
        self._results = DataLoader(
            BatchMaker(stages, collate or audio_padding()),
            sampler=self._tasks,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=leave_interrupts_to_parent,
            generator=torch.Generator(),  # leaves the caller's random state alone
            **options,
        )
        self._begin(0, self._place.total)

    def _begin(self, epoch: int, planned_ranks: int, runs: plan.Runs | None = None) -> None:
        self.epoch, self.position, self.tally = epoch, 0, Tally()
        # The ranks that the epoch began with shape its batches, whoever finishes it.
        self._planned_ranks, self._left_over = planned_ranks, runs
        self._just_loaded = False
        vars(self).pop("_plan", None)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch, unless a place inside it has just been loaded."""
        if not (self._just_loaded and epoch == self.epoch):
            self._begin(epoch, self._place.total)

    @functools.cached_property
    def _plan(self) -> plan.EpochPlan:
        seed = self._seed if self._shuffle else None
        return plan.EpochPlan(
            self._corpora, self._limits, self._window_shards, seed, self.epoch, self._planned_ranks
        )

    @property
    def _runs(self) -> plan.Runs:
        """The batches that the present ranks share."""
        return [(0, len(self._plan))] if self._left_over is None else self._left_over

    def __len__(self) -> int:
        return math.ceil(plan.count(self._runs) / self._place.total)

    def planned_batches(self) -> Iterator[list[plan.Item]]:
        """What this rank's remaining steps will hold. Reads tables, but no audio."""
        epoch_plan, runs = self._plan, plan.share(self._runs, *self._place, self.position)
        idle = len(self) - self.position - plan.count(runs)
        windows = epoch_plan.windows(runs)

        def batches() -> Iterator[list[plan.Item]]:
            for place, (window, start, stop) in enumerate(windows):
                coming = [epoch_plan.files(number) for number, *_ in windows[place : place + 2]]
                access.fetch_ahead(itertools.chain(*coming))
                yield from epoch_plan.batches(window)[start:stop]
            yield from [[]] * idle

        return batches()

    def __iter__(self) -> Iterator[Any]:
        """The next epoch; or the one that was set, or the rest of one that was loaded."""
        if (self.position or not len(self)) and not self._just_loaded:
            self.set_epoch(self.epoch + 1)
        self._just_loaded = False
        seed = self._seed, self.epoch
        self._tasks.remaining = (make_task(seed, items) for items in self.planned_batches())
        bad = _count_bad(self.tally)
        allowed = (
            self._max_skipped
            * sum(weight * shard.utterances for shards, weight in self._corpora for shard in shards)
            / self._place.total
        )
        for result in self._results:
            if isinstance(result, HarkenError):
                raise result
            self.position += 1
            self.tally.add(result[1])
            bad += _count_bad(result[1])
            if bad > allowed and self._max_skipped < 1:
                raise DataError(
                    f"More than {self._max_skipped:.0%} of the epoch's utterances are bad. Mend "
                    f"them, or raise max_skipped. So far, {self.tally.describe()}"
                )
            yield result[0]

    @functools.cached_property
    def _signature(self) -> str:
        """Of all that fixes the plan."""
        limits = float(self._limits.seconds), self._limits.utterances, self._window_shards
        digest = hashlib.sha256(repr((limits, self._shuffle, self._seed)).encode())
        for shards, weight in self._corpora:
            digest.update(
                repr((float(weight), [(s.file.sha256, s.seconds) for s in shards])).encode()
            )
        return digest.hexdigest()[:16]

    def state_dict(self, tally: Tally | None = None) -> dict[str, Any]:
        """Plain data. Any one rank's state resumes all of them, however many they then are.

        It holds this rank's tally, unless it is given another, such as that of all ranks.
        """
        tally = tally or self.tally
        return {
            "format": _STATE_FORMAT,
            "signature": self._signature,
            "epoch": self.epoch,
            "position": self.position,
            "planned_ranks": self._planned_ranks,
            "left_over": self._left_over and [list(run) for run in self._left_over],
            "rank": self._place.number,
            "world_size": self._place.total,
            "used": tally.used,
            "problems": [list(problem) for problem in tally.problems],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on at the next batch. The state's tally goes only to the rank that saved it."""
        files.check_format("The loader's state", state.get("format"), _STATE_FORMAT)
        if state["signature"] != self._signature:
            raise ConfigError(
                "The state is of a loader with other shards, weights, batch limits or seed. Give "
                "the same, or start a new epoch with set_epoch."
            )
        left_over = state["left_over"] and [(start, stop) for start, stop in state["left_over"]]
        self._begin(state["epoch"], state["planned_ranks"], left_over)
        ranks, done = state["world_size"], state["position"]
        if ranks == self._place.total:
            self.position = done
        else:
            shares = [plan.share(self._runs, rank, ranks, done) for rank in range(ranks)]
            self._left_over = list(itertools.chain(*shares))
        if state["rank"] == self._place.number:
            self.tally = Tally(state["used"], [Problem(*problem) for problem in state["problems"]])
        self._just_loaded = True
