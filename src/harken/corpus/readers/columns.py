"""Finding a table's header, and which of its columns has which role."""

import re
from collections.abc import Mapping
from statistics import median_high
from typing import NamedTuple

from more_itertools import locate

from harken import files
from harken.corpus.folders import is_audio
from harken.corpus.readers import ReadOptions
from harken.corpus.readers.rows import CellTest, Row
from harken.errors import ConfigError, DataError
from harken.text.scripts import split_words

_PREFIX = "(segment|seg|utterance|utt|clip)?"
_MILLISECONDS = "(ms|msecs?|millis|milliseconds)"
_UNIT = f"(time)?(in)?(s|secs?|seconds|{_MILLISECONDS})?"
# For each role, the names that its column may have, after `_normalise`.
_ROLE_NAMES = {
    "audio": r"(audio|wav|file|clip|recording)?(file)?(name|path)|(audio|wav)(file)?|file|clip",
    "text": r"(raw|normalized)?(text|transcript|transcription|sentence)s?|txt|wrd",
    "speaker": r"(speaker|spk|client)(id|name)?",
    "id": r"(utt|utterance|segment)?id|key",
    "start": f"{_PREFIX}(start|begin|offset|onset|from){_UNIT}",
    "end": f"{_PREFIX}(end|stop|to){_UNIT}",
    "duration": f"{_PREFIX}(duration|dur|length){_UNIT}",
    "channel": r"channel",
    "translation": r"translation",
}
_OPTIONAL_ROLES = [role for role in _ROLE_NAMES if role not in ("audio", "text")]
_NUMBER = re.compile(r"[-+\d.,:/]*")


class Columns(NamedTuple):
    """The layout of a table, as its first rows show it."""

    indices: dict[str, int]  # the column of each role that the table has
    header: list[str]  # empty if there is none
    first_line: int  # of the data, below any title and header
    width: int

    def is_in_milliseconds(self, role: str) -> bool:
        name = self.header[self.indices[role]] if self.header else ""
        return bool(re.search(f"{_MILLISECONDS}$", _normalise(name)))


def _normalise(name: str) -> str:
    return re.sub(r"[\W_]", "", files.fold_name(name))


def named_for(role: str, header: list[str]) -> list[int]:
    """The indices of the columns whose names suit the role."""
    names = (_normalise(cell[:50]) for cell in header)
    return [index for index, name in enumerate(names) if re.fullmatch(_ROLE_NAMES[role], name)]


def check_roles(chosen: Mapping[str, str]) -> None:
    if unknown := chosen.keys() - _ROLE_NAMES.keys():
        roles = ", ".join(_ROLE_NAMES)
        raise ConfigError(f"No column is the {min(unknown)!r}. Choose from: {roles}.")


def width_of(cells: list[str]) -> int:
    """The number of cells, without the blank ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def find_columns(
    sample: list[Row], is_recording: CellTest, options: ReadOptions, where: str
) -> Columns:
    """Assign the roles from the first rows. `is_recording` tells if a cell's file exists."""
    check_roles(options.columns)
    header, rows = _split_header(sample, is_recording, options.columns)
    if not rows:
        raise DataError(f"{where} lists no utterances. Add a row for each recording.")
    table = [cells for _, cells in rows]
    width = width_of(header) or _usual_width(table)
    columns = [[cells[i].strip() for cells in table if i < len(cells)] for i in range(width)]
    indices = {
        role: _index_of(role, name, header, width, where) for role, name in options.columns.items()
    }

    def assign(role: str, *candidates: list[int], is_required: bool = False) -> None:
        """Use the first list of candidates that has a free column. It must have only one."""
        free = ([i for i in group if i not in indices.values()] for group in candidates)
        matches = next(filter(None, free), [])
        if role in indices or not (matches or is_required):
            return
        if len(matches) != 1:
            shown = [header[i] if header else str(i + 1) for i in matches or range(width)]
            raise DataError(
                f"{where}: it is not clear which column is the {role}: {', '.join(shown)[:300]}. "
                f"Head just one `{role}`, or choose it with `--column {role}=NAME`, "
                "by name or number."
            )
        indices[role] = matches[0]

    by_name = named_for("audio", header)
    by_content = _passing_most(columns, is_audio) or _passing_most(columns, is_recording)
    by_both = [index for index in by_content if index in by_name]
    on_disk = _passing_most(columns, lambda cell: is_audio(cell) and is_recording(cell))
    assign("audio", by_both, on_disk, by_content, by_name, is_required=True)
    for role in _OPTIONAL_ROLES:
        assign(role, named_for(role, header)[:1])
    by_name = named_for("text", header)
    if options.need_text or len(by_name) == 1:
        exact = [index for index, name in enumerate(header) if _normalise(name) == "text"]
        filled = [index for index, column in enumerate(columns) if any(column)]
        assign("text", exact, by_name, _prose(columns), filled, is_required=options.need_text)
    return Columns(indices, header, rows[0][0], width)


