"""The index: one summary of each shard, and a table of its utterances that is read when needed."""

import dataclasses
import hashlib
import json
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from harken import files
from harken.errors import DataError, UtteranceError

FORMAT = 1
INDEX_FILE = "index.json"
# Marks a folder as ours until its index is written, so that a second try may clear it.
UNFINISHED_FILE = ".unfinished"
_BINS_PER_DOUBLING = 8


class Entry(NamedTuple):
    """A row of a shard's table. `offset`, `size` and `crc32` are those of the audio's bytes."""

    id: str
    text: str
    speaker: str | None
    duration: float
    sample_rate: int
    offset: int
    size: int
    crc32: int


def duration_bin(seconds: float) -> int:
    return math.ceil(_BINS_PER_DOUBLING * math.log2(seconds))


def longest_in_bin(bin: int) -> float:
    return float(2 ** (bin / _BINS_PER_DOUBLING))


@dataclass(frozen=True)
class Shard:
    """What is known of a shard without opening its table.

    Attributes:
        duration_bins: pairs of a `duration_bin` and how many utterances fall in it.
        excluded: ids that this view of the shard leaves out. They are never stored.
    """

    path: Path
    size: int
    sha256: str
    utterances: int
    seconds: float
    duration_bins: Sequence[Sequence[int]]
    excluded: frozenset[str] = frozenset()

    @classmethod
    def summarise(cls, path: Path, size: int, sha256: str, entries: Sequence[Entry]) -> Self:
        bins = Counter(duration_bin(entry.duration) for entry in entries)
        seconds = math.fsum(entry.duration for entry in entries)
        return cls(path, size, sha256, len(entries), seconds, sorted(bins.items()))

    @property
    def table_path(self) -> Path:
        return self.path.with_suffix(".jsonl")

    def entries(self) -> list[Entry]:
        try:
            with self.table_path.open("rb") as table:
                entries = [Entry(**json.loads(line)) for line in table]
        except (OSError, ValueError, TypeError):
            entries = []
        if len(entries) != self.utterances + len(self.excluded):
            raise DataError(f"{self.table_path} is missing or damaged. Copy or prepare it again.")
        return [entry for entry in entries if entry.id not in self.excluded]

    def write_table(self, entries: Iterable[Entry]) -> None:
        rows = (json.dumps(entry._asdict(), ensure_ascii=False) + "\n" for entry in entries)
        files.write_text(self.table_path, "".join(rows))

    def only(self, entries: Sequence[Entry]) -> Self:
        """A view of the shard with just these of its entries."""
        dropped = {entry.id for entry in self.entries()} - {entry.id for entry in entries}
        view = self.summarise(self.path, self.size, self.sha256, entries)
        return dataclasses.replace(view, excluded=self.excluded | dropped)

    def is_intact(self) -> bool:
        try:
            with self.path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest() == self.sha256
        except OSError:
            return False


def read_audio(shard: Path, entry: Entry) -> bytes:
    """The audio file of one utterance, checked against the table."""
    try:
        with shard.open("rb", buffering=0) as stream:
            stream.seek(entry.offset)
            data = stream.read(entry.size)
    except OSError as error:
        detail = f"{shard}: {error.strerror}. Copy or prepare it again."
        raise UtteranceError("unreadable shard", detail, entry.id) from None
    if len(data) != entry.size or zlib.crc32(data) != entry.crc32:
        fault = "differs from its index" if len(data) == entry.size else "is cut short"
        detail = f"{shard} {fault} at byte {entry.offset:,}. Copy or prepare it again."
        raise UtteranceError("damaged shard", detail, entry.id)
    return data


def is_prepared(folder: Path) -> bool:
    return (folder / INDEX_FILE).is_file()


def write_index(folder: Path, shards: Iterable[Shard]) -> None:
    summaries = [
        {
            "name": shard.path.name,
            "size": shard.size,
            "sha256": shard.sha256,
            "utterances": shard.utterances,
            "seconds": shard.seconds,
            "duration_bins": shard.duration_bins,
        }
        for shard in shards
    ]
    files.write_text(folder / INDEX_FILE, json.dumps({"format": FORMAT, "shards": summaries}))


def read_index(folder: Path) -> list[Shard]:
    path = folder / INDEX_FILE
    with files.open_binary(path) as stream:
        try:
            index = json.load(stream)
            files.check_format(path, index["format"], FORMAT)
            return [Shard(folder / summary.pop("name"), **summary) for summary in index["shards"]]
        except DataError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError(f"{path} is damaged or not a shard index. Prepare it again.") from None
