"""Hugging Face's audio folders: a `metadata.csv` or `.jsonl` beside the audio of each split."""

import dataclasses
from pathlib import Path

from harken import files
from harken.corpus.readers import Items, ReadOptions, manifest, parquet, table
from harken.corpus.utterance import Utterance

_READERS = {".jsonl": manifest, ".csv": table, ".parquet": parquet}
_METADATA_FILES = [f"metadata{suffix}" for suffix in _READERS]


def read(path: Path, options: ReadOptions) -> Items | None:
    """With several splits, each id starts with its folder."""
    if not path.is_dir():
        return None
    lists = []
    for folder in (path, *sorted(path.glob("[!.]*/")), *sorted(path.glob("data/[!.]*/"))):
        lists += [folder / name for name in _METADATA_FILES if _is_metadata(folder / name)][:1]
    return _read(path, lists, options) if lists else None


def _is_metadata(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".parquet":
        return path.is_file()
    return "file_name" in next(files.read_lines(path), (0, ""))[1]


def _read(root: Path, lists: list[Path], options: ReadOptions) -> Items:
    for path in lists:
        folder = path.parent.relative_to(root)
        for item in _READERS[path.suffix].read(path, options) or ():
            if isinstance(item, Utterance) and folder.parts:
                item = dataclasses.replace(item, id=f"{folder.as_posix()}/{item.id}")
            yield item
