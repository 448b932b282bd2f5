"""Any CSV, TSV or xlsx table with a column of files and one of text."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from harken import files
from harken.corpus.folders import is_audio
from harken.corpus.readers import Items, Request, rows
from harken.corpus.readers.columns import Columns, find_columns, width_of
from harken.corpus.readers.manifest import default_id
from harken.corpus.readers.subtitles import seconds_of
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError

SUFFIXES = ".csv", ".tsv", ".xlsx", ".psv"
_AUDIO_FOLDERS = "clips", "wavs", "wav", "audio"
_ENDINGS = ".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".sph"
_SAMPLE_ROWS, _LONGEST_NAME = 50, 1000
_SECONDS = re.compile(r"\d{1,9}([.,]\d*)?([eE]-\d+)?|[.,]\d+")
_SPOILT = re.compile(r"#(NAME\?|N/A|(VALUE|REF|DIV/0|NUM|NULL|SPILL)!)|\d{4}-\d\d-\d\d 00:00:00")

Rows = Callable[[], Iterator[rows.Row]]


def read(path: Path, request: Request, has_quoting: bool = True) -> Items | None:
    """The separator, or the sheet, is the one with which most cells lead to recordings.

    `csv.Sniffer` would give up on a short table under a title.
    """
    if path.is_dir():
        return None
    folders = [path.parent, *(path.parent / name for name in (path.stem, *_AUDIO_FOLDERS)), Path()]
    folders = [each for each in folders if each.is_dir()]

    @functools.lru_cache(1024)
    def find(name: str) -> Path:
        return files.locate(name, folders, () if is_audio(name) else _ENDINGS)

    def exists(cell: str) -> bool:
        is_name = 0 < len(cell) < _LONGEST_NAME and "\n" not in cell
        return is_name and is_audio(found := find(cell)) and files.is_file(found)

    ways: dict[str, Rows]
    if is_workbook := rows.is_workbook(path):
        ways = {
            name: functools.partial(rows.sheet_rows, path, name) for name in rows.sheet_names(path)
        }
    else:
        ways = {
            each: functools.partial(rows.text_rows, path, each, has_quoting, exists)
            for each in rows.SEPARATORS
        }
    samples = {key: list(itertools.islice(way(), _SAMPLE_ROWS)) for key, way in ways.items()}
    merits = {key: _merit(sample, exists) for key, sample in samples.items()}
    if not is_workbook:  # any title has spaces
        merits |= {key: (*merits[key][:2], 0) for key in rows.AFTER_A_NAME}
    best = max(merits, key=lambda key: merits[key], default="")
    if not best or not (any(merits[best][:2]) or path.suffix.lower() in SUFFIXES):
        return None
    if not is_workbook:
        found = find_columns(samples[best], exists, request.columns, request.need_text, str(path))
        return _read(ways[best], found, find, best, f"{path}, line", request.need_text)
    sheets = []
    for name in [key for key in ways if any(merits[key][:2])] or [best]:
        where = f"{path}, sheet {name!r}"
        found = find_columns(samples[name], exists, request.columns, request.need_text, where)
        sheets.append(_read(ways[name], found, find, None, f"{where}, row", request.need_text))
    return itertools.chain(*sheets)


def _merit(sample: list[rows.Row], exists: Callable[[str], bool]) -> tuple[int, int, int]:
    """The rows with a recording that is there, with one that is named, and with several cells."""
    table = [[cell.strip() for cell in cells] for _, cells in sample]
    return (
        sum(any(map(exists, cells)) for cells in table),
        sum(any(map(is_audio, cells)) and len(cells) > 1 for cells in table),
        sum(len(cells) > 1 for cells in table),
    )


def _read(
    way: Rows,
    columns: Columns,
    find: Callable[[str], Path],
    separator: str | None,
    place: str,
    need_text: bool,
) -> Items:
    places, width = columns.places, columns.width
    for number, cells in way():
        if number < columns.first or (len(cells) == 1 and cells[0].startswith(rows.COMMENTS)):
            continue
        where = f"{place} {number}"
        if separator and need_text and len(cells) > width and width_of(cells) > width:
            # Typed by hand: a comma and a space in the last column are prose.
            if places["text"] != width - 1 or separator not in ",;" or cells[width][:1] != " ":
                detail = f"it has over {width} cells. Put the text in quotation marks."
                yield Problem(where, "malformed line", detail)
                continue
            cells[width - 1 :] = [separator.join(cells[width - 1 : width_of(cells)])]
        values = {role: cells[at].strip() if at < len(cells) else "" for role, at in places.items()}
        if columns.header and all(
            values[role] == columns.header[at] for role, at in places.items()
        ):
            continue  # of tables that were joined
        if not values["audio"]:
            yield Problem(
                values.get("id") or where, "missing audio", f"{where} names no file. Add one."
            )
            continue
        try:
            start, duration = _span(values, columns)
            if not re.fullmatch(r"\d{0,4}", channel := values.get("channel", "")):
                raise DataError(f"its channel is {channel[:40]!r}. Write a number from 0")
            if need_text and _SPOILT.fullmatch(values["text"]):
                raise DataError(f"a spreadsheet made {values['text']} of its text. Type it again")
        except DataError as error:
            yield Problem(values.get("id") or where, "malformed line", f"{where}: {error}.")
            continue
        picked = int(channel) if channel else None
        yield Utterance(
            id=values.get("id") or default_id(values["audio"], start, picked),
            text=values.get("text", ""),
            source=find(values["audio"]),
            speaker=values.get("speaker") or None,
            start=start,
            duration=duration,
            channel=picked,
            translation=values.get("translation"),
            place=where,
        )


def _span(values: dict[str, str], columns: Columns) -> tuple[float | None, float | None]:
    """A duration without a start is ignored: the file says it better."""

    def seconds(role: str) -> float | None:
        if not (cell := values.get(role)):
            return None
        if _SECONDS.fullmatch(cell):
            return float(cell.replace(",", ".")) / (1000 if columns.is_in_milliseconds(role) else 1)
        if (found := seconds_of(cell)) is None:
            raise DataError(f"its {role} is {cell[:40]!r}. Write seconds, or 00:01:02.5")
        return found

    start, end = seconds("start"), seconds("end")
    if start is None and end is None:
        return None, None
    duration = seconds("duration") if end is None else round(end - (start or 0), 6)
    if duration is not None and duration <= 0:
        raise DataError("it does not end after it starts. Correct the times")
    return start or 0, duration
