"""LibriSpeech: `19/198/19-198-0001.flac`, with the chapter's words in `19-198.trans.txt`."""

from pathlib import Path

from harken import files
from harken.corpus.folders import is_audio, walk
from harken.corpus.readers import Items, ReadOptions
from harken.corpus.readers.pairing import paired

_ENDING = ".trans.txt"


def read(path: Path, options: ReadOptions) -> Items | None:
    folders = walk(path) if path.is_dir() else ()
    first = next((paths for paths in folders if any(map(is_audio, paths))), [])
    return _read(path, options) if any(each.name.endswith(_ENDING) for each in first) else None


def _read(root: Path, options: ReadOptions) -> Items:
    for paths in walk(root):
        lists = [path for path in paths if path.name.endswith(_ENDING)]
        lines = ((path, *line) for path in lists for line in files.read_keyed_lines(path))
        yield from paired(filter(is_audio, paths), lines, options, _speaker)


def _speaker(recording: Path) -> str:
    return recording.name.partition("-")[0]
