"""Telling which column of a table is which."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from harken import files
from harken.corpus.folders import is_audio
from harken.corpus.readers.rows import Row
from harken.errors import ConfigError, DataError
from harken.text.scripts import split_words

_OF_A_PART, _MILLISECONDS = "(segment|seg|utterance|utt|clip)?", "(ms|msecs?|millis|milliseconds)"
_UNIT = f"(time)?(in)?(s|secs?|seconds|{_MILLISECONDS})?"
_NAMES = {
    "audio": r"(audio|wav|file|clip|recording)?(file)?(name|path)|(audio|wav)(file)?|file|clip",
    "text": r"(raw|normalized)?(text|transcript|transcription|sentence)s?|txt|wrd",
    "speaker": r"(speaker|spk|client)(id|name)?",
    "id": r"(utt|utterance|segment)?id|key",
    "start": f"{_OF_A_PART}(start|begin|offset|onset|from){_UNIT}",
    "end": f"{_OF_A_PART}(end|stop|to){_UNIT}",
    "duration": f"{_OF_A_PART}(duration|dur|length){_UNIT}",
    "channel": r"channel",
    "translation": r"translation",
}
_NUMBER = re.compile(r"[-+\d.,:/]*")


class Columns(NamedTuple):
    """What a table's first rows tell.

    Attributes:
        places: of each role that it has.
        header: its cells, or none.
        first: the line after the title and the header.
    """

    places: dict[str, int]
    header: list[str]
    first: int
    width: int

    def is_in_milliseconds(self, role: str) -> bool:
        return bool(
            self.header and re.search(f"{_MILLISECONDS}$", _plain(self.header[self.places[role]]))
        )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", files.loosely(name))


def named(role: str, cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if re.fullmatch(_NAMES[role], _plain(cell[:50]))]


def check_roles(given: Mapping[str, str]) -> None:
    if strangers := given.keys() - _NAMES.keys():
        raise ConfigError(f"No column is the {min(strangers)!r}. Choose from: {', '.join(_NAMES)}.")


def width_of(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def find_columns(
    sample: list[Row],
    exists: Callable[[str], bool],
    given: Mapping[str, str],
    need_text: bool,
    where: str,
) -> Columns:
    """From the table's first rows. `exists` says whether a cell leads to a recording."""
    check_roles(given)
    header, rows = _split_header(sample, exists, given)
    if not rows:
        raise DataError(f"{where} lists no utterances. Add a row for each recording.")
    table = [cells for _, cells in rows]
    width = width_of(header) or _usual_width(table)
    columns = [[cells[at].strip() for cells in table if at < len(cells)] for at in range(width)]
    places = {role: _given(role, name, header, width, where) for role, name in given.items()}

    def choose(role: str, *choices: list[int], is_needed: bool = False) -> None:
        free = ([at for at in each if at not in places.values()] for each in choices)
        found = next(filter(None, free), [])
        if role in places or not (found or is_needed):
            return
        if len(found) != 1:
            shown = [header[at] if header else str(at + 1) for at in found or range(width)]
            raise DataError(
                f"{where}: it is not clear which column is the {role}: {', '.join(shown)[:300]}. "
                f"Head just one `{role}`, or choose it with `--column {role}=NAME`, "
                "by name or number."
            )
        places[role] = found[0]

    def where_most(test: Callable[[str], object]) -> list[int]:
        counts = [sum(bool(test(cell)) for cell in own) for own in columns]
        return [at for at, count in enumerate(counts) if count and 2 * count > max(counts)]

    heard, called = where_most(is_audio) or where_most(exists), named("audio", header)
    best = [at for at in heard if at in called]
    choose(
        "audio",
        best,
        where_most(lambda cell: is_audio(cell) and exists(cell)),
        heard,
        called,
        is_needed=True,
    )
    for role in [*_NAMES][2:]:
        choose(role, named(role, header)[:1])
    # Beside a column of numbers, single words may be labels, and the numbers the text.
    wordy = [at for at, own in enumerate(columns) if not all(map(_NUMBER.fullmatch, own))]
    wordy *= any(len(split_words(cell)) > 1 for at in wordy for cell in columns[at])
    others = [at for at, own in enumerate(columns) if any(own)]
    if need_text or len(named("text", header)) == 1:
        exact = [at for at, cell in enumerate(header) if _plain(cell) == "text"]
        choose("text", exact, named("text", header), wordy, others, is_needed=need_text)
    return Columns(places, header, rows[0][0], width)


def _usual_width(table: list[list[str]]) -> int:
    """Without a header, cells that go on after a comma and a space are not columns."""
    widths = sorted(map(width_of, table))
    usual = widths[len(widths) // 2]
    is_prose = all(cell[:1] == " " for cells in table for cell in cells[2:] if cell)
    is_padded = all(cell[:1] == " " for cells in table for cell in cells[1:2] if cell)
    return 2 if is_prose and not is_padded else usual


def _split_header(
    sample: list[Row], exists: Callable[[str], bool], given: Mapping[str, str]
) -> tuple[list[str], list[Row]]:
    """Above the first recording: the last row with a known name, or else with several cells."""
    found = (
        at
        for at, (_, cells) in enumerate(sample)
        if any(is_audio(cell.strip()) or exists(cell.strip()) for cell in cells)
    )
    above = sample[: (first := next(found, len(sample)))]
    wanted = {_plain(name) for name in given.values() if not name.isdecimal()}
    wide = [at for at, (_, cells) in enumerate(above) if sum(map(bool, cells)) > 1]
    is_narrow = all(width_of(cells) < 2 for _, cells in sample)

    def merit(at: int) -> int:
        names = sum(bool(named(role, above[at][1])) for role in _NAMES)
        return names + len(wanted & {*map(_plain, above[at][1])})

    known, at = max(
        ((merit(at), at) for at in (range(first) if is_narrow else wide)), default=(0, 0)
    )
    if known < 2 and wide and first < len(sample) and _heads(sample[wide[-1]][1], sample[first][1]):
        at = wide[-1]  # a title may have one known word
    elif not known:
        return [], sample[wide[0] if wide else first :]
    return [cell.strip() for cell in sample[at][1]], sample[at + 1 :]


def _heads(cells: list[str], row: list[str]) -> bool:
    """Where files are named without their endings, a missing one looks much like a header."""
    return any(is_audio(cell.strip()) for cell in row) or not re.search(r"\d", "".join(cells))


def _given(role: str, name: str, header: list[str], width: int, where: str) -> int:
    if _plain(name) in (names := [_plain(each) for each in header]):
        return names.index(_plain(name))
    if name.isdecimal() and 1 <= int(name[:9]) <= width:
        return int(name[:9]) - 1
    known = ", ".join(header) or f"1 to {width}"
    raise DataError(f"{where} has no column {name!r} for the {role}. Choose from: {known}.")
