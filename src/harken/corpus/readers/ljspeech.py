"""LJSpeech: `wavs/`, and a `metadata.csv` of `id|as written|as spoken` lines."""

from pathlib import Path

from more_itertools import take
from rapidfuzz import fuzz

from harken.corpus.readers import Items, ReadOptions, rows, table


def read(path: Path, options: ReadOptions) -> Items | None:
    """Take the spoken form. Unlike in `id|text|speaker` files, the last two cells are alike."""
    file = path / "metadata.csv" if path.is_dir() else path
    if not (file.is_file() and (file.parent / "wavs").is_dir()) or rows.is_workbook(file):
        return None
    sample = [cells for _, cells in take(50, rows.text_rows(file, "|", has_quoting=False))]
    alike = sum(len(cells) == 3 and fuzz.ratio(*cells[1:]) > 60 for cells in sample)
    if 2 * alike <= len(sample):
        return None
    columns = {"audio": "1", "text": "3"} | dict(options.columns)
    return table.read(file, options._replace(columns=columns), has_quoting=False)
