"""The folder that `prepare` writes to. Nothing in it is replaced but our own unfinished try."""

import contextlib
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import xxhash

from harken import files
from harken.corpus.journal import Journal
from harken.corpus.tally import SKIPPED_FILE
from harken.errors import DataError, ShardError, UnreachableError
from harken.shards import index, storage, urls
from harken.shards.grouping import is_packed_by_us

_JOURNAL, _SOURCE = ".units", ".source"


class OutputFolder:
    """A path or a URL. The journal of a URL is kept in this machine's cache.

    Args:
        inputs: the shards that are being read.
        packing: shards will be written, and not only an index. A local folder must then be empty.

    Attributes:
        source: once it is claimed, and if it is finished: the key of what it was made from.
    """

    def __init__(self, location: str, inputs: Sequence[str], packing: bool) -> None:
        self.location, self.packing, self.source = location, packing, ""
        self._path = urls.local_path(location)
        self._inputs = {urls.resolved(url) for url in inputs}
        self._marker = urls.join(location, index.UNFINISHED_FILE)
        self._tried_before = False

    def table(self, number: int) -> str:
        return urls.join(self.location, f"shard-{number:06}.harken.jsonl")

    def shard(self, number: int) -> str:
        """A name that may be written to. A server cannot be asked for a list, so each is tried."""
        url = urls.join(self.location, f"shard-{number:06}.tar")
        if (
            not self._path
            and storage.exists(url)
            and not (self._tried_before and self._is_ours(url))
        ):
            raise self._taken()
        return url

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Journal]:
        """If a first try finds bad input, a local folder is left as it was. Else its work stays."""
        path = self._path
        if path and path.is_dir() and not index.is_prepared(self.location):
            self._check_free()  # before the lock's file is made
        with files.locked(path) if path else contextlib.nullcontext():
            if index.is_prepared(self.location):
                if not (path and (path / _SOURCE).exists()):
                    raise self.prepared_already()
                self.source = files.read_text(path / _SOURCE)
                self._tidy(path)
                yield Journal(None)
                return
            self._check_free()
            storage.write_bytes(self._marker, index.PACKING if self.packing else b"")
            if not path:
                # Without the right to read, every name would seem to be free.
                storage.read_bytes(self._marker)
                name = xxhash.xxh3_64_hexdigest(self._marker.partition("?")[0].encode())
                yield Journal(folder := files.cache_folder("units") / name, is_optional=True)
                shutil.rmtree(folder, ignore_errors=True)
                return
            (path / _JOURNAL).mkdir(exist_ok=True)
            try:
                yield Journal(path.absolute() / _JOURNAL)
            except DataError as error:
                if not (self._tried_before or isinstance(error, UnreachableError)):
                    self._remove_all_but(path, ())
                    self._tidy(path)
                raise
            self._tidy(path)

    def finish(self, shards: Sequence[index.Shard], source: str) -> None:
        if path := self._path:
            names = (Path(url).name for each in shards for url in (each.file.url, each.table))
            self._remove_all_but(path, {*names, SKIPPED_FILE})
            files.write_text(path / _SOURCE, source)
        index.write_index(self.location, shards)

    def _check_free(self) -> None:
        self._tried_before = storage.exists(self._marker)
        if not self._tried_before and storage.exists(urls.join(self.location, SKIPPED_FILE)):
            raise self._taken()
        if (path := self._path) and self.packing:
            ours = {each.name for each in self._written(path)} if self._tried_before else ()
            if not files.is_empty(path, ours):
                raise self._taken()
        elif self.packing:
            self.shard(0)  # before the mark, which would make it ours

    def _written(self, path: Path) -> list[Path]:
        shards = path.glob("shard-??????.tar") if self.packing else ()
        return [
            *(shard for shard in shards if self._is_ours(str(shard))),
            *path.glob("shard-??????.harken.jsonl"),
            path / SKIPPED_FILE,
        ]

    def _remove_all_but(self, path: Path, kept: Collection[str]) -> None:
        for each in self._written(path):
            if each.name not in kept:
                each.unlink(missing_ok=True)

    def _tidy(self, path: Path) -> None:
        shutil.rmtree(path / _JOURNAL, ignore_errors=True)
        files.remove_partial(path)
        (path / index.UNFINISHED_FILE).unlink(missing_ok=True)

    def _is_ours(self, url: str) -> bool:
        with contextlib.suppress(ShardError):
            return urls.resolved(url) not in self._inputs and is_packed_by_us(url)
        return False

    def prepared_already(self) -> DataError:
        return DataError(f"{self.location} is prepared already. Choose another folder.")

    def _taken(self) -> DataError:
        return DataError(f"{self.location} is not empty. Choose another folder.")
