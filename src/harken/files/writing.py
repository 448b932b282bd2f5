"""Writing so that no reader sees half a file."""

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

# For each claimed output: what is shown the finished file before that takes the output's place.
guards: dict[Path, Callable[[Path], None]] = {}


def shortened(name: str, most: int = 200) -> str:
    """A name of at most so many bytes. Different names stay different."""
    if len(data := os.fsencode(name)) <= most:
        return name
    return f"{data[: most - 17].decode(errors='ignore')}-{xxhash.xxh3_64_hexdigest(data)}"


def checksum(path: Path) -> str:
    with open_binary(path) as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()  # type: ignore[call-overload]


def real(path: str | os.PathLike[str]) -> Path:
    """With all links followed. Unlike `Path.resolve`, it leaves a loop for `open` to name."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, which is written to and never replaced."""
    if re.match(r"/dev/(std|fd/)|/proc/", str(path.absolute())):
        return True
    return path.exists() and not (path.is_file() or path.is_dir())


def partial_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{shortened(path.name)}.{uuid.uuid4().hex[:8]}.partial")


def _copy_rights(old: Path, new: Path) -> None:
    # Only a member can give a file to a group, and some file systems know no modes.
    with contextlib.suppress(OSError, AttributeError):
        os.chown(new, -1, old.stat().st_gid)
    with contextlib.suppress(OSError):
        new.chmod(stat.S_IMODE(old.stat().st_mode))


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its mode, only when the block ends well.

    A link stays and its target is replaced: Kaldi's recipes spread archives over disks that way.
    """
    if is_stream(path):
        with path.open("ab") as stream:
            yield stream
        return
    temporary = partial_beside(target := real(path))
    try:
        with temporary.open("wb") as stream:
            _copy_rights(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if guard := guards.get(target):
            guard(temporary)
        temporary.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary)) and error.errno in _CANNOT_WRITE:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def files_below(folder: Path) -> list[Path]:
    """Their names relative to it, sorted."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def move_into(folder: Path, staged: Path, last: Collection[str] = ()) -> None:
    """Move each staged file to its place in `folder`, whose other files stay."""
    for name in sorted(files_below(staged), key=lambda name: str(name) in last):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _copy_rights(folder / name, staged / name)
        (staged / name).replace(folder / name)
    shutil.rmtree(staged)


def is_empty(folder: Path, but: Collection[str] = ()) -> bool:
    """Whether the folder holds nothing but hidden files, and those names."""
    return all(path.name.startswith(".") or path.name in but for path in folder.iterdir())


def partial_files(folder: Path) -> dict[str, list[Path]]:
    """What is being written there, or was when a process was killed, by its `shortened` name."""
    found: dict[str, list[Path]] = {}
    for path in folder.glob(".*.partial"):
        if match := _PARTIAL.fullmatch(path.name):
            found.setdefault(match[1], []).append(path)
    return found


def remove_partial(folder: Path) -> None:
    """What a killed process was writing. The caller holds the folder's lock."""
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


def check_format(path: Path | str, found: object, supported: int) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if found != supported:
        raise DataError(
            f"{path}: its format version is {found!r}, but this Harken reads version {supported}. "
            "If a newer Harken wrote it, upgrade."
        )
