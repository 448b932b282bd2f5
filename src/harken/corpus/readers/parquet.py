"""Parquet, as the Hugging Face hub stores speech. Only a row group is read at a time."""

import functools
import glob
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harken import files
from harken.corpus import parquet_files
from harken.corpus.readers import Items, Request
from harken.corpus.readers.columns import check_roles, named
from harken.corpus.readers.manifest import default_id
from harken.corpus.tally import Problem
from harken.corpus.utterance import InParquet, Source, Utterance
from harken.errors import DataError, UtteranceError

_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|dev|val(?:id|idation)?|eval|test(?:ing)?)(?![a-z])")
_SPARE_SPLIT = re.compile(r"(?<![a-z])(other|(?:in)?validated)(?![a-z])")  # Common Voice's
_USUAL_TEXTS = "text", "sentence", "transcription", "transcript"


def find(path: Path) -> list[Path]:
    """The files of a folder, a pattern such as `data/train-*.parquet`, or `FOLDER/SPLIT`."""
    if path.suffix.lower() == ".parquet" and not path.is_dir():
        return [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if path.is_file() or not (path.is_dir() or _split_of(path.name) == path.name.lower()):
        return []
    folder, splits = path if path.is_dir() else path.parent, defaultdict[str, list[Path]](list)
    for pattern in ("[!.]*", "[!.]*/[!.]*", "[!.]*/[!.]*/[!.]*"):
        for each in sorted(folder.glob(f"{pattern}.parquet")):
            splits[_split_of(each.relative_to(folder).as_posix())] += [each] * (
                each.name != "metadata.parquet"
            )
    splits = defaultdict(list, {name: own for name, own in splits.items() if own})
    if not splits or (folder == path and len(splits) == 1):
        return next(iter(splits.values()), [])
    if folder != path and path.name.lower() in splits:
        return splits[path.name.lower()]
    # All at once would train on the test set.
    names = ", ".join(str(folder / name if name else own[0]) for name, own in splits.items())
    raise DataError(f"{folder} has Parquet files of these splits. Name one: {names}.")


def _split_of(name: str) -> str:
    found = _SPLIT.findall(name.lower()) or _SPARE_SPLIT.findall(name.lower())
    return str(found[-1]) if found else ""


def read(path: Path, request: Request) -> Items | None:
    return _read(paths, request) if (paths := find(path)) else None


def _read(paths: Sequence[Path], request: Request) -> Items:
    root, seen = paths[0].parent, set[str]()
    while not all(each.is_relative_to(root) for each in paths):
        root = root.parent
    for path in paths:
        try:
            with parquet_files.opened(path) as file:
                columns = _columns(file.schema_arrow, request, path)
                sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        except UtteranceError as error:
            yield Problem.of(error, str(path))
            continue
        first, stem = 1, path.relative_to(root).with_suffix("").as_posix()
        for group, size in enumerate(sizes):
            ids = [f"{stem}-{number}" for number in range(first, first + size)]
            try:
                for id, item in zip(ids, _of_group(path, group, columns, ids), strict=True):
                    if isinstance(item, Utterance) and item.id in seen:  # FLEURS's are of sentences
                        item = replace(item, id=f"{item.id}-{id}")
                    seen.add(item.id)
                    yield item
            except UtteranceError as error:
                yield from (Problem.of(error, id) for id in ids)
            first += size


def _columns(schema: Any, request: Request, path: Path) -> dict[str, str]:
    """For each role, its column or its field in one. Audio has `bytes`, a `path`, or both."""
    check_roles(request.columns)
    names, kinds = list(schema.names), {each.name: str(each.type) for each in schema}
    found = {}
    for role, name in request.columns.items():
        known = {files.loosely(each): each for each in names}
        known = {str(number): each for number, each in enumerate(names, 1)} | known
        if files.loosely(name) not in known:
            raise DataError(
                f"{path} has no column {name!r} for the {role}. Choose from: {', '.join(names)}."
            )
        found[role] = known[files.loosely(name)]

    def with_name(role: str) -> list[str]:
        return [names[at] for at in named(role, names)]

    def choose(role: str, *choices: list[str]) -> None:
        own = next(filter(None, choices), [])
        if role not in found and len(own) != 1:
            fault = f"has several columns that may be the {role}" if own else f"has no {role}"
            raise UtteranceError(
                f"no column of {role}",
                f"{path} {fault}. Its columns are {', '.join(names)[:300]}. If one is the {role}, "
                f"name it with --column {role}=NAME.",
            )
        found.setdefault(role, own[0] if own else "")

    stored = [
        name for name in names if re.search(r"^struct<.*\b(bytes|path):|binary$", kinds[name])
    ]
    paths = [name for name in with_name("audio") if kinds[name].endswith("string")]
    choose("audio", [name for name in stored if name in with_name("audio")], stored, paths)
    usual = [name for each in _USUAL_TEXTS for name in names if files.loosely(name) == each]
    if request.need_text or usual or len(with_name("text")) == 1:
        choose("text", usual[:1], with_name("text"))
    kind = kinds[audio := found.pop("audio")]
    if "array:" in kind or "list<" in kind:
        detail = f"{path} has samples in {audio!r}. Save it with that column cast to Audio."
        raise UtteranceError("no column of audio", detail)
    if kind.startswith("struct"):
        found |= {part: f"{audio}.{part}" for part in ("bytes", "path") if f"{part}:" in kind}
    else:
        found["bytes" if kind.endswith("binary") else "path"] = audio
    # Beside a clip's own bytes, times say where it was cut from.
    times = () if "bytes" in found else ("start", "end", "duration", "channel")
    for role in ("id", "speaker", "translation", *times):
        if own := with_name(role):
            found.setdefault(role, own[0])
    return found


def _of_group(path: Path, group: int, columns: dict[str, str], ids: list[str]) -> Items:
    with parquet_files.opened(path, group) as file:
        read = functools.partial(parquet_files.read_column, file, group)
        values = {role: read(name).to_pylist() for role, name in columns.items() if role != "bytes"}
        is_inside = [False] * len(ids)
        if "bytes" in columns:
            is_whole = _has_no_nulls(file.metadata.row_group(group), columns["bytes"])
            is_inside = (
                [True] * len(ids) if is_whole else read(columns["bytes"]).is_valid().to_pylist()
            )
    locate = functools.partial(files.locate, folders=[path.parent, path.parent.parent, Path()])
    for row, id in enumerate(ids):
        cells = {role: own[row] for role, own in values.items() if own[row] is not None}
        where = f"{path}, row {id.rpartition('-')[2]}"
        if is_inside[row]:
            yield _utterance(id, InParquet(path, columns["bytes"], group, row), cells, where)
        elif name := str(cells.get("path", "")):
            id = default_id(name, None, None) if "start" not in cells else id
            yield _utterance(id, locate(name), cells, where)
        else:
            yield Problem(id, "missing audio", f"{where} has no audio. Add it, or remove the row.")


def _has_no_nulls(group: Any, name: str) -> bool:
    """By the file's statistics, so that listing a corpus need not read its audio."""
    chunks = (group.column(at) for at in range(group.num_columns))
    statistics = next((each.statistics for each in chunks if each.path_in_schema == name), None)
    return bool(statistics and statistics.has_null_count and not statistics.null_count)


def _utterance(id: str, source: Source, cells: dict[str, Any], where: str) -> Utterance | Problem:
    words = {role: str(cells[role]) for role in ("speaker", "translation") if role in cells}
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
        speaker=words.get("speaker") or None,
        translation=words.get("translation"),
    )
