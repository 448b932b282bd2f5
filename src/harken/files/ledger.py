"""The hidden list, in each folder, of the files that commands have written there."""

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

FORMAT, FILE = 1, ".harken-outputs"


class Record(NamedTuple):
    """A written file. `origin` identifies its inputs, for a command that resumes from it."""

    name: str
    command: str
    checksum: str
    origin: str = ""


class Ledger:
    """An append-only list. A record precedes its file, so a kill cannot leave a file unlisted."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        self._records: dict[str, list[Record]] = {}
        # An unreadable line is skipped, so its file counts as foreign and is never replaced.
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
                    if (fields := json.loads(line)).pop("format") == FORMAT:
                        self._remember(Record(**fields))

    def _remember(self, record: Record) -> None:
        self._records.setdefault(record.name, []).append(record)

    def records(self, name: str, command: str) -> list[Record]:
        """Return what `command` has recorded for this file name, oldest first."""
        return [each for each in self._records.get(name, ()) if each.command == command]

    def add(self, record: Record) -> None:
        self._remember(record)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # In a folder such as /tmp, the list may be another user's.
        with contextlib.suppress(PermissionError), self._path.open("a") as stream:
            print(json.dumps({"format": FORMAT, **record._asdict()}), file=stream, flush=True)
            os.fsync(stream.fileno())
