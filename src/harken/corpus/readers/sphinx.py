"""CMU Sphinx: `etc/NAME.fileids` and `etc/NAME.transcription`, with the audio in `wav/`."""

import itertools
import re
from pathlib import Path

from harken import files
from harken.corpus.folders import visible_files
from harken.corpus.readers import Items, ReadOptions
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError

_IDS_ENDING, _TEXT_ENDING = "fileids", "transcription"
_LINE = re.compile(r"(.*?)(?:(?:^|(?<=[\s>]))\(([^()]+)\))?")
_NOT_WORDS = re.compile(r"</?s>|<sil>|\+\+\w+\+\+|(?<=\S)\(\d+\)", re.I)
_AUDIO_ENDINGS = ".wav", ".sph", ".flac", ".raw"


def read(path: Path, options: ReadOptions) -> Items | None:
    """Read the set that either of its two files names, or all the sets in a folder."""
    if path.is_dir():
        paths = [*visible_files(path), *visible_files(path / "etc")]
    else:
        paths = [path.with_name(re.sub(f"{_TEXT_ENDING}$", _IDS_ENDING, path.name))]
    sets = []
    for fileids in paths:
        if fileids.name.endswith(_IDS_ENDING) and fileids.is_file():
            transcription = fileids.with_name(fileids.name.removesuffix(_IDS_ENDING) + _TEXT_ENDING)
            if transcription.is_file():
                sets.append(_read(fileids, transcription))
    return itertools.chain(*sets) if sets else None


def _read(fileids: Path, transcription: Path) -> Items:
    ids = [id.replace("\\", "/") for _, line in files.read_lines(fileids) if (id := line.strip())]
    lines = (_LINE.fullmatch(line.strip()) for _, line in files.read_lines(transcription))
    texts = [(each[2], _NOT_WORDS.sub("", each[1])) for each in lines if each and each[0]]
    by_id = {name: words for name, words in texts if name}
    if not by_id and len(texts) != len(ids):
        raise DataError(
            f"{transcription} has {len(texts):,} lines and {fileids} has {len(ids):,}. End each "
            "transcript with its (id)."
        )
    root = fileids.absolute().parent.parent
    folders = [root / "wav", fileids.parent, fileids.parent / "wav", root]
    unlisted = dict(by_id)
    for index, id in enumerate(ids):
        speaker, _, name = id.rpartition("/")
        key = id if id in by_id else name
        unlisted.pop(key, None)
        # Two speakers' folders may repeat a name, so the line at the same position is preferred.
        is_in_order = index < len(texts) and (not by_id or texts[index][0] == key)
        if (text := texts[index][1] if is_in_order else by_id.get(key)) is None:
            yield Problem(id, "missing transcript", f"{transcription} has no ({name}). Add it.")
        else:
            audio = files.locate(id, folders, _AUDIO_ENDINGS)
            yield Utterance(id=id, text=text, source=audio, speaker=Path(speaker).name or None)
    for id in unlisted:
        yield Problem(id, "missing audio", f"{fileids} does not list it. Add it.")
