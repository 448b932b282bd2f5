"""Arrays that are slow to compute, kept on disk under a hash of what they are made from."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import xxhash

from harken.errors import warn_once
from harken.files.finding import cache_folder
from harken.files.writing import partial_beside, remove_partial

Arrays = Mapping[str, np.ndarray]
T = TypeVar("T")

_VERSION = 2  # raise it when any of the cached computations changes
_MAX_ENTRIES = 6  # of each kind; the least recently used are evicted
_MIN_BYTES = 2**20  # a smaller entry is quick to recompute, and is not stored
_NAMES = "names.txt"


def cached_arrays(kind: str, inputs: object, make: Callable[[], Arrays]) -> Arrays:
    """Return the memory-mapped arrays for `inputs`. If they are missing, one process makes them."""
    folder = cache_folder(kind) / xxhash.xxh3_128_hexdigest(ascii((_VERSION, inputs)).encode())
    lock = folder.parent / f".lock-{folder.name[:2]}"  # a bounded set of rarely shared locks
    return read_or_make(lock, partial(_read, folder), make, partial(_write, folder))


def read_or_make(
    lock: Path, read: Callable[[], T | None], make: Callable[[], T], write: Callable[[T], None]
) -> T:
    """Read a cache entry, or make and write it under `lock`. A failed write only warns."""
    if entry := read():
        return entry
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # writing will fail too, and say so
            lock.parent.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(_file_lock(lock))
        if entry := read():
            return entry
        made = make()
        try:
            write(made)
        except OSError as error:
            warn_once(
                f"{lock.parent} cannot be written ({error.strerror}), so {lock.parent.name} are "
                "made anew at each start. Set XDG_CACHE_HOME to a folder with room."
            )
    return read() or made


def _file_lock(path: Path) -> contextlib.AbstractContextManager[object]:
    import filelock  # loads asyncio, which is too slow for `harken --help`

    return filelock.FileLock(path)


def _read(folder: Path) -> Arrays | None:
    try:
        names = (folder / _NAMES).read_text("ascii").split()
        # Copy-on-write, since Numba compiles a kernel again for arrays that are read-only.
        arrays = {name: np.asarray(np.load(folder / f"{name}.npy", "c")) for name in names}
    except (OSError, ValueError, EOFError):
        return None
    with contextlib.suppress(OSError):
        os.utime(folder)
    return arrays


def _write(folder: Path, arrays: Arrays) -> None:
    if sum(each.nbytes for each in arrays.values()) < _MIN_BYTES:
        return
    with _file_lock(folder.parent / ".lock"):
        remove_partial(folder.parent)
        by_age = sorted(folder.parent.glob("[0-9a-f]*"), key=lambda each: -each.stat().st_mtime)
        for stale in (folder, *by_age[_MAX_ENTRIES - 1 :]):
            shutil.rmtree(stale, ignore_errors=True)
        (staged := partial_beside(folder)).mkdir()
        try:
            for name, values in arrays.items():
                with (staged / f"{name}.npy").open("wb") as stream:
                    np.save(stream, values)
                    os.fsync(stream.fileno())
            (staged / _NAMES).write_text(" ".join(arrays), "ascii")
            staged.rename(folder)
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def pack_words(words: Iterable[str]) -> np.ndarray:
    return np.frombuffer("\n".join(words).encode(), np.uint8)


def unpack_words(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode().split("\n")
