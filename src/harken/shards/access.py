"""One utterance's bytes from an indexed shard: in place if it is a local tar file, else cached."""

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
# A shard that could not be had is not asked for again for each of its utterances.
_REMEMBER_SECONDS = 60
_failures: dict[ShardFile, tuple[float, str]] = {}


def default_cache() -> ShardCache:
    size = settings.number_from_environment("HARKEN_CACHE_SIZE", _CACHE_BYTES)
    return ShardCache(os.environ.get("HARKEN_CACHE") or files.cache_folder("shards"), size)


def is_cached(file: ShardFile) -> bool:
    return file.gzipped or urls.is_remote(file.url)


def _read(file: ShardFile, entry: Entry) -> bytes:
    cached = is_cached(file)
    with (
        default_cache().open(file.url, file.sha256)
        if cached
        else storage.open_stream(file.url) as stream
    ):
        stream.seek(entry.offset)
        return stream.read(entry.size)


def read_audio(file: ShardFile, entry: Entry) -> bytes:
    """The audio file of one utterance, checked against the table. A silent server is fatal."""
    when, fault = _failures.get(file, (0, ""))
    if fault and time.monotonic() < when + _REMEMBER_SECONDS:
        raise UtteranceError("unreadable shard", fault, entry.id)
    try:
        data = _read(file, entry)
        sound = checksum(data) == entry.xxh3
        if not sound and is_cached(file):
            default_cache().discard(file.url)
            data = _read(file, entry)
            sound = checksum(data) == entry.xxh3
    except UnreachableError:
        raise
    except ShardError as error:
        if is_cached(file):
            _failures[file] = time.monotonic(), str(error)
        raise UtteranceError("unreadable shard", str(error), entry.id) from None
    if not sound:
        fault = "differs from its index" if len(data) == entry.size else "is cut short"
        detail = f"{file.url} {fault} at byte {entry.offset:,}. Copy or prepare it again."
        raise UtteranceError("damaged shard", detail, entry.id)
    return data


def fetch_ahead(files: Iterable[ShardFile]) -> None:
    """Bring the shards that are read through the cache into it, in order, in the background."""
    wanted = list(dict.fromkeys(filter(is_cached, files)))
    if not wanted:
        return
    cache, needed = default_cache(), sum(file.size for file in wanted)
    if cache.size is not None and needed > cache.size:
        raise ConfigError(
            f"The shards in use take {needed:,} bytes and the cache holds {cache.size:,.0f}. "
            "Raise HARKEN_CACHE_SIZE, or lower window_shards."
        )

    def fetch() -> None:
        for file in wanted:
            # Whoever reads the shard will meet the same fault, and report it.
            with contextlib.suppress(HarkenError, OSError):
                cache.open(file.url, file.sha256).close()

    threading.Thread(target=fetch, daemon=True).start()
