"""Servers: time limits, tries with back-off, and going on at the byte where a connection broke.

HTTP goes through the standard library. fsspec's client throws away the bytes that it has received
when a connection drops, so a flaky link would make no progress. All other schemes use fsspec.
"""

import http.client
import io
import logging
import os
import shutil
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import IO, Any, NamedTuple, TypeVar

from harken.errors import ConfigError, HarkenError, ShardError, UnreachableError
from harken.shards.urls import shown

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30
_WORTH_REPEATING = {408, 425, 429, 500, 502, 503, 504}
_BLOCK = 2**23


class MissingError(ShardError):
    """The server says that there is no such file."""


def number_from_environment(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    try:
        if 0 <= float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ConfigError(f"{name} is {text!r}. Set it to a number, such as {default:g}.")


def _timeout() -> float:
    return number_from_environment("HARKEN_TIMEOUT", 20)


def with_retries(url: str, attempt: Callable[[], Result]) -> Result:
    """Repeat `attempt` while its failure may pass."""
    retries, failures = number_from_environment("HARKEN_RETRIES", 5), 0
    while True:
        try:
            return attempt()
        except HarkenError:
            raise
        except Exception as error:  # each storage library has exceptions of its own
            cause = str(error) or type(error).__name__
            status = error.code if isinstance(error, urllib.error.HTTPError) else None
            if isinstance(error, FileNotFoundError) or status in (404, 410):
                raise MissingError(f"{shown(url)} does not exist (404). Check the URL.") from None
            refused = isinstance(error, PermissionError | ValueError | http.client.InvalidURL)
            if refused or (status and status not in _WORTH_REPEATING):
                raise ShardError(f"{shown(url)}: {cause}. Check the URL and your rights.") from None
            if failures >= retries:
                raise UnreachableError(
                    f"{shown(url)}: {cause}, in each of {failures + 1} tries. Check the server, or "
                    "raise HARKEN_RETRIES or HARKEN_TIMEOUT."
                ) from None
            log.info("%s: %s; trying again", shown(url), cause)
        time.sleep(min(_FIRST_PAUSE_SECONDS * 2**failures, _LONGEST_PAUSE_SECONDS))
        failures += 1


def _is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        remedy = "Run `pip install s3fs`" if url.startswith("s3") else error
        raise ConfigError(f"{shown(url)} needs another package. {remedy}.") from None


class _Connection(NamedTuple):
    read: Callable[[int], bytes]
    close: Callable[[], None]
    start: int  # the byte that comes first
    size: int | None  # of the whole file
    version: str | None


def _connect(url: str, start: int) -> _Connection:
    if not _is_http(url):
        filesystem, path = _filesystem(url)
        file = filesystem.open(path, "rb", block_size=_BLOCK)
        file.seek(start)
        version = getattr(file, "details", {}).get("ETag")
        return _Connection(file.read, file.close, start, file.size, version)
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    response = urllib.request.urlopen(request, timeout=_timeout())
    # A server that knows no ranges starts again at 0.
    span = response.headers.get("Content-Range", "") if response.status == 206 else "bytes 0-"
    first = int(span.removeprefix("bytes ").partition("-")[0])
    size = None if response.length is None else first + response.length
    if (whole := span.partition("/")[2]).isdigit():
        size = int(whole)
    version = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return _Connection(response.read1, response.close, first, size, version)


class RemoteStream(io.RawIOBase):
    """Reads forwards. The count of tries starts anew with every byte that arrives."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: _Connection | None = None
        self._identity: tuple[int | None, str | None] | None = None
        self._received = 0
        self._ahead = io.BytesIO()
        self._fault: ShardError | None = None

    def readable(self) -> bool:
        return True

    def read_ahead(self) -> None:
        """Connect and take in the first megabytes, before anything has been read."""
        early = bytearray()
        try:
            while len(early) < _BLOCK and (data := self._receive(_BLOCK - len(early))):
                early += data
        except ShardError as error:
            self._fault = error  # for when the reader gets that far
        self._ahead = io.BytesIO(early)

    def readinto(self, buffer: Any) -> int:
        data = self._ahead.read(len(buffer)) or self._receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _receive(self, count: int) -> bytes:
        if self._fault:
            raise self._fault

        def attempt() -> bytes:
            try:
                connection = self._connection or self._reconnect()
                data = connection.read(count)
                if not data and self._received < (connection.size or 0):
                    raise ConnectionError(f"the connection closed at byte {self._received:,}")
            except BaseException:
                self._disconnect()
                raise
            self._received += len(data)
            return data

        return with_retries(self._url, attempt)

    def _reconnect(self) -> _Connection:
        connection = self._connection = _connect(self._url, self._received)
        identity = connection.size, connection.version
        if self._identity not in (None, identity) or connection.start > self._received:
            raise ShardError(f"{shown(self._url)} changed while it was being read. Start again.")
        self._identity = identity
        surplus = self._received - connection.start
        while surplus:
            if not (data := connection.read(min(surplus, _BLOCK))):
                raise ConnectionError("the connection closed, and the server knows no ranges")
            surplus -= len(data)
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def close(self) -> None:
        self._disconnect()
        super().close()


def upload(file: IO[bytes], url: str) -> None:
    """Store all of a seekable file, by PUT over HTTP. A failed try leaves nothing behind."""
    size = file.seek(0, os.SEEK_END)

    def attempt() -> None:
        file.seek(0)
        if _is_http(url):
            headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
            request = urllib.request.Request(url, file, headers, method="PUT")
            urllib.request.urlopen(request, timeout=_timeout()).close()
            return
        filesystem, path = _filesystem(url)
        with filesystem.transaction, filesystem.open(path, "wb") as target:
            shutil.copyfileobj(file, target, _BLOCK)

    with_retries(url, attempt)
