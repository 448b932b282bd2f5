"""Kaldi's data directories, as tables of text by utterance, recording or speaker."""

import dataclasses
import functools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

from harken import files
from harken.errors import DataError, UtteranceError
from harken.features.cmvn import apply_cmvn
from harken.kaldi import locations
from harken.kaldi.tables import Script
from harken.kaldi.values import ValueReader
from harken.kaldi.writer import check_key

# What the keys of each table are.
_SCOPES = {
    "utterance": re.compile(r"text|segments|feats\.scp|vad\.scp|utt2\w+"),
    "recording": re.compile(r"wav\.scp|reco2\w+"),
    "speaker": re.compile(r"cmvn\.scp|spk2\w+"),
}


def _scope(name: str) -> str | None:
    return next((scope for scope, names in _SCOPES.items() if names.fullmatch(name)), None)


class KeyedFile:
    """A file of keys and values. A key with two values has none: either may be wrong."""

    def __init__(self, path: Path, *, may_be_absent: bool = False) -> None:
        self.path = path
        self.rows: dict[str, tuple[int, str]] = {}
        self.repeats: list[tuple[int, str]] = []
        self.clashes: dict[str, int] = {}
        if may_be_absent and not path.exists():
            return
        for number, key, value in files.read_keyed_lines(path):
            if key not in self.rows:
                self.rows[key] = (number, value)
                continue
            self.repeats.append((number, key))
            if value != self.rows[key][1]:
                self.clashes[key] = number

    def value(self, key: str, reason_if_absent: str = "") -> str:
        if key not in self.rows:
            raise UtteranceError(reason_if_absent, f"{self.path} has no line for {key!r}. Add one.")
        if key in self.clashes:
            detail = f"{self.where(key)} and line {self.clashes[key]} disagree. Remove one."
            raise UtteranceError("duplicate id", detail)
        return self.rows[key][1]

    def where(self, key: str) -> str:
        return f"{self.path}, line {self.rows[key][0]}"


@dataclasses.dataclass
class DataFolder:
    """`tables["utt2spk"][id]` is the rest of that line. `spk2utt` is made from `utt2spk`.

    Attributes:
        path: where the tables were read; relative paths in them may start there.
    """

    tables: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    path: Path = dataclasses.field(default_factory=Path)

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, strict: bool = True) -> Self:
        """`text`, `segments`, `wav.scp`, `feats.scp`, `cmvn.scp`, `vad.scp` and each `x2y`.

        A key with two different values is an error, or without `strict` is left out.
        """
        folder, tables = Path(path), {}
        for file in sorted(folder.iterdir()) if folder.is_dir() else []:
            if _scope(file.name) and file.is_file():
                table = KeyedFile(file)
                tables[file.name] = {
                    key: table.value(key)
                    for key in table.rows
                    if strict or key not in table.clashes
                }
        if not tables:
            raise DataError(f"{path} has no wav.scp, feats.scp or text. Give a data directory.")
        speakers = tables.pop("spk2utt", {})
        if speakers and "utt2spk" not in tables:
            tables["utt2spk"] = {id: name for name, ids in speakers.items() for id in ids.split()}
        return cls(tables, folder)

    @property
    def utterances(self) -> list[str]:
        """Those that any table has, in Kaldi's order."""
        scopes = {"utterance"} if "segments" in self.tables else {"utterance", "recording"}
        tables = (table for name, table in self.tables.items() if _scope(name) in scopes)
        return sorted({id for table in tables for id in table})

    def speaker(self, id: str) -> str:
        """As in Kaldi, an utterance without one is its own."""
        return self.tables.get("utt2spk", {}).get(id) or id

    def recording(self, id: str) -> str:
        return (self.tables.get("segments", {}).get(id) or id).split()[0]

    def features(self, id: str, *, cmvn: bool | None = None, **cmvn_options: Any) -> np.ndarray:
        """(frames, values) from `feats.scp`; with `cmvn`, normalised as `cmvn.scp` says."""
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
        """These utterances, with their recordings and speakers."""
        ids = {ids} if isinstance(ids, str) else set(ids)
        if unknown := ids.difference(self.utterances):
            raise DataError(f"{self.path} has no utterance {min(unknown)!r}. Check the ids.")
        kept = {"utterance": ids}
        kept |= {"recording": {*map(self.recording, ids)}, "speaker": {*map(self.speaker, ids)}}
        tables = {
            name: {
                key: value
                for key, value in table.items()
                if key in kept.get(_scope(name) or "", ids)
            }
            for name, table in self.tables.items()
        }
        return dataclasses.replace(self, tables=tables)

    def write(self, path: str | os.PathLike[str], only: Collection[str] | None = None) -> None:
        """All tables or `only` these, sorted, with `utt2spk` and `spk2utt`. Other files stay."""
        utt2spk, spk2utt = {id: self.speaker(id) for id in self.utterances}, dict[str, list[str]]()
        for id, speaker in utt2spk.items():
            spk2utt.setdefault(speaker, []).append(id)
        speakers = {speaker: " ".join(ids) for speaker, ids in spk2utt.items()}
        tables = self.tables | {"utt2spk": utt2spk, "spk2utt": speakers}
        tables = {name: tables[name] for name in (tables if only is None else only)}
        is_moved = Path(path).resolve() != self.path.resolve()
        there = (each.name for each in Path(path).glob("*") if _scope(each.name) and each.is_file())
        if is_moved and (stale := sorted(set(there) - tables.keys())):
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
                value = locations.anchor(value, find)
            lines.append(f"{key} {value}".rstrip(" ") + "\n")
        return "".join(lines)
