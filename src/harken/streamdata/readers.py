"""Reading samples from shards, front to back and without an index."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
from more_itertools import peekable

from harken import settings
from harken.audio.decoding import decode
from harken.audio.samples import to_mono
from harken.errors import ShardError, UtteranceError
from harken.redaction import redacted
from harken.shards import storage, urls
from harken.shards.cache import ShardCache
from harken.shards.grouping import RawSample, read_samples
from harken.shards.storage import TarStream
from harken.shards.tar_reader import MAX_MEMBER_BYTES
from harken.simd import kernel
from harken.streamdata.audio_stages import with_waveform
from harken.streamdata.handlers import Handler, reraise_exception
from harken.streamdata.stage import Sample, pipelinefilter

Opener = Callable[[str], TarStream]
Parser = Callable[[TarStream], Iterator[RawSample | UtteranceError]]


@kernel
def _scale(pcm: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] = np.float32(pcm[index]) * np.float32(1 / 32768)


def add_audio(sample: Sample, data: bytes) -> Sample:
    samples, rate, _ = decode(data, sample["__url__"])
    if samples.dtype == np.int16 and samples.shape[1] == 1:
        # For this usual case, the kernel takes half the time of NumPy's cast and multiplication.
        mono = np.empty(len(samples), np.float32)
        _scale(samples.reshape(-1), mono)
    else:
        mono = to_mono(samples)
    return with_waveform(sample, mono) | {"sample_rate": rate}


def _decode(raw: RawSample, url: str) -> Sample:
    sample: Sample = {"__key__": raw.key, "__url__": redacted(url), "fname": raw.key}
    sample |= {field: member.data for field, member in raw.fields.items()}
    audio_fields = raw.audio_fields()
    try:
        if "txt" in sample:
            sample["txt"] = sample["txt"].decode("utf-8-sig").strip()
        # Of several audio fields, only one that is named `wav` is decoded.
        if "wav" in audio_fields or len(audio_fields) == 1:
            field = "wav" if "wav" in audio_fields else audio_fields[0]
            return add_audio(sample, sample.pop(field))
    except UnicodeDecodeError:
        detail = f"{sample['__url__']}: its txt is not UTF-8. Pack it again."
        raise UtteranceError("unreadable transcript", detail, raw.key) from None
    except UtteranceError as error:
        raise UtteranceError(error.reason, error.detail, raw.key) from None
    return sample


def _open_in_background(open_shard: Opener, url: str) -> Callable[[], TarStream]:
    """Open the shard in a daemon thread. A pool's threads would delay exit during a download."""
    opened: Future[TarStream] = Future()

    def run() -> None:
        try:
            opened.set_result(open_shard(url))
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return opened.result


def _start_opening(item: Any, open_shard: Opener) -> Callable[[], TarStream]:
    """Return a function that returns the open shard. A remote one starts opening at once."""
    url = os.fspath(item["url"] if isinstance(item, Mapping) else item)
    if urls.is_remote(url):
        return _open_in_background(open_shard, url)
    return functools.partial(open_shard, url)


def _samples_or_errors(
    opened: Callable[[], TarStream], parse: Parser
) -> Iterator[Sample | Exception]:
    try:
        with contextlib.closing(opened()) as source:
            for raw in parse(source):
                try:
                    item = raw if isinstance(raw, UtteranceError) else _decode(raw, source.url)
                except UtteranceError as error:
                    item = error
                yield item
    except ShardError as error:
        yield error


def _read(
    src: Iterable[Any], open_shard: Opener, handler: Handler, parse: Parser
) -> Iterator[Sample]:
    shards = peekable(_start_opening(item, open_shard) for item in src)
    for opened in shards:
        shards.peek(None)  # starts opening the next shard
        for item in _samples_or_errors(opened, parse):
            if not isinstance(item, Exception):
                yield item
            elif not handler(item):
                return


def tarfile_samples(
    src: Iterable[Any],
    handler: Handler = reraise_exception,
    *,
    max_member_bytes: int = MAX_MEMBER_BYTES,
    first_dot: bool = False,
) -> Iterator[Sample]:
    """Read samples from the tar shards that `src` names. As a stage, it is `tarfile_to_samples`.

    Each sample has `__key__`, `fname` and `__url__`. `txt` is text, and audio of any suffix is
    `wav`, (1, samples) float32, with its `sample_rate`. Other fields stay bytes. The handler gets
    an `UtteranceError` for a bad sample, and a `ShardError` when the rest of a shard is lost. With
    `first_dot`, a key always ends at its first dot, as in WebDataset.
    """
    parse = functools.partial(read_samples, max_bytes=max_member_bytes, first_dot=first_dot)
    return _read(src, lambda url: storage.open_shard(url, read_ahead=True), handler, parse)


def cached_tarfile_samples(
    src: Iterable[Any],
    handler: Handler = reraise_exception,
    cache_size: float = -1,
    cache_dir: urls.Location | None = None,
    verbose: bool = False,
    url_to_name: Callable[[str], str] = urls.pipe_cleaner,
    always: bool = False,
    *,
    max_member_bytes: int = MAX_MEMBER_BYTES,
    first_dot: bool = False,
) -> Iterator[Sample]:
    """Read like `tarfile_samples`, through a disk cache. The stage is `cached_tarfile_to_samples`.

    Args:
        cache_size: the limit in bytes. If negative, `WDS_CACHE_SIZE`, or else no limit.
        cache_dir: by default `WDS_CACHE`, or else `./_cache`.
        url_to_name: names a shard in `verbose` messages. An entry is keyed by the whole URL.
        always: cache local files too.
    """
    size = cache_size if cache_size >= 0 else settings.number_from_environment("WDS_CACHE_SIZE", 0)
    cache = ShardCache(cache_dir or os.environ.get("WDS_CACHE", "./_cache"), size or None)

    def open_shard(url: str) -> TarStream:
        if urls.local_path(url) and not always:
            return storage.open_shard(url)
        if verbose:
            print(f"{redacted(url_to_name(url))} through {cache.folder}", file=sys.stderr)
        return TarStream(cache.open(str(urls.resolved(url))), url)

    parse = functools.partial(read_samples, max_bytes=max_member_bytes, first_dot=first_dot)
    return _read(src, open_shard, handler, parse)


tarfile_to_samples = pipelinefilter(tarfile_samples)
cached_tarfile_to_samples = pipelinefilter(cached_tarfile_samples)
