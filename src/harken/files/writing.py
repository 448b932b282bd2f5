"""Writing so that no reader sees half a file, and nothing is replaced unasked."""

import contextlib
import errno
import glob
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from harken.errors import DataError

# The workers of a killed run hold its lock for up to five seconds more.
LOCK_WAIT_SECONDS = 8
_CANNOT_WRITE = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES
_LOCK_FILE = ".lock"


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only when the block ends well."""
    temporary = _beside(path)
    try:
        with temporary.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)) and error.errno in _CANNOT_WRITE:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that takes the place of `path`, and all in it, only when the block ends well."""
    path = path.resolve()
    temporary, old = _beside(path), _beside(path)
    temporary.mkdir()
    try:
        yield temporary
        if path.exists():
            path.rename(old)
        temporary.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other processes from writing to it during the block."""
    import filelock  # loads asyncio, which is too slow for `harken --help`

    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder} is a file. Choose another name for the folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK_FILE)
    try:
        lock.acquire(timeout=LOCK_WAIT_SECONDS)
    except filelock.Timeout:
        raise DataError(f"Another process is writing to {folder}. Wait, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


def check_free(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise DataError(f"{folder} exists already. Remove it, or choose another name.")


def is_empty(folder: Path, but: Collection[str] = ()) -> bool:
    """Whether the folder holds nothing but hidden files, and those names."""
    return all(path.name.startswith(".") or path.name in but for path in folder.iterdir())


def remove_partial(folder: Path, name: str | None = None) -> None:
    """What a killed process was writing, for that name or any. The caller holds a lock."""
    for path in folder.glob(f".{glob.escape(name) if name else '*'}.{'[0-9a-f]' * 8}.partial"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_write(path) as stream:
        stream.write(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def check_format(path: Path | str, found: object, supported: int) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if found != supported:
        raise DataError(
            f"{path}: its format version is {found!r}, but this Harken reads version {supported}. "
            "If a newer Harken wrote it, upgrade."
        )
