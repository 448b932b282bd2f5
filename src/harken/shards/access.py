"""Reading one utterance of an indexed shard: from a local tar file, or else through the cache."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable

from harken import files, settings
from harken.errors import ConfigError, HarkenError, ShardError, UnreachableError, UtteranceError
from harken.shards import storage, urls
from harken.shards.cache import ShardCache
from harken.shards.index import Entry, ShardFile, checksum

_CACHE_BYTES = 50e9
# A failed download is remembered, so that it is not repeated for each utterance of the shard.
_REMEMBER_SECONDS = 60
_failures: dict[ShardFile, tuple[float, str]] = {}


def _default_cache() -> ShardCache:
    size = settings.number_from_environment("HARKEN_CACHE_SIZE", _CACHE_BYTES)
    return ShardCache(os.environ.get("HARKEN_CACHE") or files.cache_folder("shards"), size)


def _needs_cache(file: ShardFile) -> bool:
    return file.gzipped or urls.is_remote(file.url)


def _read(file: ShardFile, entry: Entry) -> bytes:
    if _needs_cache(file):
        stream = _default_cache().open(file.url, file.sha256)
    else:
        stream = storage.open_stream(file.url)
    with stream:
        stream.seek(entry.offset)
        return stream.read(entry.size)


def read_audio(file: ShardFile, entry: Entry) -> bytes:
    """An utterance's audio file, verified by its checksum. Only an unreachable server is fatal."""
    failed_at, fault = _failures.get(file, (0, ""))
    if fault and time.monotonic() < failed_at + _REMEMBER_SECONDS:
        raise UtteranceError("unreadable shard", fault, entry.id)
    try:
        data = _read(file, entry)
        is_intact = checksum(data) == entry.xxh3
        if not is_intact and _needs_cache(file):
            _default_cache().discard(file.url)
            data = _read(file, entry)
            is_intact = checksum(data) == entry.xxh3
    except UnreachableError:
        raise
    except ShardError as error:
        if _needs_cache(file):
            _failures[file] = time.monotonic(), str(error)
        raise UtteranceError("unreadable shard", str(error), entry.id) from None
    if not is_intact:
        fault = "differs from its index" if len(data) == entry.size else "is cut short"
        detail = f"{file.url} {fault} at byte {entry.offset:,}. Copy or prepare it again."
        raise UtteranceError("damaged shard", detail, entry.id)
    return data


def fetch_ahead(shard_files: Iterable[ShardFile]) -> None:
    """Copy the remote and gzipped shards into the cache, in order, in a background thread."""
    to_fetch = list(dict.fromkeys(filter(_needs_cache, shard_files)))
    if not to_fetch:
        return
    cache = _default_cache()
    total_size = sum(file.size for file in to_fetch)
    if cache.size is not None and total_size > cache.size:
        raise ConfigError(
            f"The shards in use take {total_size:,} bytes and the cache holds {cache.size:,.0f}. "
            "Raise HARKEN_CACHE_SIZE, or lower window_shards."
        )

    def fetch() -> None:
        for file in to_fetch:
            # Whoever reads the shard will meet the same fault, and report it.
            with contextlib.suppress(HarkenError, OSError):
                cache.open(file.url, file.sha256).close()

    threading.Thread(target=fetch, daemon=True).start()
