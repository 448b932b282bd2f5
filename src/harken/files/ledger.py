"""The hidden list, in each folder, of the files that commands have written there."""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

FORMAT, FILE = 1, ".harken-outputs"


class Record(NamedTuple):
    """`origin` is a key of what the file was made from, for a command that goes on from there."""

    name: str
    command: str
    checksum: str
    origin: str = ""


class Ledger:
    """Lines are only added, each before its file appears, so a kill cannot orphan a file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        self._records: dict[str, list[Record]] = {}
        # A line that cannot be read vouches for nothing, which errs on the side of keeping files.
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
                    if (fields := json.loads(line)).pop("format") == FORMAT:
                        self._remember(Record(**fields))

    def _remember(self, record: Record) -> None:
        self._records.setdefault(record.name, []).append(record)

    def records(self, name: str, command: str) -> list[Record]:
        """The oldest first."""
        return [each for each in self._records.get(name, ()) if each.command == command]

    def add(self, record: Record) -> None:
        self._remember(record)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # In a folder such as /tmp, the list may be another user's.
        with contextlib.suppress(PermissionError), self._path.open("a") as stream:
            print(json.dumps({"format": FORMAT, **record._asdict()}), file=stream, flush=True)
            os.fsync(stream.fileno())
