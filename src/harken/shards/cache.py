"""A folder of unpacked shards that processes share: verified, locked and bounded.

An entry is named by the hashes of its whole URL and of its content. It appears by a rename, and is
opened before it does, so neither a half download nor an eviction can reach a reader.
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


def _trim(paths: Iterable[Path], size: float, age: Callable[[Path], float]) -> list[Path]:
    """Delete the oldest files until the rest fit. Others may be deleting at the same time."""
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            found.append((age(path), path.stat().st_size, path))
    total, deleted = sum(length for _, length, _ in found), []
    for _, length, path in sorted(found):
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
    """Delete the oldest cached shards below `cache_dir` until they fit. Other files stay."""
    paths = (path for path in Path(cache_dir).rglob(_ENTRIES) if path.is_file())
    for path in _trim(paths, cache_size, lambda path: keyfn(str(path))):
        if verbose:
            print(f"deleted {path}", file=sys.stderr)


class ShardCache:
    """`size` is in bytes; None is unbounded. The newest entry stays even if it alone is larger."""

    def __init__(self, folder: Location, size: float | None) -> None:
        self.folder, self.size = Path(folder), size

    def open(self, url: str, sha256: str | None = None) -> io.BufferedReader:
        """The shard's tar bytes, fetched if need be.

        With the `sha256` of an index, the caller checks what it reads against that index.
        Without, a cached copy is checked whole.
        """
        key = _key(url)
        if stream := self._open_entry(key, sha256):
            return stream
        self.folder.mkdir(parents=True, exist_ok=True)
        # 256 locks serve all keys, so that they do not pile up.
        with filelock.FileLock(self.folder / ".locks" / f".{key[:2]}"):
            return self._open_entry(key, sha256) or self._fetch(url, key, sha256)

    def discard(self, url: str) -> None:
        key = _key(url)
        for path in self.folder.glob(f"{key}-*.shard"):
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
            if sha256 or path == self._entry(
                key, hashlib.file_digest(stream, "sha256").hexdigest()
            ):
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
                    # With a limit of 0, the walk checks every header and holds no member.
                    for _ in read_members(source, 0):
                        pass
                found = source.sha256()
            if sha256 not in (None, found):
                raise ShardError(f"{url} differs from its index. Copy or prepare it again.")
            entry, stream = self._entry(key, found), partial.open("rb")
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
