"""LJSpeech: `wavs/`, and a `metadata.csv` of `id|as written|as spoken` lines."""

import itertools
from pathlib import Path

from rapidfuzz import fuzz

from harken.corpus.readers import Items, Request, rows, table


def read(path: Path, request: Request) -> Items | None:
    """Takes the spoken form. Others write `id|text|speaker`, whose last cells are not alike."""
    own = path / "metadata.csv" if path.is_dir() else path
    if not (own.is_file() and (own.parent / "wavs").is_dir()) or rows.is_workbook(own):
        return None
    sample = [cells for _, cells in itertools.islice(rows.text_rows(own, "|", False), 50)]
    alike = sum(len(cells) == 3 and fuzz.ratio(*cells[1:]) > 60 for cells in sample)
    if 2 * alike <= len(sample):
        return None
    columns = {"audio": "1", "text": "3"} | dict(request.columns)
    return table.read(own, request._replace(columns=columns), has_quoting=False)
