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

from harken.audio.flac_kernel import decode_sound_flac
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
from harken.streamdata.seeds import Sample
from harken.streamdata.stage import Stage
from harken.streamdata.transport import Courier

# The seed and the epoch; and for each utterance of a batch its shard, its entry and its lap.
Task = tuple[tuple[int, int], list[tuple[tuple[Any, ...], tuple[Any, ...], int]]]
FILTERED = "filtered"
_shown = functools.lru_cache(1024)(redacted)


def make_task(seed: tuple[int, int], items: Iterable[Item]) -> Task:
    """In plain tuples, which pickle several times faster: the parent does this for all workers."""
    return seed, [(shard[:], entry[:], lap) for (shard, entry), lap in items]


def _add_checked_audio(sample: Sample, data: bytes) -> Sample:
    """These bytes match the index, and were decoded when it was made."""
    if decoded := decode_sound_flac(data):
        return with_waveform(sample, decoded[0]) | {"sample_rate": decoded[1]}
    return add_audio(sample, data)


def _through(stages: Sequence[Stage], item: Any) -> list[Any]:
    stream: Iterable[Any] = [item]
    for stage in stages:
        stream = stage(stream)
    return list(stream)


def run_stages(item: Packed, stages: Sequence[Stage], seed: object, tally: Tally) -> list[Sample]:
    """Process one utterance alone, so that whatever a stage refuses or drops has a name."""
    shard, entry = item
    sample: Sample = {
        "__key__": entry.id,
        "__url__": _shown(shard.url),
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
        if not (samples := _through(stages, sample)):
            raise UtteranceError(FILTERED, "a stage dropped it.")
    except UtteranceError as error:
        tally.problems.append(Problem.of(error, entry.id))
        return []
    if not isinstance(samples[0], dict):
        raise ConfigError("The stages must give dictionaries. Put those for batches in `collate`.")
    tally.used += 1
    return samples


class BatchMaker(Dataset[Any]):
    """Takes a `Task` and gives its batch and tally.

    Our own errors are returned, since a DataLoader would bury their message in a traceback.
    """

    def __init__(self, stages: Sequence[Stage], collate: Stage | Sequence[Stage]) -> None:
        collate = collate if isinstance(collate, Sequence) else [collate]
        self._stages, self._collate, self._courier = stages, collate, Courier()

    def __getitem__(self, task: Any) -> Any:
        seed, items = task
        samples, tally = [], Tally()
        try:
            for shard, entry, lap in items:
                packed = Packed(ShardFile(*shard), Entry(*entry))
                samples += run_stages(packed, self._stages, (*seed, lap), tally)
            result = _through(self._collate, samples)[0] if samples else None, tally
        except HarkenError as error:
            return error
        return self._courier.send(result) if get_worker_info() else result


def leave_interrupts_to_parent(_: int) -> None:
    """Terminals and schedulers signal every process, but the parent may want to save first."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "linux":
        return
    parent = cast(BaseProcess, multiprocessing.parent_process()).pid  # not a fork server's

    def obey_parent_alone() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=obey_parent_alone, daemon=True).start()
