"""The cells of a CSV, TSV or xlsx file, as `csv` and openpyxl parse them.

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

Row = tuple[int, list[str]]  # its line, and its cells

SEPARATORS = "\t|;,: "
AFTER_A_NAME = ": "  # these part only a line's first cell from the rest
COMMENTS = "#", ";"
_NAMES_AUDIO = re.compile(rf"\w\.({'|'.join(AUDIO_SUFFIXES)})\b", re.I)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_MOST_COLUMNS, _MOST_ROWS = 1000, 2**20
_MOST_WORKBOOK_BYTES = 2**30
csv.field_size_limit(max(csv.field_size_limit(), files.MAX_LINE_CHARACTERS))


def text_rows(
    path: Path,
    separator: str,
    has_quoting: bool = True,
    exists: Callable[[str], bool] | None = None,
) -> Iterator[Row]:
    """Those that are not empty. A stray quotation mark is text, and swallows no later row.

    Without `has_quoting`, a cell loses its marks only if it doubles those inside it.
    `exists` tells the cells that lead to a recording, of which a row has its own.
    """

    def names_audio(line: str) -> bool:
        cells = (cell.strip(' "') for cell in line.split(separator))
        return bool(_NAMES_AUDIO.search(line) or (exists and any(map(exists, cells))))

    lines = peekable(files.read_lines(path))
    for number, line in lines:
        cells = line.split(separator)
        if separator in AFTER_A_NAME:
            cells = [line] if line.startswith(COMMENTS) else line.strip().split(separator, 1)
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
            found = ((cell, '""' in cell and _QUOTED.fullmatch(cell)) for cell in cells)
            cells = [own[1].replace('""', '"') if own else cell for cell, own in found]
        if line.strip(f' "{separator}'):
            yield number, cells


def _lines_of_row(
    where: str, first: str, later: peekable, names_audio: Callable[[str], bool]
) -> Iterator[str]:
    """The lines that a quoted cell may run over: those before a second recording is named."""
    yield f"{first}\n"
    recordings, size = int(names_audio(first)), len(first)
    for ahead in itertools.count():
        try:
            _, line = later[ahead]
        except IndexError:
            return
        if (recordings := recordings + names_audio(line)) > 1:
            return
        if (size := size + len(line) + 1) > files.MAX_LINE_CHARACTERS:
            raise DataError(
                f"{where}: a quotation mark is still open after {files.MAX_LINE_CHARACTERS:,} "
                "characters. Close it, or shorten the cell."
            )
        yield f"{line}\n"


def mentions_audio(path: Path) -> bool:
    """In its first bytes, in whatever encoding. Of a workbook that cannot be told."""
    with files.open_binary(path) as stream:
        start = stream.read(2**16).replace(b"\0", b"").decode("latin-1")
    return start.startswith("PK") or bool(_NAMES_AUDIO.search(start))


def is_workbook(path: Path) -> bool:
    with files.open_binary(path) as stream:
        start = stream.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise DataError(f"{path} is an old or locked workbook. Save it as xlsx or CSV.")
    return start == b"PK\x03\x04"


def sheet_names(path: Path) -> list[str]:
    """Those that are not hidden."""
    with _workbook(path) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def sheet_rows(path: Path, name: str) -> Iterator[Row]:
    with _workbook(path) as book:
        (sheet := book[name]).reset_dimensions()  # which some writers get wrong
        for number, values in enumerate(sheet.iter_rows(max_row=_MOST_ROWS, values_only=True), 1):
            if any(cells := [_as_text(each) for each in values[:_MOST_COLUMNS]]):
                yield number, cells


@contextlib.contextmanager
def _workbook(path: Path) -> Iterator:
    import openpyxl  # slow to load

    try:
        with files.open_binary(path) as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and drawings
            size = sum(each.file_size for each in zipfile.ZipFile(stream).infolist())
            files.check_unpacked(path, size, path.stat().st_size, _MOST_WORKBOOK_BYTES)
            yield openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except DataError:
        raise
    except Exception:  # its parsers raise every kind
        raise DataError(
            f"{path} is damaged or not an xlsx file. Unpack it, or save it as xlsx or CSV."
        ) from None


def _as_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    # Excel writes a carriage return so.
    return "" if value is None else str(value).replace("_x000D_", "")
