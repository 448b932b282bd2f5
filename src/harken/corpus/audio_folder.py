"""A folder of recordings, each beside a `.txt` file of the same name."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from harken import files
from harken.audio import containers
from harken.audio.decoding import SUFFIXES
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError

# Recordings that cannot be decoded must be reported, not overlooked.
_UNSUPPORTED = {"gsm", "pcm"}
_NOT_TRANSCRIPTS = {"readme", "license", "licence", "notes", "copying"}


def is_audio(path: Path) -> bool:
    return path.suffix[1:].lower() in SUFFIXES | containers.SUFFIXES | _UNSUPPORTED


def walk(root: Path) -> Iterator[list[Path]]:
    """The visible files of each folder below `root`, in order of name."""

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if Path(folder).resolve() in visited:
            subfolders.clear()
            continue
        visited.add(Path(folder).resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield [Path(folder, name) for name in sorted(names) if not name.startswith(".")]


def has_transcribed_audio(root: Path) -> bool:
    paths = (path for paths in walk(root) for path in paths)
    return any(is_audio(path) and path.with_suffix(".txt").exists() for path in paths)


def read_audio_folder(root: Path, need_text: bool = True) -> Iterator[Utterance | Problem]:
    """An id is the path below `root` without its ending; the speaker is its first folder."""

    def id_of(path: Path) -> str:
        name = os.fsencode(path.relative_to(root).with_suffix("").as_posix())
        return unicodedata.normalize("NFC", name.decode(errors="backslashreplace"))

    for paths in walk(root):
        transcripts = {id_of(path): path for path in paths if path.suffix.lower() == ".txt"}
        unpaired = dict(transcripts)
        for path in filter(is_audio, paths):
            id = id_of(path)
            unpaired.pop(id, None)
            if need_text and id not in transcripts:
                detail = f"{path.with_suffix('.txt')} does not exist. Write the words in it."
                yield Problem(id, "missing transcript", detail)
                continue
            try:
                text = files.read_text(transcripts[id]) if id in transcripts else ""
            except DataError as error:
                yield Problem(id, "unreadable transcript", str(error))
                continue
            speaker = id.partition("/")[0] if "/" in id else None
            yield Utterance(id=id, text=text, source=path, speaker=speaker)
        for id, path in unpaired.items():
            if path.stem.lower() not in _NOT_TRANSCRIPTS:
                detail = f"{path} has no WAV, FLAC, Ogg, Opus, MP3 or SPHERE file of its name."
                yield Problem(id, "missing audio", f"{detail} Add one.")
