"""The folder that `prepare` writes to. Only the files of an unfinished run are ever replaced."""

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
    """An output path or URL. The journal for a URL is kept in this machine's cache.

    Args:
        inputs: the shards that are being read.
        packing: shards will be written, and not only an index. A local folder must then be empty.

    Attributes:
        source_key: if `claimed` finds the folder finished, the key of what it was made from.
    """

    def __init__(self, location: str, inputs: Sequence[str], packing: bool) -> None:
        self.location, self.packing, self.source_key = location, packing, ""
        self._path = urls.local_path(location)
        self._inputs = {urls.resolved(url) for url in inputs}
        self._marker = urls.join(location, index.UNFINISHED_FILE)
        self._is_resumed = False

    def table_url(self, number: int) -> str:
        return urls.join(self.location, f"shard-{number:06}.harken.jsonl")

    def shard_url(self, number: int) -> str:
        """The URL of a new shard. A server gives no listing, so each name is checked here."""
        url = urls.join(self.location, f"shard-{number:06}.tar")
        is_remote_file = not self._path and storage.exists(url)
        if is_remote_file and not (self._is_resumed and self._is_ours(url)):
            raise self._not_empty()
        return url

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Journal]:
        """Lock the folder and yield its journal. Only bad input on a first run undoes the work."""
        path = self._path
        if path and path.is_dir() and not index.is_prepared(self.location):
            self._check_free()  # before the lock file is created in it
        with files.locked(path) if path else contextlib.nullcontext():
            if index.is_prepared(self.location):
                if not (path and (path / _SOURCE).exists()):
                    raise self.prepared_already()
                self.source_key = files.read_text(path / _SOURCE)
                self._remove_temporary_files(path)
                yield Journal(None)
                return
            self._check_free()
            storage.write_bytes(self._marker, index.PACKING if self.packing else b"")
            if not path:
                # Check for the right to read, without which every name would seem to be free.
                storage.read_bytes(self._marker)
                name = xxhash.xxh3_64_hexdigest(self._marker.partition("?")[0].encode())
                folder = files.cache_folder("units") / name
                yield Journal(folder, is_optional=True)
                shutil.rmtree(folder, ignore_errors=True)
                return
            (path / _JOURNAL).mkdir(exist_ok=True)
            try:
                yield Journal(path.absolute() / _JOURNAL)
            except DataError as error:
                if not (self._is_resumed or isinstance(error, UnreachableError)):
                    self._remove_all_but(path, ())
                    self._remove_temporary_files(path)
                raise
            self._remove_temporary_files(path)

    def finish(self, shards: Sequence[index.Shard], source_key: str) -> None:
        if path := self._path:
            names = (Path(url).name for shard in shards for url in (shard.file.url, shard.table))
            self._remove_all_but(path, {*names, SKIPPED_FILE})
            files.write_text(path / _SOURCE, source_key)
        index.write_index(self.location, shards)

    def _check_free(self) -> None:
        self._is_resumed = storage.exists(self._marker)
        if not self._is_resumed and storage.exists(urls.join(self.location, SKIPPED_FILE)):
            raise self._not_empty()
        if (path := self._path) and self.packing:
            own_names = {each.name for each in self._own_files(path)} if self._is_resumed else ()
            if not files.is_empty(path, own_names):
                raise self._not_empty()
        elif self.packing:
            self.shard_url(0)  # checked before the marker is written, which would claim the shard

    def _own_files(self, path: Path) -> list[Path]:
        shards = path.glob("shard-??????.tar") if self.packing else ()
        return [
            *(shard for shard in shards if self._is_ours(str(shard))),
            *path.glob("shard-??????.harken.jsonl"),
            path / SKIPPED_FILE,
        ]

    def _remove_all_but(self, path: Path, kept: Collection[str]) -> None:
        for file in self._own_files(path):
            if file.name not in kept:
                file.unlink(missing_ok=True)

    def _remove_temporary_files(self, path: Path) -> None:
        shutil.rmtree(path / _JOURNAL, ignore_errors=True)
        files.remove_partial(path)
        (path / index.UNFINISHED_FILE).unlink(missing_ok=True)

    def _is_ours(self, url: str) -> bool:
        with contextlib.suppress(ShardError):
            return urls.resolved(url) not in self._inputs and is_packed_by_us(url)
        return False

    def prepared_already(self) -> DataError:
        return DataError(f"{self.location} is prepared already. Choose another folder.")

    def _not_empty(self) -> DataError:
        return DataError(f"{self.location} is not empty. Choose another folder.")
