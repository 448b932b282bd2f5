"""The records of a JSON-lines file, or of a file that is one JSON array."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from harken import files
from harken.corpus.readers.rows import is_workbook
from harken.errors import DataError


def is_array(path: Path) -> bool:
    return not is_workbook(path) and bool(re.match(r"\[\s*[{\]]", files.read_start(path)))


def records(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each record's place in the file, for messages, and its JSON text."""
    if not is_array(path):
        for number, line in files.read_lines(path):
            if line.strip():
                yield f"{path}, line {number}", line
        return
    try:
        items = json.loads(files.read_text(path))
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}, column {error.colno}"
        raise DataError(f"{place}: {error.msg}. Correct the JSON.") from None
    except RecursionError:
        raise DataError(f"{path} is nested too deeply. Give a list of objects.") from None
    for number, item in enumerate(items, 1):
        yield f"{path}, item {number}", json.dumps(item, ensure_ascii=False)
