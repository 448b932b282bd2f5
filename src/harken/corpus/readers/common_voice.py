"""Common Voice: `clips/`, and a TSV file for each split with `client_id`, `path` and `sentence`."""

from pathlib import Path

from harken import files
from harken.corpus.readers import Items, ReadOptions, rows, table
from harken.errors import warn_once

_TRAIN, _ALL_SPLITS, _HELD_OUT = "train.tsv", "validated.tsv", ("dev.tsv", "test.tsv")


def read(path: Path, options: ReadOptions) -> Items | None:
    """Read one TSV file. The whole folder stands for the clips that may be trained on."""
    if not path.is_dir():
        return _read_table(path, options)
    if items := _read_table(path / _TRAIN, options):
        warn_once(f"{path} is read by its {_TRAIN}. For another set, give that file.")
        return items
    if not (items := _read_table(path / _ALL_SPLITS, options)):
        return None
    held_out = {row.id for name in _HELD_OUT for row in _read_table(path / name, options) or ()}
    warn_once(f"{path} is read by its {_ALL_SPLITS}, without the clips of its dev and test sets.")
    return (each for each in items if each.id not in held_out)


def _read_table(path: Path, options: ReadOptions) -> Items | None:
    """Common Voice does not quote its cells: quotation marks belong to the sentences."""
    if not path.is_file() or rows.is_workbook(path):
        return None
    if not files.read_start(path).startswith("client_id\tpath\t"):
        return None
    columns = {"text": "sentence"} | dict(options.columns)
    return table.read(path, options._replace(columns=columns), has_quoting=False)