def _passing_most(columns: list[list[str]], test: CellTest) -> list[int]:
    """The columns in which over half as many cells pass the test as in the best column."""
    counts = [sum(map(test, column)) for column in columns]
    return [index for index, count in enumerate(counts) if 2 * count > max(counts)]


def _prose(columns: list[list[str]]) -> list[int]:
    """The columns that are not all numbers, if any of their cells has several words."""
    indices = [i for i, column in enumerate(columns) if not all(map(_NUMBER.fullmatch, column))]
    # Otherwise the single words may be labels, and a column of numbers the text.
    has_phrases = any(len(split_words(cell)) > 1 for i in indices for cell in columns[i])
    return indices if has_phrases else []


def _usual_width(table: list[list[str]]) -> int:
    """The width of a table without a header. A comma and a space in its text start no column."""
    is_prose = all(cell[:1] == " " for cells in table for cell in cells[2:] if cell)
    is_padded = all(cell[:1] == " " for cells in table for cell in cells[1:2] if cell)
    return 2 if is_prose and not is_padded else median_high(map(width_of, table))


def _split_header(
    sample: list[Row], is_recording: CellTest, chosen: Mapping[str, str]
) -> tuple[list[str], list[Row]]:
    """The header's cells, if there is one, and the rows of data.

    Of the rows above the first recording, the header is the one with most known names, or else
    the last with several cells.
    """
    table = [cells for _, cells in sample]
    chosen_names = {_normalise(name) for name in chosen.values() if not name.isdecimal()}

    def names_audio(cells: list[str]) -> bool:
        return any(is_audio(cell) or is_recording(cell) for cell in map(str.strip, cells))

    def count_known_names(cells: list[str]) -> int:
        roles = [role for role in _ROLE_NAMES if named_for(role, cells)]
        return len(roles) + len(chosen_names.intersection(map(_normalise, cells)))

    first = next(locate(table, names_audio), len(table))
    wide = [index for index in range(first) if sum(map(bool, table[index])) > 1]
    candidates = range(first) if all(width_of(cells) < 2 for cells in table) else wide
    known, index = max(((count_known_names(table[i]), i) for i in candidates), default=(0, 0))
    if known < 2 and wide and first < len(table) and _may_be_header(table[wide[-1]], table[first]):
        index = wide[-1]  # one known word proves nothing, since a title may have one
    elif not known:
        return [], sample[wide[0] if wide else first :]
    return [cell.strip() for cell in table[index]], sample[index + 1 :]


def _may_be_header(cells: list[str], data: list[str]) -> bool:
    """If files are listed without suffixes, a row with a digit is taken for a missing file's."""
    return any(is_audio(cell.strip()) for cell in data) or not re.search(r"\d", "".join(cells))


def _index_of(role: str, name: str, header: list[str], width: int, where: str) -> int:
    """The index of the column that the user chose, by its name or by its number from 1."""
    names = [_normalise(cell) for cell in header]
    if _normalise(name) in names:
        return names.index(_normalise(name))
    if name.isdecimal() and 1 <= int(name[:9]) <= width:
        return int(name[:9]) - 1
    known = ", ".join(header) or f"1 to {width}"
    raise DataError(f"{where} has no column {name!r} for the {role}. Choose from: {known}.")
