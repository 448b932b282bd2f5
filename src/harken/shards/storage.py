"""Reading and writing a file that is local, on a server, or the output of a command."""

import contextlib
import gzip
import hashlib
import io
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

from harken import files
from harken.errors import ConfigError, DeniedError, MissingError, ShardError
from harken.shards import remote, urls
from harken.shards.pipes import PipeStream

_BUFFER = 2**16


def open_stream(url: str, read_ahead: bool = False) -> io.BufferedReader:
    """Open a file for sequential reading. A failure raises `ShardError`."""
    if path := urls.local_path(url):
        try:
            return io.BufferedReader(io.FileIO(path), _BUFFER)
        except OSError as error:
            error_type = MissingError if isinstance(error, FileNotFoundError) else ShardError
            raise error_type(f"{path}: {error.strerror}. Check the path.") from None
    if url.startswith(urls.PIPE):
        return io.BufferedReader(PipeStream(url), _BUFFER)
    stream = remote.RemoteStream(url)
    if read_ahead:
        stream.read_ahead()
    return io.BufferedReader(stream, _BUFFER)


def read_bytes(url: str) -> bytes:
    with open_stream(url) as stream:
        return stream.read()


def exists(url: str) -> bool:
    """A refusal counts as absence: S3 answers so if the user may not list the bucket."""
    if path := urls.local_path(url):
        return path.is_file()
    try:
        with open_stream(url) as stream:
            stream.read(1)
    except (MissingError, DeniedError):
        return False
    return True


class TarStream:
    """A shard's tar bytes, unzipped if need be. Closing it closes the underlying stream.

    Attributes:
        position: the number of bytes read so far.
        copy: if set, a file to which those bytes are also written.
    """

    def __init__(self, stream: io.BufferedReader, url: str, hashed: bool = False) -> None:
        self.url, self.position = url, 0
        self._digest, self._hashed = hashlib.sha256(), hashed
        self.copy: IO[bytes] | None = None
        self.gzipped = False
        self._stream = stream
        self._source: Any = None

    def read(self, count: int) -> bytes:
        """Read `count` bytes, or fewer only at the end of the stream."""
        try:
            if self._source is None:
                # A pipe may offer only one byte. That will do: no tar file starts like gzip.
                self.gzipped = self._stream.peek(1)[:1] == files.GZIP_MARK[:1]
                self._source = gzip.GzipFile(fileobj=self._stream) if self.gzipped else self._stream
            data: bytes = self._source.read(count)
        except (OSError, EOFError, zlib.error) as error:
            raise ShardError(f"{self.url}: {error}. Copy it again.") from None
        self.position += len(data)
        if self._hashed:
            self._digest.update(data)
        if self.copy:
            self.copy.write(data)
        return data

    def sha256(self) -> str:
        """The hash of the bytes read so far. The stream must have been opened with `hashed`."""
        return self._digest.hexdigest()

    def close(self) -> None:
        self._stream.close()


def open_shard(url: str, hashed: bool = False, read_ahead: bool = False) -> TarStream:
    return TarStream(open_stream(url, read_ahead), url, hashed)


@contextlib.contextmanager
def atomic_write(url: str) -> Iterator[BinaryIO]:
    """Open a file that appears at `url` only if the block ends without an exception."""
    if path := urls.local_path(url):
        with files.atomic_write(path) as stream:
            yield stream
    elif urls.is_remote(url):
        with tempfile.TemporaryFile() as spool:
            yield spool
            remote.upload(spool, url)
    else:
        raise ConfigError(f"Cannot write to {url!r}. Give a path, a URL or an open file.")


def write_bytes(url: str, data: bytes) -> None:
    with atomic_write(url) as stream:
        stream.write(data)
