"""Resumable downloads of weights. The hub's own library starts an interrupted file anew."""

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


def downloaded_bytes(target: Path) -> int:
    return next((path.stat().st_size for path in (target, _partial(target)) if path.exists()), 0)


def download(url: str, headers: dict[str, str], target: Path, size: int, etag: str) -> None:
    """Download to `target`, resuming any partial file. An `etag` that is a SHA-256 is checked."""
    partial = _partial(target)
    with filelock.FileLock(f"{partial}.lock"):
        if target.exists():  # another process has fetched it
            return
        if downloaded_bytes(target) > size:
            partial.unlink()
        start = downloaded_bytes(target)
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
