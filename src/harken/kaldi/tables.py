"""Reading archives and scripts, in order or by key."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from harken import files
from harken.errors import DataError
from harken.kaldi import locations, specifiers, streams
from harken.kaldi.tokens import Error, Reader
from harken.kaldi.values import ValueReader

_log = logging.getLogger(__name__)
_PLAIN_KEY = re.compile(rb"([!-~]{1,999}) ")


def read_object(location: str | os.PathLike[str], kind: str | None = None) -> Any:
    """Read one value without a key, from a file, `feats.ark:12[0:9]` or `command |`."""
    with contextlib.closing(locations.LocationReader(ValueReader(kind))) as reader:
        return reader.read(os.fspath(location))


def read_table(
    rspecifier: str, kind: str | None = None, *, allow_commands: bool = False
) -> Iterator[tuple[str, Any]]:
    """Iterate over the keys and values of a table such as `ark:feats.ark` or `scp:feats.scp`.

    Args:
        kind: the kind of the values, such as "token", where the bytes do not tell it.
        allow_commands: run the commands that a script lists. One in `rspecifier` always runs.
    """
    specifier, read_value = specifiers.parse(rspecifier, writing=False), ValueReader(kind)
    if specifier.archive is not None:
        records = _read_archive(specifier.archive, read_value, specifier.permissive)
        return ((key, value) for key, _, value in records)
    script = Script(str(specifier.script), read_value, allow_commands)
    return script.read_all(specifier.permissive)


def open_table(
    rspecifier: str, kind: str | None = None, *, allow_commands: bool = False
) -> "Table":
    """Open a table for random access by key. The arguments are those of `read_table`.

    An archive is read through once. One from a pipe or a gzip file then stays in memory.
    """
    specifier, read_value = specifiers.parse(rspecifier, writing=False), ValueReader(kind)
    if (archive := specifier.archive) is None:
        script = Script(str(specifier.script), read_value, allow_commands)
        entries = script.entries()
        if specifier.permissive:
            readable = {key for key, _ in script.read_all(permissive=True)}
            entries = (entry for entry in entries if entry[0] in readable)
        return Table(rspecifier, entries, script.read)
    records = _read_archive(archive, read_value, specifier.permissive)
    if not streams.is_plain_file(archive):
        return Table(rspecifier, ((key, value) for key, _, value in records), None)
    path = Path(archive).absolute()
    entries = ((key, f"{path}:{offset}") for key, offset, _ in records)
    return Table(rspecifier, entries, Script(archive, read_value, False).read)


class Table(Mapping[str, Any]):
    """A mapping that reads values on demand. No file stays open, so workers can share it."""

    def __init__(
        self, name: str, entries: Iterator[tuple[str, Any]], read: Callable[[str, str], Any] | None
    ) -> None:
        self._read = read
        self._entries: dict[str, Any] = {}
        for key, entry in entries:
            if key in self._entries:
                raise Error(f"{name} has the key {key!r} twice. Remove one, or use read_table.")
            self._entries[key] = entry

    def __getitem__(self, key: str) -> Any:
        return self._read(key, self._entries[key]) if self._read else self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __enter__(self) -> "Table":
        return self

    def __exit__(self, *_: object) -> None: ...


def _read_key(reader: Reader) -> str:
    word = reader.word("a key").removeprefix(b"\xef\xbb\xbf")
    try:
        if min(word, default=0) < 0x20:
            raise ValueError
        key = word.decode()
    except ValueError:
        reader.expected("a key in UTF-8", word)
    if not (reader.accept(b" ") or reader.accept(b"\t") or reader.peek()):
        reader.expected(f"the value of {key!r}")
    return key


def _read_archive(
    name: str, read_value: ValueReader, permissive: bool
) -> Iterator[tuple[str, int, Any]]:
    """Yield each key, the offset of its value, and the value."""
    key = None
    try:
        with streams.open_reader(name) as reader:
            while (match := reader.accept_buffered(_PLAIN_KEY)) or reader.skip_space():
                key = match[1].decode() if match else _read_key(reader)
                yield key, reader.offset, read_value(reader)
    except Error as error:
        keyed_error = Error(f"{error} The last key read was {key!r}." if key else str(error))
        if not permissive:
            raise keyed_error from None
        _log.warning("The rest of the archive is skipped: %s", keyed_error)


class Script:
    """A script (`.scp`) file, which lists keys and the locations of their values."""

    def __init__(self, name: str, read_value: ValueReader, allow_commands: bool) -> None:
        self._name = name
        self._read_value = read_value
        self._allow_commands = allow_commands
        self._is_file = streams.is_plain_file(name)
        folders = locations.search_folders(Path(name).parent) if self._is_file else [Path()]
        self._folders = [folder.absolute() for folder in folders]
        self._paths: dict[str, str] = {}
        self._lines: list[str] | None = None

    def _numbered_lines(self) -> Iterator[tuple[int, str]]:
        if self._is_file:
            return files.read_lines(Path(self._name))
        if self._lines is None:  # a pipe can be read only once
            with streams.open_reader(self._name) as reader:
                self._lines = reader.rest().decode(errors="surrogateescape").split("\n")
        return enumerate(self._lines, 1)

    def entries(self) -> Iterator[tuple[str, str]]:
        for number, line in self._numbered_lines():
            if len(fields := line.split(maxsplit=1)) == 2:
                yield fields[0], fields[1].strip()
            elif fields:
                raise Error(f"{self._name}, line {number}: expected a key and a file. Add it.")

    def read(self, key: str, location: str) -> Any:
        with self._new_reader() as reader:
            return self._read(reader, key, location)

    def read_all(self, permissive: bool) -> Iterator[tuple[str, Any]]:
        with self._new_reader() as reader:
            for key, location in self.entries():
                try:
                    yield key, self._read(reader, key, location)
                except Error as error:
                    if not permissive:
                        raise
                    _log.warning("Skipped: %s", error)

    def _new_reader(self) -> contextlib.closing[locations.LocationReader]:
        return contextlib.closing(locations.LocationReader(self._read_value, self._find))

    def _find(self, path: str) -> str:
        if path not in self._paths:
            self._paths[path] = str(files.locate(path, self._folders))
        return self._paths[path]

    def _read(self, reader: locations.LocationReader, key: str, location: str) -> Any:
        is_command = "|" in location and streams.is_command(locations.split_range(location)[0])
        if is_command and not self._allow_commands:
            raise DataError(
                f"{self._name} gives {key!r} the command `{location}`. If you trust it, pass "
                "allow_commands=True."
            )
        try:
            return reader.read(location)
        except Error as error:
            raise Error(f"{self._name}, key {key!r}: {error}") from None
