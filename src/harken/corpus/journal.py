"""Storing the results of finished units of work, so that an interrupted job can resume."""

import contextlib
import json
import operator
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
_listed_fields = operator.attrgetter(
    "id", "text", "speaker", "translation", "start", "duration", "channel"
)


def stamp(path: str | Path) -> tuple[str, int, int] | str:
    """A file's path, size and modification time; only the path if it cannot be found."""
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
    """A hash of the items, their files' stamps and the settings: all that a result depends on."""
    inputs: list[object] = []
    for item in items:
        if isinstance(item, Utterance):
            mixing = ["mix"] if item.default_channel == "mix" else []
            inputs.append((*_listed_fields(item), _stamp_of(item.source), *mixing))
        else:  # its id may hold the corpus's path, whose spelling must not matter
            inputs.append((item.id.rpartition("/")[2], item.reason))
    return xxhash.xxh3_128_hexdigest(ascii((harken.__version__, settings, inputs)).encode())


class Journal(NamedTuple):
    """Keeps results in `folder`, if there is one. If `is_optional`, write errors are ignored."""

    folder: Path | None
    is_optional: bool = False

    def once(
        self, number: int, key: str, work: Callable[[], Any], is_valid: Callable[[Any], bool] = bool
    ) -> Any:
        """Return the result stored under `number` and `key`, or else run `work` and store that.

        A result is JSON data, perhaps with float32 arrays; its tuples come back as lists.
        `is_valid` may reject a stored result, as when a file that the work wrote is gone.
        """
        if not self.folder:
            return work()
        path = self.folder / f"{number:07}"
        with contextlib.suppress(OSError, ValueError):
            if is_valid(result := _decode(path.read_bytes(), key)):
                return result
        ignored = [OSError] if self.is_optional else []
        with contextlib.suppress(*ignored):
            self.folder.mkdir(0o700, parents=self.is_optional, exist_ok=True)
            path.unlink(missing_ok=True)
        result = work()
        with contextlib.suppress(*ignored):
            # The checksum shows a torn write, so there is no need to wait for the disk.
            path.write_bytes(_encode(result, key))
        return result


@contextlib.contextmanager
def journal_in(work: Path | None) -> Iterator[Journal]:
    """Open a journal in an output's work folder.

    It is kept if the block is interrupted, and removed on success or if a first run has bad input.
    """
    if not work:
        yield Journal(None)
        return
    folder = work / "units"
    folder.mkdir(exist_ok=True)
    is_first_run = files.is_empty(folder)
    try:
        yield Journal(folder)
    except BaseException as error:
        is_bad_input = isinstance(error, DataError) and not isinstance(error, UnreachableError)
        if files.is_empty(folder) or (is_first_run and is_bad_input):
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

    def restore(mapping: dict[str, Any]) -> Any:
        nonlocal values
        if "$array" not in mapping:
            return mapping
        array, values = np.split(values, [np.prod(mapping["$array"])])
        return array.reshape(mapping["$array"])

    return json.loads(text, object_hook=restore)


def _checksum(body: bytes, key: str) -> bytes:
    return xxhash.xxh3_64_digest(body, xxhash.xxh3_64_intdigest(key.encode()))
