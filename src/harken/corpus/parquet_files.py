"""Opening Parquet files, and fetching a recording from one."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harken.corpus.utterance import InParquet
from harken.errors import UtteranceError, import_extra


@contextlib.contextmanager
def opened(path: Path, group: int | None = None) -> Iterator[Any]:
    """Open a `ParquetFile`. Damage found inside the block is reported against row `group`."""
    pyarrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    try:
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        where = path if group is None else f"{path}, row group {group + 1}"
        cause = " ".join(ascii(str(error))[1:-1].replace("\\n", " ").split())[:120]
        reason = "damaged Parquet file" if group is None else "damaged row group"
        raise UtteranceError(reason, f"{where}: {cause} Download it again.") from None


def read_column(file: Any, group: int, column: str) -> Any:
    return file.read_row_group(group, [column], use_threads=False).flatten().column(0)


def fetch(source: InParquet) -> bytes:
    status = source.path.stat()
    return bytes(_recordings(*source[:3], status.st_mtime_ns)[source.row].as_py())


@functools.lru_cache(1)
def _recordings(path: Path, column: str, group: int, _modified_at: int) -> Any:
    with opened(path, group) as file:
        return read_column(file, group, column)
