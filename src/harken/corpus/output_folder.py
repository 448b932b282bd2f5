"""The folder that `prepare` writes to. Nothing in it is replaced but our own failed try."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from harken import files
from harken.corpus.tally import SKIPPED_FILE
from harken.errors import DataError, ShardError
from harken.shards import index, storage, urls
from harken.shards.grouping import is_packed_by_us


class OutputFolder:
    """A path or a URL.

    Args:
        inputs: the shards that are being read.
        packing: shards will be written, and not only an index. A local folder must then be empty.
    """

    def __init__(self, location: str, inputs: Sequence[str], packing: bool) -> None:
        self._location, self._packing = location, packing
        self._inputs = {urls.resolved(url) for url in inputs}
        self._marker = urls.join(location, index.UNFINISHED_FILE)
        self._tried_before = False

    def table(self, number: int) -> str:
        return urls.join(self._location, f"shard-{number:06}.harken.jsonl")

    def shard(self, number: int) -> str:
        """A name that may be written to. A server cannot be asked for a list, so each is tried."""
        url = urls.join(self._location, f"shard-{number:06}.tar")
        if storage.exists(url) and not (self._tried_before and self._is_left_over(url)):
            raise self._taken()
        return url

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """If the block fails, a local folder is left as it was."""
        path = urls.local_path(self._location)
        with files.locked(path) if path else contextlib.nullcontext():
            if index.is_prepared(self._location):
                raise DataError(
                    f"{urls.shown(self._location)} is prepared already. Choose another folder."
                )
            self._tried_before = storage.exists(self._marker)
            if path and self._tried_before:
                self._clear(path)
            crowded = path and self._packing and not files.is_empty(path)
            if crowded or (
                not self._tried_before and storage.exists(urls.join(self._location, SKIPPED_FILE))
            ):
                raise self._taken()
            if self._packing:
                self.shard(0)  # before the mark, which would make it ours
            storage.write_bytes(self._marker, index.PACKING if self._packing else b"")
            try:
                yield
            except BaseException:
                if path:
                    self._clear(path)
                raise
            if path:
                (path / index.UNFINISHED_FILE).unlink()

    def _clear(self, path: Path) -> None:
        shards = path.glob("shard-??????.tar") if self._packing else ()
        for leftover in (
            path / index.INDEX_FILE,
            *(shard for shard in shards if self._is_left_over(str(shard))),
            *path.glob("shard-??????.harken.jsonl"),
            *path.glob(".shard-*.partial"),
            path / SKIPPED_FILE,
            path / index.UNFINISHED_FILE,
        ):
            leftover.unlink(missing_ok=True)

    def _is_left_over(self, url: str) -> bool:
        with contextlib.suppress(ShardError):
            return urls.resolved(url) not in self._inputs and is_packed_by_us(url)
        return False

    def _taken(self) -> DataError:
        return DataError(f"{urls.shown(self._location)} is not empty. Choose another folder.")
