"""Atomic writes, so that no reader sees half a file."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import xxhash

from harken.errors import DataError
from harken.files.finding import open_binary

MAX_NAME_BYTES = 255
_CANNOT_WRITE = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES
_PARTIAL = re.compile(r"\.(.*)\.[0-9a-f]{8}\.partial", re.DOTALL)

# For each claimed output, a check of the finished temporary file before it replaces the output.
replace_hooks: dict[Path, Callable[[Path], None]] = {}


def shortened(name: str, max_bytes: int = 200) -> str:
    """Shorten a name to `max_bytes`, with a hash that keeps different names different."""
    if len(data := os.fsencode(name)) <= max_bytes:
        return name
    return f"{data[: max_bytes - 17].decode(errors='ignore')}-{xxhash.xxh3_64_hexdigest(data)}"


def checksum(path: Path) -> str:
    with open_binary(path) as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()  # type: ignore[call-overload]


def real_path(path: str | os.PathLike[str]) -> Path:
    """Follow all links. Unlike `Path.resolve`, this leaves a loop for `open` to report."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe or a device, which is written to and never replaced."""
    if re.match(r"/dev/(std|fd/)|/proc/", str(path.absolute())):
        return True
    return path.exists() and not (path.is_file() or path.is_dir())


def partial_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{shortened(path.name)}.{uuid.uuid4().hex[:8]}.partial")


def _copy_permissions(old: Path, new: Path) -> None:
    # Only a member can assign a file to a group, and some file systems have no modes.
    with contextlib.suppress(OSError, AttributeError):
        os.chown(new, -1, old.stat().st_gid)
    with contextlib.suppress(OSError):
        new.chmod(stat.S_IMODE(old.stat().st_mode))


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path`, keeping its mode, if the block succeeds.

    A link stays and its target is replaced: Kaldi's recipes spread archives over disks that way.
    """
    if is_stream(path):
        with path.open("ab") as stream:
            yield stream
        return
    temporary = partial_beside(target := real_path(path))
    try:
        with temporary.open("wb") as stream:
            _copy_permissions(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if hook := replace_hooks.get(target):
            hook(temporary)
        temporary.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary)) and error.errno in _CANNOT_WRITE:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def files_below(folder: Path) -> list[Path]:
    """List the files under `folder` as sorted relative paths."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def move_into(folder: Path, staged: Path, last: Collection[str] = ()) -> None:
    """Move the staged files into `folder`, ending with those in `last`. Its other files stay."""
    for name in sorted(files_below(staged), key=lambda name: str(name) in last):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _copy_permissions(folder / name, staged / name)
        (staged / name).replace(folder / name)
    shutil.rmtree(staged)


def is_empty(folder: Path, but: Collection[str] = ()) -> bool:
    """Whether the folder holds only hidden files and the names in `but`."""
    return all(path.name.startswith(".") or path.name in but for path in folder.iterdir())


def partial_files(folder: Path) -> dict[str, list[Path]]:
    """Find the temporary files of running or killed writes, by their target's `shortened` name."""
    by_name: dict[str, list[Path]] = {}
    for path in folder.glob(".*.partial"):
        if match := _PARTIAL.fullmatch(path.name):
            by_name.setdefault(match[1], []).append(path)
    return by_name


def remove_partial(folder: Path) -> None:
    """Delete the temporary files that a killed process left. The caller holds the folder's lock."""
    for paths in partial_files(folder).values():
        for path in paths:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_write(path) as stream:
        stream.write(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def check_format(path: Path | str, version: object, supported: int) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if version != supported:
        raise DataError(
            f"{path}: its format version is {version!r}, but this Harken reads version "
            f"{supported}. If a newer Harken wrote it, upgrade."
        )
