"""The results of finished units of work, so that a job that was cut off does not redo them."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

import harken
from harken import files
from harken.corpus.tally import Problem
from harken.corpus.utterance import Archived, InParquet, Packed, Source, Stored, Streamed, Utterance
from harken.errors import DataError, UnreachableError
from harken.kaldi import locations, streams

_CHECKSUM_BYTES = 8


def stamp(path: str | Path) -> tuple[str, int, int] | str:
    """Changes when the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (quicker)
    except (OSError, ValueError):
        return str(path)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns  # noqa: PTH100


def _stamp_of(source: Source) -> object:
    if isinstance(source, Path):
        return stamp(source)
    if isinstance(source, Archived | Stored):
        return source, stamp(streams.split_offset(locations.split_range(source[0])[0])[0])
    if isinstance(source, InParquet):
        return stamp(source.path), source[1:]
    if isinstance(source, Streamed):
        return xxhash.xxh3_64_hexdigest(source.data)
    return source.entry if isinstance(source, Packed) else source


def key_of(items: Iterable[Utterance | Problem], *settings: object) -> str:
    """Changes with anything that the result of working on these rests on."""
    facts = [
        (
            each.id,
            each.text,
            each.speaker,
            each.translation,
            each.start,
            each.duration,
            each.channel,
            _stamp_of(each.source),
        )
        if isinstance(each, Utterance)
        else (each.id.rpartition("/")[2], each.reason)  # however the corpus's path is spelt
        for each in items
    ]
    return xxhash.xxh3_128_hexdigest(ascii((harken.__version__, settings, facts)).encode())


class Journal(NamedTuple):
    """Without a folder, it keeps nothing; nor if one that `is_optional` cannot be written."""

    folder: Path | None
    is_optional: bool = False

    def once(
        self, number: int, key: str, work: Callable[[], Any], is_whole: Callable[[Any], bool] = bool
    ) -> Any:
        """The stored result, or else that of `work`: what JSON takes, and float32 arrays.

        Stored tuples come back as lists. `is_whole` may check a file that the work wrote.
        """
        if not self.folder:
            return work()
        path = self.folder / f"{number:07}"
        with contextlib.suppress(OSError, ValueError):
            if is_whole(result := _decode(path.read_bytes(), key)):
                return result
        forgiven = [OSError] * self.is_optional
        with contextlib.suppress(*forgiven):
            self.folder.mkdir(0o700, parents=self.is_optional, exist_ok=True)
            path.unlink(missing_ok=True)
        result = work()
        with contextlib.suppress(*forgiven):
            # The checksum shows a torn write, so there is no need to wait for the disk.
            path.write_bytes(_encode(result, key))
        return result


@contextlib.contextmanager
def journal_in(work: Path | None) -> Iterator[Journal]:
    """A journal in an output's work folder.

    It stays if the block is cut off, but not if it ends, or if a first try finds bad input.
    """
    if not work:
        yield Journal(None)
        return
    (folder := work / "units").mkdir(exist_ok=True)
    is_first = files.is_empty(folder)
    try:
        yield Journal(folder)
    except BaseException as error:
        is_bad_input = isinstance(error, DataError) and not isinstance(error, UnreachableError)
        if files.is_empty(folder) or (is_first and is_bad_input):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _encode(result: Any, key: str) -> bytes:
    arrays: list[bytes] = []

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        arrays.append(array.astype("<f4", copy=False).tobytes())
        return {"$array": array.shape}

    body = b"".join([json.dumps(result, default=set_aside).encode(), b"\n", *arrays])
    return _checksum(body, key) + body


def _decode(data: bytes, key: str) -> Any:
    if _checksum(body := data[_CHECKSUM_BYTES:], key) != data[:_CHECKSUM_BYTES]:
        raise ValueError
    text, _, rest = body.partition(b"\n")
    values = np.frombuffer(rest, "<f4")

    def restore(found: dict[str, Any]) -> Any:
        nonlocal values
        if "$array" not in found:
            return found
        own, values = np.split(values, [np.prod(found["$array"])])
        return own.reshape(found["$array"])

    return json.loads(text, object_hook=restore)


def _checksum(body: bytes, key: str) -> bytes:
    return xxhash.xxh3_64_digest(body, xxhash.xxh3_64_intdigest(key.encode()))
