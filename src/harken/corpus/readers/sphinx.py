"""CMU Sphinx: `etc/NAME.fileids` and `etc/NAME.transcription`, with the audio in `wav/`."""

import itertools
import re
from pathlib import Path

from harken import files
from harken.corpus.folders import files_of
from harken.corpus.readers import Items, Request
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError

_LIST, _WORDS = "fileids", "transcription"
_LINE = re.compile(r"(.*?)(?:(?:^|(?<=[\s>]))\(([^()]+)\))?")
_NOT_WORDS = re.compile(r"</?s>|<sil>|\+\+\w+\+\+|(?<=\S)\(\d+\)", re.I)
_ENDINGS = ".wav", ".sph", ".flac", ".raw"


def read(path: Path, request: Request) -> Items | None:
    """Either file of a set, or a folder with all of its sets."""
    if path.is_dir():
        found = [*files_of(path), *files_of(path / "etc")]
    else:
        found = [path.with_name(re.sub(f"{_WORDS}$", _LIST, path.name))]
    sets = [
        (each, words)
        for each in found
        if each.name.endswith(_LIST)
        and each.is_file()
        and (words := each.with_name(each.name.removesuffix(_LIST) + _WORDS)).is_file()
    ]
    return itertools.chain(*(_read(*each) for each in sets)) if sets else None


def _read(names: Path, transcription: Path) -> Items:
    ids = [line.strip().replace("\\", "/") for _, line in files.read_lines(names) if line.strip()]
    lines = (_LINE.fullmatch(line.strip()) for _, line in files.read_lines(transcription))
    said = [(each[2], _NOT_WORDS.sub("", each[1])) for each in lines if each and each[0]]
    named = {name: words for name, words in said if name}
    if not named and len(said) != len(ids):
        raise DataError(
            f"{transcription} has {len(said):,} lines and {names} has {len(ids):,}. End each "
            "transcript with its (id)."
        )
    above, unheard = names.absolute().parent.parent, dict(named)
    folders = [above / "wav", names.parent, names.parent / "wav", above]
    for at, id in enumerate(ids):
        speaker, _, short = id.rpartition("/")
        key = id if id in named else short
        unheard.pop(key, None)
        # Speakers' folders may repeat a name, so the line's place counts first.
        is_in_order = at < len(said) and (not named or said[at][0] == key)
        if (text := said[at][1] if is_in_order else named.get(key)) is None:
            yield Problem(id, "missing transcript", f"{transcription} has no ({short}). Add it.")
        else:
            audio = files.locate(id, folders, _ENDINGS)
            yield Utterance(id=id, text=text, source=audio, speaker=Path(speaker).name or None)
    for id in unheard:
        yield Problem(id, "missing audio", f"{names} does not list it. Add it.")
