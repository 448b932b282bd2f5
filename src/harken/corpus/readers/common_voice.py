"""Common Voice: `clips/`, and a TSV file for each split with `client_id`, `path` and `sentence`."""

from pathlib import Path

from harken import files
from harken.corpus.readers import Items, Request, rows, table
from harken.errors import warn_once

_ALL_SPLITS = "validated.tsv"


def read(path: Path, request: Request) -> Items | None:
    """Quotation marks in its tables are part of the sentences."""
    own = path / _ALL_SPLITS if path.is_dir() else path
    if not own.is_file() or rows.is_workbook(own):
        return None
    if not next(files.read_lines(own), (0, ""))[1].startswith("client_id\tpath\t"):
        return None
    if path.is_dir():
        warn_once(f"{path} is read by its {_ALL_SPLITS}, which includes the dev and test sets")
    columns = {"text": "sentence"} | dict(request.columns)
    return table.read(own, request._replace(columns=columns), has_quoting=False)
