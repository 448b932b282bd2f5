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

_BACKOFF_SECONDS, _LONGEST_PAUSE_SECONDS, _LONGEST_RETRY_AFTER_SECONDS = 0.25, 30, 600
_WORTH_REPEATING = {408, 425, 429, 500, 502, 503, 504}
_BLOCK = 2**23


def _without_query(record: logging.LogRecord) -> bool:
    record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
    return True


# They log each try with the URL's path and query.
for _name in ("urllib3.connectionpool", "urllib3.util.retry"):
    logging.getLogger(_name).addFilter(_without_query)


def _new_retry() -> urllib3.Retry:
    return urllib3.Retry(
        int(settings.number_from_environment("HARKEN_RETRIES", 5)),
        status_forcelist=_WORTH_REPEATING,
        raise_on_status=False,
        backoff_factor=_BACKOFF_SECONDS,
        backoff_max=_LONGEST_PAUSE_SECONDS,
        retry_after_max=_LONGEST_RETRY_AFTER_SECONDS,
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
                verify=ssl.get_default_verify_paths().cafile or True,  # the system's authorities
            )
        except ValueError:  # whose message would quote the URL in pieces
            raise ShardError(f"{url} is not a valid URL. Correct it.") from None
        except requests.RequestException as error:
            raise _unreachable(url, getattr(error.args[0], "reason", error)) from None
        with response:
            yield response


def _check_status(url: str, response: requests.Response) -> None:
    status = f"{response.status_code} {response.reason}"
    if response.status_code in (404, 410):
        raise MissingError(f"{url} does not exist ({status}). Check the URL.")
    if response.status_code in _WORTH_REPEATING:
        raise _unreachable(url, status)
    if response.status_code >= 300:
        raise DeniedError.of(url, status)


class HttpStream(io.RawIOBase):
    """Goes on at the byte where a connection broke. Each byte starts the count of tries anew."""

    def __init__(self, url: str, headers: dict[str, str] | None = None, start: int = 0) -> None:
        self._url, self._headers, self._retry = url, headers or {}, _new_retry()
        self._open = contextlib.ExitStack()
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
        wanted = self._headers | ({"Range": f"bytes={self._received}-"} if self._received else {})
        response = self._open.enter_context(_request("GET", self._url, self._retry, wanted))
        headers = response.headers
        span = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+)?\*?", headers.get("Content-Range", ""))
        if response.status_code == 416 and span and span[2] == str(self._received):
            self._body = io.BytesIO()  # only the mark that ends the chunks was lost
            return
        _check_status(self._url, response)
        self._retry = response.raw.retries
        # A server that knows no ranges starts again at 0.
        first, size = 0, response.raw.length_remaining
        if response.status_code == 206 and span:
            first, size = int(span[1] or 0), span[2] and int(span[2])
        version = headers.get("ETag") or headers.get("Last-Modified")
        pairs = (self._size, size), (self._version, version)
        if first > self._received or any(old and new and old != new for old, new in pairs):
            raise ShardError(f"{self._url} changed while it was being read. Start again.")
        self._size, self._version = size or self._size, version or self._version
        while first < self._received:
            if not (data := response.raw.read1(min(self._received - first, _BLOCK))):
                raise urllib3.exceptions.ProtocolError("it stops early, and knows no ranges")
            first += len(data)
        self._body = response.raw

    def _disconnect(self) -> None:
        self._open.close()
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
