"""Downloading weights so that a download which was cut off goes on where it stopped.

The hub's own library starts each file anew.
"""

import hashlib
import re
import shutil
from pathlib import Path

import filelock
from tqdm.auto import tqdm

from harken.errors import DataError
from harken.shards.http_client import HttpStream

_BLOCK = 2**20


def _partial(target: Path) -> Path:
    return target.with_name(f".{target.name}.download")


def bytes_there(target: Path) -> int:
    return next((path.stat().st_size for path in (target, _partial(target)) if path.exists()), 0)


def download(url: str, headers: dict[str, str], target: Path, size: int, etag: str) -> None:
    """The hub's `etag` of a large file is its SHA-256."""
    partial = _partial(target)
    with filelock.FileLock(f"{partial}.lock"):
        if target.exists():  # another process has fetched it
            return
        if bytes_there(target) > size:
            partial.unlink()
        start = bytes_there(target)
        if (free := shutil.disk_usage(target.parent).free) < size - start:
            raise _no_room(target, f"{(size - start - free) / 1e6:,.0f} MB more are needed")
        bar = tqdm(
            desc=target.name, total=size, initial=start, unit="B", unit_scale=True, disable=None
        )
        with bar, HttpStream(url, headers, start) as source:
            try:
                with partial.open("ab") as stream:
                    while block := source.read(_BLOCK):
                        bar.update(stream.write(block))
            except OSError as error:
                raise _no_room(target, error.strerror) from None
        if partial.stat().st_size < size:
            raise DataError(f"The download of {target.name} was cut off. Repeat the command.")
        if partial.stat().st_size > size or not _has_checksum(partial, etag):
            partial.unlink()
            raise DataError(f"{target.name} arrived damaged, and was deleted. Repeat the command.")
        partial.replace(target)


def _has_checksum(path: Path, etag: str) -> bool:
    if not re.fullmatch("[0-9a-f]{64}", etag):
        return True
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == etag


def _no_room(target: Path, cause: object) -> DataError:
    return DataError(
        f"There is no room for {target}: {cause}. Free some space and repeat the command, or set "
        "HF_HOME to a folder on another disk."
    )
