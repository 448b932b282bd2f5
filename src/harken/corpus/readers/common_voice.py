"""Common Voice: `clips/`, and a TSV file for each split with `client_id`, `path` and `sentence`."""

from pathlib import Path

from harken import files
from harken.corpus.readers import Items, Request, rows, table
from harken.errors import warn_once

_TRAIN, _ALL_SPLITS, _HELD_OUT = "train.tsv", "validated.tsv", ("dev.tsv", "test.tsv")


def read(path: Path, request: Request) -> Items | None:
    """Its folder stands for what may be trained on."""
    if not path.is_dir():
        return _read_table(path, request)
    if items := _read_table(path / _TRAIN, request):
        warn_once(f"{path} is read by its {_TRAIN}. For another set, give that file.")
        return items
    if not (items := _read_table(path / _ALL_SPLITS, request)):
        return None
    held = {each.id for name in _HELD_OUT for each in _read_table(path / name, request) or ()}
    warn_once(f"{path} is read by its {_ALL_SPLITS}, without the clips of its dev and test sets.")
    return (each for each in items if each.id not in held)


def _read_table(path: Path, request: Request) -> Items | None:
    """Quotation marks in it are part of the sentences."""
    if not path.is_file() or rows.is_workbook(path):
        return None
    if not files.read_start(path).startswith("client_id\tpath\t"):
        return None
    columns = {"text": "sentence"} | dict(request.columns)
    return table.read(path, request._replace(columns=columns), has_quoting=False)
