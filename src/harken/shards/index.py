"""The index: one summary of each shard, and a table of its utterances that is read when needed."""

import dataclasses
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import xxhash

from harken import files
from harken.errors import DataError, MissingError
from harken.redaction import redacted
from harken.shards import storage, urls

FORMAT = 1
INDEX_FILE = "index.json"
# Marks a folder as ours until its index is written, so that a second run may clear it.
UNFINISHED_FILE = ".unfinished"
PACKING = b"packing"  # the marker's content while shards are written, and some are still missing
BINS_PER_DOUBLING = 8


class Entry(NamedTuple):
    """A row of a shard's table. `offset`, `size` and `xxh3` describe the audio's bytes.

    If `feature_size` is set, the bytes are stored features and `sample_rate` is their frame rate.
    """

    id: str
    text: str
    speaker: str | None
    duration: float
    sample_rate: int
    offset: int
    size: int
    xxh3: str
    translation: str | None = None
    feature_size: int = 0

    def as_row(self) -> dict[str, Any]:
        optional = self._field_defaults
        return {key: value for key, value in self._asdict().items() if value or key not in optional}


class ShardFile(NamedTuple):
    """A shard's tar file. `size` and `sha256` describe its bytes after any unzipping."""

    url: str
    size: int
    sha256: str
    gzipped: bool = False


def checksum(audio: bytes) -> str:
    """The XXH3 hash, which is checked on every read because it costs a tenth of a CRC."""
    return xxhash.xxh3_64_hexdigest(audio)


def duration_bin(seconds: float) -> int:
    return math.ceil(BINS_PER_DOUBLING * math.log2(seconds))


@dataclass(frozen=True, slots=True)
class Shard:
    """What is known of a shard without opening its table.

    Attributes:
        bin_counts: how many utterances fall in each `duration_bin`, from `first_bin` on.
        excluded: ids that this view of the shard leaves out. They are never stored.
    """

    file: ShardFile
    table: str
    seconds: float
    first_bin: int
    bin_counts: tuple[int, ...]
    excluded: frozenset[str] = frozenset()

    @classmethod
    def summarise(cls, file: ShardFile, table: str, entries: Sequence[Entry]) -> Self:
        bins = Counter(duration_bin(entry.duration) for entry in entries)
        counts = tuple(bins[bin] for bin in range(min(bins), max(bins) + 1))
        return cls(file, table, math.fsum(entry.duration for entry in entries), min(bins), counts)

    @property
    def utterances(self) -> int:
        return sum(self.bin_counts)

    def entries(self) -> list[Entry]:
        lines = storage.read_bytes(self.table).splitlines()
        try:
            rows = (Entry(**row) for row in json.loads(b"[%b]" % b",".join(lines)))
            entries = [entry for entry in rows if entry.id not in self.excluded]
            summary = self.summarise(self.file, self.table, entries)
            if (summary.first_bin, summary.bin_counts) == (self.first_bin, self.bin_counts):
                return entries
        except (ValueError, TypeError):
            pass
        raise DataError(f"{self.table} is damaged. Copy or prepare it again.")

    def write_table(self, entries: Iterable[Entry]) -> None:
        rows = (json.dumps(entry.as_row(), ensure_ascii=False) + "\n" for entry in entries)
        storage.write_bytes(self.table, "".join(rows).encode())

    def only(self, entries: Sequence[Entry]) -> Self:
        """A view of the shard with just these of its entries."""
        dropped = {entry.id for entry in self.entries()} - {entry.id for entry in entries}
        view = self.summarise(self.file, self.table, entries)
        return dataclasses.replace(view, excluded=self.excluded | dropped)


def is_prepared(folder: urls.Location) -> bool:
    name = os.fspath(folder)
    if name.startswith(urls.PIPE) or urls.is_tar(name):
        return False
    return storage.exists(urls.join(name, INDEX_FILE))


def _relative(url: str, folder: str) -> str:
    """The name to store for `url`, which stays valid if it is moved together with `folder`."""
    path, base = urls.local_path(url), urls.local_path(folder)
    if path and base:
        return os.path.relpath(path.parent.resolve() / path.name, base.resolve())
    name = redacted(url).rpartition("/")[2]
    if urls.join(folder, name) == url:
        return name
    return str(urls.resolved(url))


def write_index(folder: str, shards: Iterable[Shard]) -> None:
    summaries = [
        {
            "name": _relative(shard.file.url, folder),
            "size": shard.file.size,
            "sha256": shard.file.sha256,
            "gzipped": shard.file.gzipped,
            "table": _relative(shard.table, folder),
            "utterances": shard.utterances,
            "seconds": shard.seconds,
            "first_bin": shard.first_bin,
            "bin_counts": shard.bin_counts,
        }
        for shard in shards
    ]
    text = json.dumps({"format": FORMAT, "shards": summaries}, separators=(",", ":"))
    storage.write_bytes(urls.join(folder, INDEX_FILE), text.encode())


def read_index(location: urls.Location) -> list[Shard]:
    folder = os.fspath(location)
    url = urls.join(folder, INDEX_FILE)

    def shard(summary: dict[str, Any]) -> Shard:
        name, table = (urls.join_escaped(folder, summary[key]) for key in ("name", "table"))
        file = ShardFile(name, summary["size"], summary["sha256"], summary["gzipped"])
        bin_counts = tuple(summary["bin_counts"])
        return Shard(file, table, summary["seconds"], summary["first_bin"], bin_counts)

    if folder.startswith(urls.PIPE) or urls.is_tar(folder):
        raise DataError(f"{folder} is a shard, and has no index. Make one with `harken prepare`.")
    try:
        index = json.loads(storage.read_bytes(url))
        files.check_format(url, index["format"], FORMAT)
        return [shard(summary) for summary in index["shards"]]
    except MissingError:
        raise DataError(f"{url} does not exist. Make it with `harken prepare`.") from None
    except DataError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DataError(f"{url} is damaged or not an index. Prepare it again.") from None
