"""Who may use the server, and how much. All of it is checked before a request is read."""

import asyncio
import contextlib
import ipaddress
import secrets
import threading
from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import urlsplit

import anyio
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harken.serve.metrics import Metrics
from harken.settings import Settings
from harken.stopping import stop_signal

_MIN_BYTES_PER_SECOND = 10_000
_GRACE_SECONDS = 2  # for cancelled requests to send their error
STOPPING = "The server is stopping. Try again when it is back."


class Limits(Settings):
    """The server's limits on requests. A request that exceeds one is refused or ended."""

    upload_mb: PositiveFloat = Field(200, description="The largest request, in megabytes.")
    file_seconds: PositiveFloat = Field(7200, description="The longest recording in an upload.")
    stream_seconds: PositiveFloat = Field(4 * 3600, description="The most audio on one WebSocket.")
    connections: PositiveInt = Field(16, description="The most uploads and streams at one time.")
    idle_seconds: PositiveFloat = Field(30, description="How long a client may send nothing.")
    drain_seconds: NonNegativeFloat = Field(
        30, description="How long uploads may take to finish after SIGTERM or Ctrl-C."
    )


class BadField(HTTPException):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(400, message)
        self.name = name


def error_body(status: int, message: str, field: str | None = None) -> dict[str, Any]:
    """Return an error in the shape that OpenAI's clients read."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": message, "type": kind, "param": field, "code": code}}


def refusal(status: int, message: str, field: str | None = None) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status, {})
    body = error_body(status, message, field)
    return JSONResponse(body, status, headers | {"Connection": "close"})


class Connections:
    """The uploads and streams that are open, each with the means to end it."""

    def __init__(self) -> None:
        self.open: dict[anyio.CancelScope, threading.Event] = {}
        self.is_closing = asyncio.Event()

    async def drain(self, seconds: float, is_forced: Callable[[], bool]) -> None:
        """End the streams at once, and give the uploads `seconds` to finish."""
        self.is_closing.set()
        await self._wait(seconds, is_forced)
        for cancelled in self.open.values():
            cancelled.set()
        await self._wait(_GRACE_SECONDS, lambda: False)
        for scope in self.open:
            scope.cancel()

    async def _wait(self, seconds: float, is_forced: Callable[[], bool]) -> None:
        with anyio.move_on_after(seconds):
            while self.open and not is_forced():
                await anyio.sleep(0.05)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Gate:
    """Middleware that checks the key, the origin and the limits on all but the `public` paths.

    Args:
        is_local: whether the server listens on loopback, where another `Host` means DNS rebinding.
    """

    def __init__(
        self,
        app: ASGIApp,
        limits: Limits,
        metrics: Metrics,
        connections: Connections,
        api_key: str | None,
        is_local: bool,
        public: Collection[str],
    ) -> None:
        self._app, self._limits, self._metrics = app, limits, metrics
        self._key, self._is_local, self._connections = api_key, is_local, connections
        self._public, self._max_bytes = public, limits.upload_mb * 1e6
        self._too_large = (
            f"The limit of an upload is {limits.upload_mb:g} MB. Compress it, or cut it."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Under a mount or a proxy's prefix, the path starts with that.
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] == "lifespan" or (scope["type"] == "http" and path in self._public):
            return await self._app(scope, receive, send)
        is_work = scope.get("method") != "GET"
        if reason := self._refusal_for(scope, is_work):
            self._metrics.refusals.labels(reason[0]).inc()
            return await refusal(*reason)(scope, receive, send)
        if not is_work:
            return await self._app(scope, receive, send)
        cancelled = threading.Event()
        stop_signal.set(cancelled)
        limited = self._with_limits(receive) if scope["type"] == "http" else receive
        with anyio.CancelScope() as cancel_scope, self._metrics.connections.track_inprogress():
            self._connections.open[cancel_scope] = cancelled
            try:
                await self._app(scope, limited, send)
            finally:
                cancelled.set()
                del self._connections.open[cancel_scope]
        if cancel_scope.cancelled_caught and scope["type"] == "http":
            with contextlib.suppress(RuntimeError):  # the response has already begun
                await refusal(503, STOPPING)(scope, receive, send)
        return None

    def _refusal_for(self, scope: Scope, is_work: bool) -> tuple[int, str] | None:
        headers, limits = Headers(scope=scope), self._limits
        if self._key and not any(
            secrets.compare_digest(each, self._key.encode()) for each in _keys(scope)
        ):
            return 401, "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        if not self._key and not self._is_same_origin(headers):
            return 403, "Without an API key, other sites' pages and names are refused. Set one."
        size = headers.get("content-length", "")
        if size.isdecimal() and int(size[:20]) > self._max_bytes:
            return 413, self._too_large
        if is_work and self._connections.is_closing.is_set():
            return 503, STOPPING
        if is_work and len(self._connections.open) >= limits.connections:
            return 503, f"All {limits.connections} connections are in use. Try again shortly."
        return None

    def _is_same_origin(self, headers: Headers) -> bool:
        try:
            host, origin = headers.get("host", ""), headers.get("origin")
            is_known = not self._is_local or is_loopback(urlsplit(f"//{host}").hostname)
            return is_known and (origin is None or urlsplit(origin).netloc == host)
        except ValueError:
            return False

    def _with_limits(self, receive: Receive) -> Receive:
        idle, clock = self._limits.idle_seconds, asyncio.get_running_loop().time
        size, started, has_ended = 0, clock(), False

        async def receive_within_limits() -> Message:
            nonlocal size, has_ended
            if has_ended:
                return await receive()
            # A client that only trickles bytes counts as idle too.
            deadline = min(clock(), started + size / _MIN_BYTES_PER_SECOND) + idle
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"The upload stalled for {idle:g} s. Send it again."
                raise HTTPException(408, detail) from None
            size += len(message.get("body", b""))
            has_ended = not message.get("more_body")
            if size > self._max_bytes:
                raise HTTPException(413, self._too_large)
            return message

        return receive_within_limits


def _keys(scope: Scope) -> list[bytes]:
    """Return the keys offered. A browser's WebSocket has no headers, and offers `key.HEX`."""
    scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
    keys = [token.strip().encode("latin-1")] if scheme.lower() == "bearer" else []
    for offer in scope.get("subprotocols", ()):
        with contextlib.suppress(ValueError):
            keys.append(bytes.fromhex(offer.removeprefix("key.")))
    return keys
