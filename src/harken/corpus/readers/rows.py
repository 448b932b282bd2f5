"""The cells of a CSV, TSV or xlsx file."""

import contextlib
import csv
import datetime
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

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

    lines, held = files.read_lines(path), deque[tuple[int, str]]()
    while first := held.popleft() if held else next(lines, None):
        number, line = first
        cells = line.split(separator)
        if separator in AFTER_A_NAME:
            cells = [line] if line.startswith(COMMENTS) else line.strip().split(separator, 1)
        elif '"' in line and has_quoting:
            cells = _quoted_row(path, first, separator, held, lines, names_audio) or cells
        elif '""' in line:
            found = ((cell, '""' in cell and _QUOTED.fullmatch(cell)) for cell in cells)
            cells = [own[1].replace('""', '"') if own else cell for cell, own in found]
        if line.strip(f' "{separator}'):
            yield number, cells


def _quoted_row(
    path: Path,
    first: tuple[int, str],
    separator: str,
    held: deque[tuple[int, str]],
    lines: Iterator[tuple[int, str]],
    names_audio: Callable[[str], bool],
) -> list[str] | None:
    """It takes further lines out of `held` only if they complete it."""
    (number, line), used = first, 0

    def own_lines() -> Iterator[str]:
        nonlocal used
        yield f"{line}\n"
        has_audio, size = names_audio(line), len(line)
        while True:
            if used == len(held):
                if not (following := next(lines, None)):
                    return
                held.append(following)
            if names_audio(text := held[used][1]):
                if has_audio:
                    return
                has_audio = True
            if (size := size + len(text) + 1) > files.MAX_LINE_CHARACTERS:
                raise DataError(
                    f"{path}, line {number}: a quotation mark is still open after "
                    f"{files.MAX_LINE_CHARACTERS:,} characters. Close it, or shorten the cell."
                )
            used += 1
            yield f"{text}\n"

    try:
        cells = next(
            csv.reader(
                own_lines(),
                delimiter=separator,
                strict=True,
                skipinitialspace=f'{separator} "' in line,
            )
        )
    except csv.Error:
        return None
    for _ in range(used):
        held.popleft()
    return cells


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
