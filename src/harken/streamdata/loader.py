"""Carrying out an epoch plan: read, decode, run the stages, pad, and keep the tally."""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from harken.audio.decoding import decode
from harken.audio.samples import to_mono
from harken.corpus.tally import Problem, Tally
from harken.corpus.utterance import Packed
from harken.errors import UtteranceError
from harken.shards.index import Shard, read_audio
from harken.streamdata.audio_stages import audio_padding, with_waveform
from harken.streamdata.pipeline import Sample, Stage
from harken.streamdata.plan import BatchLimits, EpochPlan


def load_sample(item: Packed) -> Sample:
    shard, entry = item
    recording = decode(read_audio(shard, entry), str(shard))
    sample = {
        "__key__": entry.id,
        "__url__": str(shard),
        "fname": entry.id,
        "txt": entry.text,
        "speaker": entry.speaker,
        "sample_rate": recording.rate,
    }
    return with_waveform(sample, to_mono(recording.samples))


def run_stages(item: Packed, stages: Sequence[Stage], seed: object, tally: Tally) -> list[Sample]:
    """Process one utterance alone, so that whatever a stage refuses or drops has a name."""
    try:
        stream: Iterable[Sample] = [load_sample(item) | {"__seed__": seed}]
        for stage in stages:
            stream = stage(stream)
        if not (samples := list(stream)):
            raise UtteranceError("filtered", "a stage dropped it.")
    except UtteranceError as error:
        tally.problems.append(Problem.of(error, item.entry.id))
        return []
    tally.used += 1
    return samples


class _BatchMaker(Dataset[tuple[Any, Tally]]):
    def __init__(self, stages: Sequence[Stage], collate: Stage) -> None:
        self._stages, self._collate = stages, collate

    def __getitem__(self, task: Any) -> tuple[Any, Tally]:
        seed, items = task
        samples, tally = [], Tally()
        for item in items:
            samples += run_stages(item, self._stages, seed, tally)
        return next(self._collate([samples])) if samples else None, tally


class _Tasks:
    """What is left of the epoch. Seeds travel with the tasks, so workers outlive an epoch."""

    def __init__(self) -> None:
        self.remaining: Iterator[tuple[object, list[Packed]]] = iter(())

    def __iter__(self) -> Iterator[tuple[object, list[Packed]]]:
        return self.remaining


def _unchanged(value: Any) -> Any:
    return value


def _leave_interrupts_to_parent(_: int) -> None:
    """Terminals and schedulers signal every process, but the parent may want to save first."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "linux":
        return
    parent = os.getppid()

    def obey_parent_alone() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=obey_parent_alone, daemon=True).start()


class ShardLoader:
    """One epoch of batches for each pass. They do not depend on the number of workers.

    A batch whose utterances were all skipped is None, so that an epoch always has `len` steps.

    Args:
        stages: each sample passes through them, in order.
        collate: the stage from a list of samples to a batch; `audio_padding()` by default.
        batch_seconds: the most audio in a batch, padding included, before any change of speed.
        window_shards: how many shards are shuffled together.
        shuffle: if false, every epoch has the same batches.

    Attributes:
        position: the batches of this epoch that were handed out.
        tally: the utterances of those batches.
    """

    def __init__(
        self,
        shards: Sequence[Shard],
        stages: Sequence[Stage],
        *,
        collate: Stage | None = None,
        batch_seconds: float = 60,
        batch_utterances: int = 128,
        window_shards: int = 16,
        shuffle: bool = True,
        seed: int = 0,
        workers: int = 0,
    ) -> None:
        self._shards, self._seed, self._tasks = shards, seed, _Tasks()
        self._limits = BatchLimits(seconds=batch_seconds, utterances=batch_utterances)
        self._window_shards, self._shuffle = window_shards, shuffle
        self._results = DataLoader(
            _BatchMaker(stages, collate or audio_padding()),
            sampler=self._tasks,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=_leave_interrupts_to_parent,
            generator=torch.Generator(),  # leaves the caller's random state alone
        )
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch."""
        self.epoch, self.position, self.tally = epoch, 0, Tally()
        seed = self._seed if self._shuffle else None
        self._plan = EpochPlan(self._shards, self._limits, self._window_shards, seed, epoch)

    def __len__(self) -> int:
        return len(self._plan)

    def __iter__(self) -> Iterator[Any]:
        """The rest of the epoch."""
        seed = (self._seed, self.epoch)
        self._tasks.remaining = ((seed, items) for items in self._plan.batches(self.position))
        for batch, tally in self._results:
            self.position += 1
            self.tally.used += tally.used
            self.tally.problems += tally.problems
            yield batch

    def state_dict(self) -> dict[str, Any]:
        """Plain data, from which `load_state_dict` goes on at the next batch."""
        problems = [list(problem) for problem in self.tally.problems]
        place = {"epoch": self.epoch, "position": self.position}
        return place | {"used": self.tally.used, "problems": problems}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.set_epoch(state["epoch"])
        self.position = state["position"]
        self.tally = Tally(state["used"], [Problem(*problem) for problem in state["problems"]])
