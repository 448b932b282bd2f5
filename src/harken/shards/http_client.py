"""Files on an HTTP server. urllib3 decides when to try again, and for how long to wait.

fsspec's client is not used, because it throws away the bytes that it has received when a
connection drops, so that a flaky link would make no progress.
"""

import contextlib
import io
import logging
import os
import re
import ssl
from collections.abc import Iterator
from typing import IO, Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from harken import settings
from harken.errors import DeniedError, MissingError, ShardError, UnreachableError

_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS, _MAX_RETRY_AFTER_SECONDS = 0.25, 30, 600
_RETRIED_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-\d+|\*)/(\d+)?\*?")  # first byte, total size
_BLOCK = 2**23


def _remove_query(record: logging.LogRecord) -> bool:
    record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
    return True


# These loggers print the URL of each retry, whose query may hold a signature.
for _name in ("urllib3.connectionpool", "urllib3.util.retry"):
    logging.getLogger(_name).addFilter(_remove_query)


def _new_retry() -> urllib3.Retry:
    return urllib3.Retry(
        int(settings.number_from_environment("HARKEN_RETRIES", 5)),
        status_forcelist=_RETRIED_STATUSES,
        raise_on_status=False,
        backoff_factor=_BACKOFF_SECONDS,
        backoff_max=_MAX_BACKOFF_SECONDS,
        retry_after_max=_MAX_RETRY_AFTER_SECONDS,
    )


def _unreachable(url: str, cause: object) -> UnreachableError:
    cause = re.sub(r"^\w+Pool\(.*?\): |^\w+Connection\(.*?\): ", "", str(cause))
    return UnreachableError(
        f"{url}: {cause.rstrip('.')}, in each of {int(_new_retry().total or 0) + 1} tries. Check "
        "the server, or raise HARKEN_RETRIES or HARKEN_TIMEOUT."
    )


@contextlib.contextmanager
def _request(
    method: str, url: str, retry: urllib3.Retry, headers: dict[str, str], body: Any = None
) -> Iterator[requests.Response]:
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        try:
            response = session.request(
                method,
                url,
                data=body,
                headers={"Accept-Encoding": "identity", **headers},
                stream=True,
                timeout=settings.number_from_environment("HARKEN_TIMEOUT", 20) or None,
                verify=ssl.get_default_verify_paths().cafile or True,  # the system's certificates
            )
        except ValueError:  # its message quotes parts of the URL, which could not be redacted
            raise ShardError(f"{url} is not a valid URL. Correct it.") from None
        except requests.RequestException as error:
            raise _unreachable(url, getattr(error.args[0], "reason", error)) from None
        with response:
            yield response


def _check_status(url: str, response: requests.Response) -> None:
    status = f"{response.status_code} {response.reason}"
    if response.status_code in (404, 410):
        raise MissingError(f"{url} does not exist ({status}). Check the URL.")
    if response.status_code in _RETRIED_STATUSES:
        raise _unreachable(url, status)
    if response.status_code >= 300:
        raise DeniedError.of(url, status)


class HttpStream(io.RawIOBase):
    """A download that resumes where its connection broke. Any progress resets the retry count."""

    def __init__(self, url: str, headers: dict[str, str] | None = None, start: int = 0) -> None:
        self._url, self._headers, self._retry = url, headers or {}, _new_retry()
        self._connection = contextlib.ExitStack()
        self._body: Any = None
        self._size: int | None = None
        self._version: str | None = None
        self._received = start

    def readinto(self, buffer: Any) -> int:
        while True:
            try:
                data = self._read(len(buffer))
                break
            except urllib3.exceptions.HTTPError as error:
                self._disconnect()
                try:
                    self._retry = self._retry.increment("GET", error=error)
                except urllib3.exceptions.MaxRetryError:
                    raise _unreachable(self._url, error) from None
                self._retry.sleep()
        if self._retry.history:
            self._retry = _new_retry()
        buffer[: len(data)] = data
        self._received += len(data)
        return len(data)

    def _read(self, count: int) -> bytes:
        if self._body is None:
            self._connect()
        data: bytes = self._body.read1(count)
        if not data and self._received < (self._size or 0):
            raise urllib3.exceptions.ProtocolError(f"it stops at byte {self._received:,}")
        return data

    def _connect(self) -> None:
        headers = self._headers | ({"Range": f"bytes={self._received}-"} if self._received else {})
        response = self._connection.enter_context(_request("GET", self._url, self._retry, headers))
        byte_range = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if response.status_code == 416 and byte_range and byte_range[2] == str(self._received):
            self._body = io.BytesIO()  # all the data came, and only the closing chunk was lost
            return
        _check_status(self._url, response)
        self._retry = response.raw.retries
        # A server that ignores the Range header starts again at byte 0.
        position, size = 0, response.raw.length_remaining
        if response.status_code == 206 and byte_range:
            position, size = int(byte_range[1] or 0), byte_range[2] and int(byte_range[2])
        version = response.headers.get("ETag") or response.headers.get("Last-Modified")
        pairs = (self._size, size), (self._version, version)
        if position > self._received or any(old and new and old != new for old, new in pairs):
            raise ShardError(f"{self._url} changed while it was being read. Start again.")
        self._size, self._version = size or self._size, version or self._version
        while position < self._received:
            if not (data := response.raw.read1(min(self._received - position, _BLOCK))):
                raise urllib3.exceptions.ProtocolError("it stops early, and knows no ranges")
            position += len(data)
        self._body = response.raw

    def _disconnect(self) -> None:
        self._connection.close()
        self._body = None

    def close(self) -> None:
        self._disconnect()
        super().close()


def put(file: IO[bytes], url: str) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    headers = {"Content-Type": "application/octet-stream"}
    # An empty file would be sent in chunks, which many servers refuse.
    with _request("PUT", url, _new_retry(), headers, file if size else b"") as response:
        _check_status(url, response)
        if response.request.method != "PUT":
            raise ShardError(
                f"{url} has moved to {response.url}, so nothing was stored. Give that."
            )
