"""Parquet, as the Hugging Face hub stores speech. Only a row group is read at a time."""

import functools
import glob
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harken import files
from harken.corpus import parquet_files
from harken.corpus.readers import Items, ReadOptions
from harken.corpus.readers.columns import check_roles, named_for
from harken.corpus.readers.manifest import default_id
from harken.corpus.tally import Problem
from harken.corpus.utterance import InParquet, Source, Utterance
from harken.errors import DataError, UtteranceError

_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|dev|val(?:id|idation)?|eval|test(?:ing)?)(?![a-z])")
_OTHER_SPLIT = re.compile(r"(?<![a-z])(other|(?:in)?validated)(?![a-z])")  # Common Voice's
_AUDIO_TYPE = re.compile(r"^struct<.*\b(bytes|path):|binary$")
_TEXT_NAMES = "text", "sentence", "transcription", "transcript"


def find(path: Path) -> list[Path]:
    """The files of a folder, a pattern such as `data/train-*.parquet`, or `FOLDER/SPLIT`."""
    if path.suffix.lower() == ".parquet" and not path.is_dir():
        return [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if path.is_file() or not (path.is_dir() or _split_of(path.name) == path.name.lower()):
        return []
    folder = path if path.is_dir() else path.parent
    splits: dict[str, list[Path]] = {}
    for pattern in ("[!.]*", "[!.]*/[!.]*", "[!.]*/[!.]*/[!.]*"):
        for file in sorted(folder.glob(f"{pattern}.parquet")):
            if file.name != "metadata.parquet":
                splits.setdefault(_split_of(file.relative_to(folder).as_posix()), []).append(file)
    if not splits or (folder == path and len(splits) == 1):
        return next(iter(splits.values()), [])
    if folder != path and path.name.lower() in splits:
        return splits[path.name.lower()]
    # Reading all the splits together could put the test set into training.
    names = ", ".join(str(folder / name if name else paths[0]) for name, paths in splits.items())
    raise DataError(f"{folder} has Parquet files of these splits. Name one: {names}.")


def _split_of(name: str) -> str:
    words = _SPLIT.findall(name.lower()) or _OTHER_SPLIT.findall(name.lower())
    return str(words[-1]) if words else ""


def read(path: Path, options: ReadOptions) -> Items | None:
    return _read(paths, options) if (paths := find(path)) else None


def _read(paths: Sequence[Path], options: ReadOptions) -> Items:
    root, seen = paths[0].parent, set[str]()
    while not all(each.is_relative_to(root) for each in paths):
        root = root.parent
    for path in paths:
        try:
            with parquet_files.opened(path) as file:
                columns = _columns(file.schema_arrow, options, path)
                sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        except UtteranceError as error:
            yield Problem.of(error, str(path))
            continue
        first, stem = 1, path.relative_to(root).with_suffix("").as_posix()
        for group, size in enumerate(sizes):
            ids = [f"{stem}-{number}" for number in range(first, first + size)]
            try:
                for id, item in zip(ids, _read_row_group(path, group, columns, ids), strict=True):
                    # In FLEURS, all the recordings of a sentence have the same id.
                    if isinstance(item, Utterance) and item.id in seen:
                        item = replace(item, id=f"{item.id}-{id}")
                    seen.add(item.id)
                    yield item
            except UtteranceError as error:
                yield from (Problem.of(error, id) for id in ids)
            first += size


def _columns(schema: Any, options: ReadOptions, path: Path) -> dict[str, str]:
    """Map each role to its column or nested field. Audio becomes `bytes`, `path` or both."""
    check_roles(options.columns)
    names, types = list(schema.names), {each.name: str(each.type) for each in schema}
    columns = {}
    for role, name in options.columns.items():
        known = {files.fold_name(each): each for each in names}
        known = {str(number): each for number, each in enumerate(names, 1)} | known
        if files.fold_name(name) not in known:
            raise DataError(
                f"{path} has no column {name!r} for the {role}. Choose from: {', '.join(names)}."
            )
        columns[role] = known[files.fold_name(name)]

    def with_name(role: str) -> list[str]:
        return [names[index] for index in named_for(role, names)]

    def choose(role: str, *candidates: list[str]) -> None:
        if role in columns:
            return
        matches = next(filter(None, candidates), [])
        if len(matches) != 1:
            fault = f"has several columns that may be the {role}" if matches else f"has no {role}"
            raise UtteranceError(
                f"no column of {role}",
                f"{path} {fault}. Its columns are {', '.join(names)[:300]}. If one is the {role}, "
                f"name it with --column {role}=NAME.",
            )
        columns[role] = matches[0]

    embedded = [name for name in names if _AUDIO_TYPE.search(types[name])]
    paths = [name for name in with_name("audio") if types[name].endswith("string")]
    choose("audio", [name for name in embedded if name in with_name("audio")], embedded, paths)
    text_names = [name for each in _TEXT_NAMES for name in names if files.fold_name(name) == each]
    if options.need_text or text_names or len(with_name("text")) == 1:
        choose("text", text_names[:1], with_name("text"))
    audio = columns.pop("audio")
    kind = types[audio]
    if "array:" in kind or "list<" in kind:
        detail = f"{path} has samples in {audio!r}. Save it with that column cast to Audio."
        raise UtteranceError("no column of audio", detail)
    if kind.startswith("struct"):
        columns |= {part: f"{audio}.{part}" for part in ("bytes", "path") if f"{part}:" in kind}
    else:
        columns["bytes" if kind.endswith("binary") else "path"] = audio
    # An embedded clip is already cut, so any times refer to the recording that it came from.
    times = () if "bytes" in columns else ("start", "end", "duration", "channel")
    for role in ("id", "speaker", "translation", *times):
        if matches := with_name(role):
            columns.setdefault(role, matches[0])
    return columns


def _read_row_group(path: Path, group: int, columns: dict[str, str], ids: list[str]) -> Items:
    with parquet_files.opened(path, group) as file:
        read = functools.partial(parquet_files.read_column, file, group)
        values = {role: read(name).to_pylist() for role, name in columns.items() if role != "bytes"}
        if "bytes" not in columns:
            is_embedded = [False] * len(ids)
        elif _has_no_nulls(file.metadata.row_group(group), columns["bytes"]):
            is_embedded = [True] * len(ids)
        else:
            is_embedded = read(columns["bytes"]).is_valid().to_pylist()
    locate = functools.partial(files.locate, folders=[path.parent, path.parent.parent, Path()])
    for row, id in enumerate(ids):
        cells = {role: column[row] for role, column in values.items() if column[row] is not None}
        where = f"{path}, row {id.rpartition('-')[2]}"
        if is_embedded[row]:
            yield _utterance(id, InParquet(path, columns["bytes"], group, row), cells, where)
        elif name := str(cells.get("path", "")):
            id = default_id(name, None, None) if "start" not in cells else id
            yield _utterance(id, locate(name), cells, where)
        else:
            yield Problem(id, "missing audio", f"{where} has no audio. Add it, or remove the row.")


def _has_no_nulls(group: Any, name: str) -> bool:
    """Ask the file's statistics, so that listing a corpus need not read its audio."""
    chunks = (group.column(index) for index in range(group.num_columns))
    statistics = next((each.statistics for each in chunks if each.path_in_schema == name), None)
    return bool(statistics and statistics.has_null_count and not statistics.null_count)


def _utterance(id: str, source: Source, cells: dict[str, Any], where: str) -> Utterance | Problem:
    id, text = str(cells.get("id", id)), cells.get("text", "")
    try:
        start, end, duration, channel = (
            float(cells[role]) if role in cells else None
            for role in ("start", "end", "duration", "channel")
        )
        if end is not None:
            start, duration = start or 0, round(end - (start or 0), 6)
        if not all(0 <= each < math.inf for each in (start, duration, channel) if each is not None):
            raise ValueError
    except (TypeError, ValueError):
        return Problem(id, "malformed line", f"{where}: its times are not seconds. Correct them.")
    if not isinstance(text, str | int):
        return Problem(id, "malformed line", f"{where}: its text is no text. Check --column.")
    return Utterance(
        id=id,
        text=str(text),
        source=source,
        start=start,
        duration=duration or None,
        channel=None if channel is None else int(channel),
        speaker=str(cells.get("speaker", "")) or None,
        translation=str(cells["translation"]) if "translation" in cells else None,
    )
