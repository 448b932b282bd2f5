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

_SLOWEST_BYTES_A_SECOND = 10_000
_SECONDS_TO_SAY_SO = 2
STOPPING = "The server is stopping. Try again when it is back."


class Limits(Settings):
    upload_mb: PositiveFloat = Field(200, description="The size of a request.")
    file_seconds: PositiveFloat = Field(7200, description="The length of an uploaded recording.")
    stream_seconds: PositiveFloat = Field(4 * 3600, description="The audio of one WebSocket.")
    connections: PositiveInt = Field(16, description="Uploads and streams at one time.")
    idle_seconds: PositiveFloat = Field(30, description="How long a client may send nothing.")
    drain_seconds: NonNegativeFloat = Field(30, description="For uploads to finish after SIGTERM.")


class BadField(HTTPException):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(400, message)
        self.name = name


def error_body(status: int, message: str, field: str | None = None) -> dict[str, Any]:
    """As OpenAI's clients read an error."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": message, "type": kind, "param": field, "code": code}}


def refusal(status: int, message: str, field: str | None = None) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status, {})
    return JSONResponse(
        error_body(status, message, field), status, headers | {"Connection": "close"}
    )


class Connections:
    """The uploads and streams that are open, each with the means to end it."""

    def __init__(self) -> None:
        self.open: dict[anyio.CancelScope, threading.Event] = {}
        self.is_closing = asyncio.Event()

    async def drain(self, seconds: float, is_urged: Callable[[], bool]) -> None:
        """Streams give their last words at once, and uploads get so long to finish."""
        self.is_closing.set()
        await self._wait(seconds, is_urged)
        for is_unwanted in self.open.values():
            is_unwanted.set()
        await self._wait(_SECONDS_TO_SAY_SO, lambda: False)
        for scope in self.open:
            scope.cancel()

    async def _wait(self, seconds: float, is_urged: Callable[[], bool]) -> None:
        with anyio.move_on_after(seconds):
            while self.open and not is_urged():
                await anyio.sleep(0.05)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Gate:
    """Middleware for all but the `public` paths.

    Args:
        is_local: it listens on loopback, so that any other `Host` is a web page's trick.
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
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Under a mount or a proxy's prefix, the path starts with that.
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] == "lifespan" or (scope["type"] == "http" and path in self._public):
            return await self._app(scope, receive, send)
        is_work = scope.get("method") != "GET"
        if fault := self._fault(scope, is_work):
            self._metrics.refusals.labels(fault[0]).inc()
            return await refusal(*fault)(scope, receive, send)
        if not is_work:
            return await self._app(scope, receive, send)
        stop_signal.set(is_unwanted := threading.Event())
        with anyio.CancelScope() as own, self._metrics.connections.track_inprogress():
            self._connections.open[own] = is_unwanted
            try:
                await self._app(
                    scope, self._watched(receive) if scope["type"] == "http" else receive, send
                )
            finally:
                is_unwanted.set()
                del self._connections.open[own]
        if own.cancelled_caught and scope["type"] == "http":
            with contextlib.suppress(RuntimeError):  # its answer has begun
                await refusal(503, STOPPING)(scope, receive, send)
        return None

    def _fault(self, scope: Scope, is_work: bool) -> tuple[int, str] | None:
        headers, limits = Headers(scope=scope), self._limits
        if self._key and not any(
            secrets.compare_digest(each, self._key.encode()) for each in _keys(scope)
        ):
            return 401, "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        if not self._key and not self._is_own_page(headers):
            return 403, "Without an API key, other sites' pages and names are refused. Set one."
        if (size := headers.get("content-length", "")).isdecimal() and int(
            size[:20]
        ) > self._most_bytes:
            return 413, self._too_large
        if is_work and self._connections.is_closing.is_set():
            return 503, STOPPING
        if is_work and len(self._connections.open) >= limits.connections:
            return 503, f"All {limits.connections} connections are in use. Try again shortly."
        return None

    def _is_own_page(self, headers: Headers) -> bool:
        try:
            host, origin = headers.get("host", ""), headers.get("origin")
            is_known = not self._is_local or is_loopback(urlsplit(f"//{host}").hostname)
            return is_known and (origin is None or urlsplit(origin).netloc == host)
        except ValueError:
            return False

    @property
    def _most_bytes(self) -> float:
        return self._limits.upload_mb * 1e6

    @property
    def _too_large(self) -> str:
        return f"The limit of an upload is {self._limits.upload_mb:g} MB. Compress it, or cut it."

    def _watched(self, receive: Receive) -> Receive:
        idle, clock = self._limits.idle_seconds, asyncio.get_running_loop().time
        size, started, has_ended = 0, clock(), False

        async def watched() -> Message:
            nonlocal size, has_ended
            if has_ended:
                return await receive()
            # A trickle of bytes is as idle as none.
            deadline = min(clock(), started + size / _SLOWEST_BYTES_A_SECOND) + idle
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408, f"The upload stalled for {idle:g} s. Send it again."
                ) from None
            size, has_ended = size + len(message.get("body", b"")), not message.get("more_body")
            if size > self._most_bytes:
                raise HTTPException(413, self._too_large)
            return message

        return watched


def _keys(scope: Scope) -> list[bytes]:
    """A browser cannot give a WebSocket headers, so it offers the subprotocol `key.HEX`."""
    scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
    keys = [given.strip().encode("latin-1")] if scheme.lower() == "bearer" else []
    for offer in scope.get("subprotocols", ()):
        with contextlib.suppress(ValueError):
            keys.append(bytes.fromhex(offer.removeprefix("key.")))
    return keys
