"""What a loader's worker does with a planned batch: read, decode, run the stages, pad."""

import functools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from multiprocessing.process import BaseProcess
from typing import Any, cast

import torch
from torch.utils.data import Dataset, get_worker_info

from harken.audio.flac_kernel import decode_trusted_flac
from harken.corpus import stored_features
from harken.corpus.tally import Problem, Tally
from harken.corpus.utterance import Packed
from harken.errors import ConfigError, HarkenError, UtteranceError
from harken.redaction import redacted
from harken.shards import access
from harken.shards.index import Entry, ShardFile
from harken.streamdata.audio_stages import with_waveform
from harken.streamdata.plan import Item
from harken.streamdata.readers import add_audio
from harken.streamdata.stage import Sample, Stage
from harken.streamdata.transport import SharedMemoryPool

# (seed, epoch), and the (shard, entry, repeat) of each utterance in a batch.
Task = tuple[tuple[int, int], list[tuple[tuple[Any, ...], tuple[Any, ...], int]]]
FILTERED = "filtered"
_redacted_url = functools.lru_cache(1024)(redacted)


def make_task(seed: tuple[int, int], items: Iterable[Item]) -> Task:
    """Use plain tuples, which pickle several times faster: the parent does it for all workers."""
    return seed, [(shard[:], entry[:], repeat) for (shard, entry), repeat in items]


def _add_checked_audio(sample: Sample, data: bytes) -> Sample:
    """Decode without CRC checks: these bytes match the index, and `prepare` verified them."""
    if decoded := decode_trusted_flac(data):
        return with_waveform(sample, decoded[0]) | {"sample_rate": decoded[1]}
    return add_audio(sample, data)


def _apply_stages(stages: Sequence[Stage], item: Any) -> list[Any]:
    stream: Iterable[Any] = [item]
    for stage in stages:
        stream = stage(stream)
    return list(stream)


def run_stages(item: Packed, stages: Sequence[Stage], seed: object, tally: Tally) -> list[Sample]:
    """Process one utterance alone, so that the tally can name it if a stage drops it."""
    shard, entry = item
    sample: Sample = {
        "__key__": entry.id,
        "__url__": _redacted_url(shard.url),
        "__seed__": seed,
        "fname": entry.id,
        "txt": entry.text,
        "speaker": entry.speaker,
    }
    if entry.translation:
        sample["translation"] = entry.translation
    try:
        data = access.read_audio(shard, entry)
        if entry.feature_size:
            frames, statistics = stored_features.unpack(data)
            sample |= {"feat": torch.from_numpy(frames), "cmvn": statistics}
        else:
            sample = _add_checked_audio(sample, data)
        if not (samples := _apply_stages(stages, sample)):
            raise UtteranceError(FILTERED, "a stage dropped it.")
    except UtteranceError as error:
        tally.problems.append(Problem.of(error, entry.id))
        return []
    if not isinstance(samples[0], dict):
        raise ConfigError("The stages must give dictionaries. Put those for batches in `collate`.")
    tally.used += 1
    return samples


class BatchMaker(Dataset[Any]):
    """Maps a `Task` to its batch and tally.

    A `HarkenError` is returned, not raised, as a DataLoader would bury its message in a traceback.
    """

    def __init__(
        self, stages: Sequence[Stage], collate: Stage | Sequence[Stage], keep_audio: bool
    ) -> None:
        self._keep_audio = keep_audio
        collate = collate if isinstance(collate, Sequence) else [collate]
        self._stages, self._collate, self._pool = stages, collate, SharedMemoryPool()

    def __getitem__(self, task: Any) -> Any:
        seed, items = task
        samples, tally = [], Tally()
        try:
            for shard, entry, repeat in items:
                packed = Packed(ShardFile(*shard), Entry(*entry))
                for sample in run_stages(packed, self._stages, (*seed, repeat), tally):
                    if not self._keep_audio:  # the next utterance can then reuse cached memory
                        sample.pop("wav", None)
                    samples.append(sample)
            batch = _apply_stages(self._collate, samples)[0] if samples else None
        except HarkenError as error:
            return error
        return self._pool.send((batch, tally)) if get_worker_info() else (batch, tally)


def init_worker(_: int) -> None:
    """Ignore all signals to stop but the parent's, since the parent may want to save first."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "linux":
        return
    parent = cast(BaseProcess, multiprocessing.parent_process()).pid  # not a fork server's

    def exit_on_parent_sigterm() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=exit_on_parent_sigterm, daemon=True).start()
