"""A cache of unzipped shards on disk, which processes share. It is verified, locked and bounded.

An entry is named by the hashes of its URL and of its content. It is opened first and then renamed
into place, so a reader never sees a partial download and never loses its file to an eviction.
"""

import contextlib
import hashlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
from more_itertools import consume

from harken.errors import ShardError
from harken.shards import storage
from harken.shards.tar_reader import read_members
from harken.shards.urls import Location

_HEX = "[0-9a-f]"
_KEY_DIGITS, _CONTENT_DIGITS = 32, 16
_ENTRIES = f"{_HEX * _KEY_DIGITS}-{_HEX * _CONTENT_DIGITS}.shard"
_STALE_SECONDS = 3600


def _key(url: str) -> str:
    return hashlib.sha256(os.fsencode(url)).hexdigest()[:_KEY_DIGITS]


def _trim(paths: Iterable[Path], size: float, time_of: Callable[[Path], float]) -> list[Path]:
    """Delete the oldest files until the rest fit in `size` bytes, and return the deleted ones."""
    entries, deleted = [], []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # another process may have deleted it
            entries.append((time_of(path), path.stat().st_size, path))
    total = sum(length for _, length, _ in entries)
    for _, length, path in sorted(entries):
        if total <= size:
            break
        # Windows refuses to delete a file that is being read.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            path.unlink()
        total -= length
        deleted.append(path)
    return deleted


def lru_cleanup(
    cache_dir: Location,
    cache_size: float,
    keyfn: Callable[[str], float] = os.path.getctime,
    verbose: bool = False,
) -> None:
    """Delete the oldest cached shards below `cache_dir` until the rest fit in `cache_size` bytes.

    Other files are left alone. `keyfn` gives the time by which a path's age is judged, and
    `verbose` prints each deletion.
    """
    paths = (path for path in Path(cache_dir).rglob(_ENTRIES) if path.is_file())
    for path in _trim(paths, cache_size, lambda path: keyfn(str(path))):
        if verbose:
            print(f"deleted {path}", file=sys.stderr)


class ShardCache:
    """Holds up to `size` bytes (None for no limit), but always keeps the newest entry."""

    def __init__(self, folder: Location, size: float | None) -> None:
        self.folder, self.size = Path(folder), size

    def open(self, url: str, sha256: str | None = None) -> io.BufferedReader:
        """Open the shard's tar bytes, and download them first if they are not cached.

        A cached copy is verified only if no `sha256` is given. A caller that has one from an index
        verifies each utterance as it reads it.
        """
        key = _key(url)
        if stream := self._open_entry(key, sha256):
            return stream
        self.folder.mkdir(parents=True, exist_ok=True)
        # 256 locks serve all keys, so that they do not pile up.
        with filelock.FileLock(self.folder / ".locks" / f".{key[:2]}"):
            return self._open_entry(key, sha256) or self._fetch(url, key, sha256)

    def discard(self, url: str) -> None:
        for path in self.folder.glob(f"{_key(url)}-*.shard"):
            path.unlink(missing_ok=True)

    def _entry(self, key: str, sha256: str) -> Path:
        return self.folder / f"{key}-{sha256[:_CONTENT_DIGITS]}.shard"

    def _open_entry(self, key: str, sha256: str | None) -> io.BufferedReader | None:
        for path in [self._entry(key, sha256)] if sha256 else self.folder.glob(f"{key}-*.shard"):
            try:
                os.utime(path)  # eviction goes by last use
                stream = path.open("rb")
            except FileNotFoundError:
                continue
            digest = sha256 or hashlib.file_digest(stream, "sha256").hexdigest()
            if path == self._entry(key, digest):
                stream.seek(0)
                return stream
            stream.close()
            path.unlink(missing_ok=True)
        return None

    def _fetch(self, url: str, key: str, sha256: str | None) -> io.BufferedReader:
        partial = self.folder / f".{key}.partial"
        try:
            with contextlib.closing(storage.open_shard(url, hashed=True)) as source:
                with partial.open("wb") as source.copy:
                    # With a limit of 0, every header is checked and no member is held in memory.
                    consume(read_members(source, 0))
                digest = source.sha256()
            if sha256 not in (None, digest):
                raise ShardError(f"{url} differs from its index. Copy or prepare it again.")
            entry = self._entry(key, digest)
            stream = partial.open("rb")
            partial.replace(entry)
        finally:
            partial.unlink(missing_ok=True)
        self._evict(entry)
        return stream

    def _evict(self, newest: Path) -> None:
        with filelock.FileLock(self.folder / ".locks" / ".evict"):
            for path in self.folder.glob(f".{_HEX * _KEY_DIGITS}.partial"):
                with contextlib.suppress(FileNotFoundError):
                    if path.stat().st_mtime < time.time() - _STALE_SECONDS:
                        path.unlink()
            if self.size is not None:
                with contextlib.suppress(FileNotFoundError):
                    room = self.size - newest.stat().st_size
                    _trim(set(self.folder.glob(_ENTRIES)) - {newest}, room, os.path.getmtime)
