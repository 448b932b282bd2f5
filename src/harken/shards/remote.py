"""Reading and writing remote files, by HTTP or through fsspec. Both retry by themselves."""

import contextlib
import io
import shutil
from collections.abc import Iterator
from typing import IO, Any

from harken.errors import (
    ConfigError,
    DeniedError,
    HarkenError,
    MissingError,
    ShardError,
    UnreachableError,
    install_advice,
)
from harken.shards.urls import is_http

_BLOCK = 2**23


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        remedy = install_advice("s3") if url.startswith("s3") else f"{error}."
        raise ConfigError(f"{url} needs another package. {remedy}") from None
    except ValueError as error:
        raise ShardError(f"{url}: {error}. Check the URL.") from None


@contextlib.contextmanager
def _translating_errors(url: str) -> Iterator[None]:
    try:
        yield
    except HarkenError:
        raise
    except FileNotFoundError:
        raise MissingError(f"{url} does not exist. Check the URL.") from None
    except PermissionError as error:
        raise DeniedError.of(url, error) from None
    except Exception as error:  # each storage library has exceptions of its own
        cause = str(error).rstrip(".") or type(error).__name__
        raise UnreachableError(f"{url}: {cause}. Check the server and your credentials.") from None


class RemoteStream(io.RawIOBase):
    """A remote file that is read sequentially. It connects at the first read."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._file: Any = None
        self._prefetched = io.BytesIO()
        self._error: ShardError | None = None

    def readable(self) -> bool:
        return True

    def read_ahead(self) -> None:
        """Connect and buffer the first megabytes. Call this before any read."""
        start = bytearray()
        with contextlib.suppress(ShardError):  # raised again when the reader gets that far
            while len(start) < _BLOCK and (data := self._receive(min(2**16, _BLOCK - len(start)))):
                start += data
        self._prefetched = io.BytesIO(start)

    def readinto(self, buffer: Any) -> int:
        data = self._prefetched.read(len(buffer)) or self._receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _receive(self, count: int) -> bytes:
        if self._error:
            raise self._error
        try:
            with _translating_errors(self._url):
                if self._file is None:
                    self._file = _open(self._url)
                return self._file.read(count)
        except ShardError as error:
            self._error = error
            raise

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()


def _open(url: str) -> Any:
    if is_http(url):
        from harken.shards.http_client import HttpStream  # requests is slow to load

        return HttpStream(url)
    filesystem, path = _filesystem(url)
    return filesystem.open(path, "rb", block_size=_BLOCK)


def upload(file: IO[bytes], url: str) -> None:
    """Upload the whole of a seekable file; over HTTP, by PUT. A failure leaves nothing behind."""
    if is_http(url):
        from harken.shards.http_client import put

        put(file, url)
        return
    file.seek(0)
    with _translating_errors(url):
        filesystem, path = _filesystem(url)
        with filesystem.transaction, filesystem.open(path, "wb") as target:
            shutil.copyfileobj(file, target, _BLOCK)
