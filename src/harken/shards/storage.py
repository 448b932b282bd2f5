"""Reading and writing a file wherever it is: here, on a server, or behind a command."""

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

_GZIP_MARK = b"\x1f\x8b"
_BUFFER = 2**16


def open_stream(url: str, read_ahead: bool = False) -> io.BufferedReader:
    """The file's bytes, forwards. Faults raise `ShardError`."""
    if path := urls.local_path(url):
        try:
            return io.BufferedReader(io.FileIO(path), _BUFFER)
        except OSError as error:
            fault = MissingError if isinstance(error, FileNotFoundError) else ShardError
            raise fault(f"{path}: {error.strerror}. Check the path.") from None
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
    """S3 refuses, in place of "not found", whoever may not list the bucket. That counts as no."""
    if path := urls.local_path(url):
        return path.is_file()
    try:
        with open_stream(url) as stream:
            stream.read(1)
    except (MissingError, DeniedError):
        return False
    return True


class Unpacked:
    """A shard's tar bytes, whether or not it is gzipped. Closing it closes the stream.

    Attributes:
        position: the bytes read so far.
        copy: a file that is given them too, if set.
    """

    def __init__(self, stream: io.BufferedReader, url: str, hashed: bool = False) -> None:
        self.url, self.position = url, 0
        self._digest, self._hashed = hashlib.sha256(), hashed
        self.copy: IO[bytes] | None = None
        self.gzipped = False
        self._stream = stream
        self._source: Any = None

    def read(self, count: int) -> bytes:
        """Fewer bytes than `count` only at the end."""
        try:
            if self._source is None:
                # A pipe may hand over a single byte, and no tar file starts with that one.
                self.gzipped = self._stream.peek(1)[:1] == _GZIP_MARK[:1]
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
        """Of the bytes read so far, if `hashed`."""
        return self._digest.hexdigest()

    def close(self) -> None:
        self._stream.close()


def open_shard(url: str, hashed: bool = False, read_ahead: bool = False) -> Unpacked:
    return Unpacked(open_stream(url, read_ahead), url, hashed)


@contextlib.contextmanager
def atomic_write(url: str) -> Iterator[BinaryIO]:
    """A file that appears at `url` only when the block ends well."""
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
