"""Kaldi's data directories, as tables of text by utterance, recording or speaker."""

import dataclasses
import functools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from more_itertools import map_reduce

from harken import files
from harken.errors import DataError, UtteranceError
from harken.features.cmvn import apply_cmvn
from harken.kaldi import locations
from harken.kaldi.tables import Script
from harken.kaldi.values import ValueReader
from harken.kaldi.writer import check_key

# A table's scope says whether its keys are utterances, recordings or speakers.
_SCOPES = {
    "utterance": re.compile(r"text|segments|feats\.scp|vad\.scp|utt2\w+"),
    "recording": re.compile(r"wav\.scp|reco2\w+"),
    "speaker": re.compile(r"cmvn\.scp|spk2\w+"),
}


def _scope(name: str) -> str | None:
    return next((scope for scope, names in _SCOPES.items() if names.fullmatch(name)), None)


def _table_files(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in paths if _scope(path.name) and path.is_file()]


class KeyedFile:
    """A text table of keys and values. Looking up a key that has two different values fails."""

    def __init__(self, path: Path, *, may_be_absent: bool = False) -> None:
        self.path = path
        self.rows: dict[str, tuple[int, str]] = {}
        self.duplicates: list[tuple[int, str]] = []
        self.conflicts: dict[str, int] = {}
        if may_be_absent and not path.exists():
            return
        for number, key, value in files.read_keyed_lines(path):
            if key not in self.rows:
                self.rows[key] = (number, value)
                continue
            self.duplicates.append((number, key))
            if value != self.rows[key][1]:
                self.conflicts[key] = number

    def value(self, key: str, reason_if_absent: str = "") -> str:
        if key not in self.rows:
            raise UtteranceError(reason_if_absent, f"{self.path} has no line for {key!r}. Add one.")
        if key in self.conflicts:
            detail = f"{self.where(key)} and line {self.conflicts[key]} disagree. Remove one."
            raise UtteranceError("duplicate id", detail)
        return self.rows[key][1]

    def where(self, key: str) -> str:
        return f"{self.path}, line {self.rows[key][0]}"


@dataclasses.dataclass
class DataFolder:
    """A Kaldi data directory, held in memory as tables of strings.

    Attributes:
        tables: by file name and key, the rest of each line. `spk2utt` is made from `utt2spk`.
        path: where the tables were read; relative paths in them may start there.
    """

    tables: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    path: Path = dataclasses.field(default_factory=Path)

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, strict: bool = True) -> Self:
        """Read `text`, `segments`, the usual `.scp` files, and all `utt2*`, `spk2*` and `reco2*`.

        A key with two different values is an error, or without `strict` is left out.
        """
        folder, tables = Path(path), {}
        for file in _table_files(folder):
            table = KeyedFile(file)
            keys = (key for key in table.rows if strict or key not in table.conflicts)
            tables[file.name] = {key: table.value(key) for key in keys}
        if not tables:
            raise DataError(f"{path} has no wav.scp, feats.scp or text. Give a data directory.")
        speakers = tables.pop("spk2utt", {})
        if speakers and "utt2spk" not in tables:
            tables["utt2spk"] = {id: name for name, ids in speakers.items() for id in ids.split()}
        return cls(tables, folder)

    @property
    def utterances(self) -> list[str]:
        """The ids of the utterances that occur in any table, in Kaldi's sorted order."""
        scopes = {"utterance"} if "segments" in self.tables else {"utterance", "recording"}
        tables = (table for name, table in self.tables.items() if _scope(name) in scopes)
        return sorted({id for table in tables for id in table})

    def speaker(self, id: str) -> str:
        """Return the speaker of an utterance. As in Kaldi, it defaults to the utterance's id."""
        return self.tables.get("utt2spk", {}).get(id) or id

    def recording(self, id: str) -> str:
        return (self.tables.get("segments", {}).get(id) or id).split()[0]

    def features(self, id: str, *, cmvn: bool | None = None, **cmvn_options: Any) -> np.ndarray:
        """Read (frames, dim) features. With `cmvn` or its options, normalise them by `cmvn.scp`."""
        features = self._matrix("feats.scp", id)
        if not (cmvn_options if cmvn is None else cmvn):
            return features
        return apply_cmvn(features, self._matrix("cmvn.scp", self.speaker(id)), **cmvn_options)

    def _matrix(self, name: str, key: str) -> np.ndarray:
        if key not in self.tables.get(name, {}):
            detail = f"{self.path / name} has no line for {key!r}. Run `harken features`."
            raise UtteranceError("missing features", detail)
        script = Script(str(self.path / name), ValueReader("matrix"), allow_commands=False)
        return np.asarray(script.read(key, self.tables[name][key]))

    def subset(self, ids: Iterable[str]) -> Self:
        """Return a copy that has only these utterances, with their recordings and speakers."""
        ids = {ids} if isinstance(ids, str) else set(ids)
        if unknown := ids.difference(self.utterances):
            raise DataError(f"{self.path} has no utterance {min(unknown)!r}. Check the ids.")
        kept = {"recording": set(map(self.recording, ids)), "speaker": set(map(self.speaker, ids))}
        tables = {}
        for name, table in self.tables.items():
            keys = kept.get(_scope(name) or "", ids)
            tables[name] = {key: value for key, value in table.items() if key in keys}
        return dataclasses.replace(self, tables=tables)

    def write(self, path: str | os.PathLike[str], only: Collection[str] | None = None) -> None:
        """Write all tables, or `only` these, sorted and with `spk2utt`. Other files stay."""
        utt2spk = {id: self.speaker(id) for id in self.utterances}
        spk2utt = dict(map_reduce(utt2spk, utt2spk.__getitem__, reducefunc=" ".join))
        tables = self.tables | {"utt2spk": utt2spk, "spk2utt": spk2utt}
        tables = {name: tables[name] for name in (tables if only is None else only)}
        is_moved = Path(path).resolve() != self.path.resolve()
        present = {file.name for file in _table_files(Path(path))}
        if is_moved and (stale := sorted(present - tables.keys())):
            raise DataError(
                f"{path} has {stale[0]} of other data. Remove it, or name a new folder."
            )
        texts = {name: self._text(name, table, is_moved) for name, table in tables.items()}
        for name, text in texts.items():
            files.write_text(Path(path, name), text)

    def _text(self, name: str, table: dict[str, str], is_moved: bool) -> str:
        if not _scope(name):
            raise DataError(f"{name!r} is not a table of a data directory. Call it utt2{name}.")
        folders = [folder.absolute() for folder in locations.search_folders(self.path)]
        lines, find = [], functools.cache(lambda path: files.locate(path, folders))
        for key in sorted(table, key=check_key):
            if "\n" in (value := str(table[key])) or "\r" in value:
                raise DataError(f"{name} has a line break in the value of {key!r}. Remove it.")
            if is_moved and name.endswith(".scp"):
                value = locations.resolve_path(value, find)
            lines.append(f"{key} {value}".rstrip(" ") + "\n")
        return "".join(lines)
