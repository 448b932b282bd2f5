"""Splitting a CSV, TSV or xlsx file into rows of cells, with `csv` and openpyxl.

`csv` gets one row at a time. Given a whole file, it lets a quotation mark at the start of a
transcript swallow the rows that follow.
"""

import contextlib
import csv
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from more_itertools import consume, peekable

from harken import files
from harken.corpus.folders import AUDIO_SUFFIXES
from harken.errors import DataError

Row = tuple[int, list[str]]  # a line number and the cells
CellTest = Callable[[str], bool]

SEPARATORS = "\t|;,: "
NAME_SEPARATORS = ": "  # these split a line only once, into a file's name and its text
COMMENT_MARKS = "#", ";"
_AUDIO_NAME = re.compile(rf"\w\.({'|'.join(AUDIO_SUFFIXES)})\b", re.I)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_MAX_COLUMNS, _MAX_ROWS = 1000, 2**20
_MAX_WORKBOOK_BYTES = 2**30
csv.field_size_limit(max(csv.field_size_limit(), files.MAX_LINE_CHARACTERS))


def text_rows(
    path: Path, separator: str, has_quoting: bool = True, is_recording: CellTest | None = None
) -> Iterator[Row]:
    """Yield the rows that are not empty. A stray quotation mark is text, and swallows no row.

    `is_recording` tells whether a cell leads to a recording, and so belongs to a row of its own.
    """

    def names_audio(line: str) -> bool:
        cells = (cell.strip(' "') for cell in line.split(separator))
        return bool(_AUDIO_NAME.search(line) or (is_recording and any(map(is_recording, cells))))

    lines = peekable(files.read_lines(path))
    for number, line in lines:
        cells = line.split(separator)
        if separator in NAME_SEPARATORS:
            cells = [line] if line.startswith(COMMENT_MARKS) else line.strip().split(separator, 1)
        elif '"' in line and has_quoting:
            reader = csv.reader(
                _lines_of_row(f"{path}, line {number}", line, lines, names_audio),
                delimiter=separator,
                strict=True,
                skipinitialspace=f'{separator} "' in line,
            )
            with contextlib.suppress(csv.Error):  # the mark is never closed, and so is text
                cells = next(reader)
                consume(lines, reader.line_num - 1)
        elif '""' in line:
            cells = [_unquote(cell) for cell in cells]
        if line.strip(f' "{separator}'):
            yield number, cells


def _unquote(cell: str) -> str:
    """In a file without quoting, only doubled marks inside a cell show that it was quoted."""
    match = _QUOTED.fullmatch(cell) if '""' in cell else None
    return match[1].replace('""', '"') if match else cell


def _lines_of_row(where: str, first: str, later: peekable, names_audio: CellTest) -> Iterator[str]:
    """Yield, without consuming them, the lines that a row may span: up to a second recording."""
    yield f"{first}\n"
    recordings, size = int(names_audio(first)), len(first)
    for ahead in itertools.count():
        try:
            _, line = later[ahead]
        except IndexError:
            return
        recordings += names_audio(line)
        size += len(line) + 1
        if recordings > 1:
            return
        if size > files.MAX_LINE_CHARACTERS:
            raise DataError(
                f"{where}: a quotation mark is still open after {files.MAX_LINE_CHARACTERS:,} "
                "characters. Close it, or shorten the cell."
            )
        yield f"{line}\n"


def mentions_audio(path: Path) -> bool:
    """Whether the file's start names a recording, in any encoding. A workbook is assumed to."""
    with files.open_binary(path) as stream:
        start = stream.read(2**16).replace(b"\0", b"").decode("latin-1")
    return start.startswith("PK") or bool(_AUDIO_NAME.search(start))


def is_workbook(path: Path) -> bool:
    with files.open_binary(path) as stream:
        start = stream.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise DataError(f"{path} is an old or locked workbook. Save it as xlsx or CSV.")
    return start == b"PK\x03\x04"


def visible_sheets(path: Path) -> list[str]:
    with _workbook(path) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def sheet_rows(path: Path, name: str) -> Iterator[Row]:
    with _workbook(path) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # some programs write wrong ones
        for number, values in enumerate(sheet.iter_rows(max_row=_MAX_ROWS, values_only=True), 1):
            if any(cells := [_as_text(each) for each in values[:_MAX_COLUMNS]]):
                yield number, cells


@contextlib.contextmanager
def _workbook(path: Path) -> Iterator:
    import openpyxl  # slow to load

    try:
        with files.open_binary(path) as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and drawings
            size = sum(each.file_size for each in zipfile.ZipFile(stream).infolist())
            files.check_unpacked(path, size, path.stat().st_size, _MAX_WORKBOOK_BYTES)
            yield openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except DataError:
        raise
    except Exception:  # openpyxl's parsers raise many types
        raise DataError(
            f"{path} is damaged or not an xlsx file. Unpack it, or save it as xlsx or CSV."
        ) from None


def _as_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    # _x000D_ is Excel's escape for a carriage return.
    return "" if value is None else str(value).replace("_x000D_", "")
