"""Hugging Face's audio folders: a `metadata.csv` or `.jsonl` beside the audio of each split."""

import dataclasses
from pathlib import Path

from harken import files
from harken.corpus.readers import Items, Request, manifest, parquet, table
from harken.corpus.utterance import Utterance

_READERS = {".jsonl": manifest, ".csv": table, ".parquet": parquet}
_LISTS = [f"metadata{suffix}" for suffix in _READERS]


def read(path: Path, request: Request) -> Items | None:
    """With several splits, each id starts with its folder."""
    folders = [path, *sorted(path.glob("[!.]*/")), *sorted(path.glob("data/[!.]*/"))]
    lists = [
        found[0]
        for folder in (folders if path.is_dir() else ())
        if (found := [folder / name for name in _LISTS if _is_list(folder / name)])
    ]
    return _read(path, lists, request) if lists else None


def _is_list(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".parquet":
        return path.is_file()
    return "file_name" in next(files.read_lines(path), (0, ""))[1]


def _read(root: Path, lists: list[Path], request: Request) -> Items:
    for path in lists:
        folder = path.parent.relative_to(root)
        for item in _READERS[path.suffix].read(path, request) or ():
            if isinstance(item, Utterance) and folder.parts:
                item = dataclasses.replace(item, id=f"{folder.as_posix()}/{item.id}")
            yield item
