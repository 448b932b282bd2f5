"""Any CSV, TSV or xlsx table with a column of files and one of text."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from more_itertools import take

from harken import files
from harken.corpus.folders import is_audio
from harken.corpus.readers import Items, ReadOptions, rows
from harken.corpus.readers.columns import Columns, find_columns, width_of
from harken.corpus.readers.manifest import default_id
from harken.corpus.readers.subtitles import parse_time
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError

SUFFIXES = ".csv", ".tsv", ".xlsx", ".psv"
_AUDIO_FOLDERS = "clips", "wavs", "wav", "audio"
_AUDIO_ENDINGS = ".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".sph"
_SAMPLE_ROWS, _MAX_NAME_LENGTH = 50, 1000
_SECONDS = re.compile(r"\d{1,9}([.,]\d*)?([eE]-\d+)?|[.,]\d+")
# What a spreadsheet makes of text that it takes for a formula or a date.
_MANGLED = re.compile(r"#(NAME\?|N/A|(VALUE|REF|DIV/0|NUM|NULL|SPILL)!)|\d{4}-\d\d-\d\d 00:00:00")


class _Score(NamedTuple):
    """How well a separator or a sheet fits, as counts of rows. The first field counts most."""

    on_disk: int  # rows with a recording that exists
    named: int  # rows of several cells, of which one looks like a recording's name
    split: int  # rows of several cells


def read(path: Path, options: ReadOptions, has_quoting: bool = True) -> Items | None:
    if path.is_dir():
        return None
    table = _Table(path, options)
    return table.read_workbook() if rows.is_workbook(path) else table.read_text(has_quoting)


class _Table:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._options = path, options
        beside = [path.parent / name for name in ("", path.stem, *_AUDIO_FOLDERS)]
        folders = [folder for folder in (*beside, Path()) if folder.is_dir()]
        # A cell that is no file's name takes many look-ups, and the first rows are read twice.
        self._locate = functools.lru_cache(2**14)(
            lambda name: files.locate(name, folders, () if is_audio(name) else _AUDIO_ENDINGS)
        )

    def read_text(self, has_quoting: bool) -> Items | None:
        """The separator is the one with which most rows lead to recordings.

        `csv.Sniffer` would give up on a short table under a title.
        """

        def split_at(separator: str) -> Iterator[rows.Row]:
            return rows.text_rows(self._path, separator, has_quoting, self._is_recording)

        samples = {each: take(_SAMPLE_ROWS, split_at(each)) for each in rows.SEPARATORS}
        scores = {each: self._score(sample) for each, sample in samples.items()}
        for separator in rows.NAME_SEPARATORS:  # any title would split at these
            scores[separator] = scores[separator]._replace(split=0)
        best = max(scores, key=scores.__getitem__)
        if not (scores[best].on_disk or scores[best].named or self._has_table_suffix()):
            return None
        columns = find_columns(samples[best], self._is_recording, self._options, str(self._path))
        return self._items(split_at(best), columns, f"{self._path}, line", best)

    def read_workbook(self) -> Items | None:
        """Every sheet that names recordings is read, or else the one most like a table."""
        path, names = self._path, rows.visible_sheets(self._path)
        samples = {name: take(_SAMPLE_ROWS, rows.sheet_rows(path, name)) for name in names}
        scores = {name: self._score(sample) for name, sample in samples.items()}
        with_audio = [name for name, score in scores.items() if score.on_disk or score.named]
        if not names or not (with_audio or self._has_table_suffix()):
            return None
        sheets = []
        for name in with_audio or [max(scores, key=scores.__getitem__)]:
            where = f"{path}, sheet {name!r}"
            columns = find_columns(samples[name], self._is_recording, self._options, where)
            sheets.append(self._items(rows.sheet_rows(path, name), columns, f"{where}, row"))
        return itertools.chain(*sheets)

    def _has_table_suffix(self) -> bool:
        return self._path.suffix.lower() in SUFFIXES

    def _is_recording(self, cell: str) -> bool:
        is_name = 0 < len(cell) < _MAX_NAME_LENGTH and "\n" not in cell
        return is_name and is_audio(path := self._locate(cell)) and files.is_file(path)

    def _score(self, sample: list[rows.Row]) -> _Score:
        table = [[cell.strip() for cell in cells] for _, cells in sample]
        return _Score(
            on_disk=sum(any(map(self._is_recording, cells)) for cells in table),
            named=sum(any(map(is_audio, cells)) and len(cells) > 1 for cells in table),
            split=sum(len(cells) > 1 for cells in table),
        )

    def _items(
        self, table: Iterable[rows.Row], columns: Columns, place: str, separator: str = ""
    ) -> Items:
        indices, header, first_line, width = columns
        for number, cells in table:
            if number < first_line or (len(cells) == 1 and cells[0].startswith(rows.COMMENT_MARKS)):
                continue
            where = f"{place} {number}"
            if separator and self._options.need_text and any(map(str.strip, cells[width:])):
                # In a table typed by hand, a comma and a space in the last column are prose.
                if indices["text"] != width - 1 or separator not in ",;" or cells[width][:1] != " ":
                    detail = f"it has over {width} cells. Put the text in quotation marks."
                    yield Problem(where, "malformed line", detail)
                    continue
                cells[width - 1 :] = [separator.join(cells[width - 1 : width_of(cells)])]
            values = {key: cells[i].strip() if i < len(cells) else "" for key, i in indices.items()}
            # Tables that were concatenated repeat their header.
            if not (header and all(values[role] == header[i] for role, i in indices.items())):
                yield self._item(values, columns, where)

    def _item(self, values: dict[str, str], columns: Columns, where: str) -> Utterance | Problem:
        id, audio, text = values.get("id"), values["audio"], values.get("text", "")
        if not audio:
            return Problem(id or where, "missing audio", f"{where} names no file. Add one.")
        try:
            start, duration = _start_and_duration(values, columns)
            if not re.fullmatch(r"\d{0,4}", digits := values.get("channel", "")):
                raise DataError(f"its channel is {digits[:40]!r}. Write a number from 0")
            if self._options.need_text and _MANGLED.fullmatch(text):
                raise DataError(f"a spreadsheet made {text} of its text. Type it again")
        except DataError as error:
            return Problem(id or where, "malformed line", f"{where}: {error}.")
        channel = int(digits) if digits else None
        return Utterance(
            id=id or default_id(audio, start, channel),
            text=text,
            source=self._locate(audio),
            speaker=values.get("speaker") or None,
            start=start,
            duration=duration,
            channel=channel,
            translation=values.get("translation"),
            place=where,
        )


def _start_and_duration(
    values: dict[str, str], columns: Columns
) -> tuple[float | None, float | None]:
    """A duration without a start is ignored, since the recording's own is more exact."""

    def seconds(role: str) -> float | None:
        if not (cell := values.get(role)):
            return None
        if _SECONDS.fullmatch(cell):
            return float(cell.replace(",", ".")) / (1000 if columns.is_in_milliseconds(role) else 1)
        if (time := parse_time(cell)) is None:
            raise DataError(f"its {role} is {cell[:40]!r}. Write seconds, or 00:01:02.5")
        return time

    start, end = seconds("start"), seconds("end")
    if start is None and end is None:
        return None, None
    duration = seconds("duration") if end is None else round(end - (start or 0), 6)
    if duration is not None and duration <= 0:
        raise DataError("it does not end after it starts. Correct the times")
    return start or 0, duration
