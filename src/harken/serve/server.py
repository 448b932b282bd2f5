"""Running the routes under uvicorn."""

import asyncio
import socket
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from harken.errors import ConfigError
from harken.recognizer import Recognizer
from harken.serve.app import make_app
from harken.serve.limits import Limits, is_loopback

_MESSAGE_BYTES = 2**20
_SPARE_SOCKETS = 256  # for pages, health checks and clients that are being refused


def make_server(
    recognizer: Recognizer,
    host: str = "127.0.0.1",
    port: int = 8000,
    limits: Limits | None = None,
    api_key: str | None = None,
) -> tuple[uvicorn.Server, socket.socket]:
    """Return the server and its listening socket. `server.run([socket])` serves."""
    limits = limits or Limits()
    idle, drain = limits.idle_seconds, limits.drain_seconds

    class HeaderTimeoutProtocol(H11Protocol):
        """Closes idle connections, where uvicorn would wait for a request's headers for ever."""

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._start_timer()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._start_timer()

        def _start_timer(self) -> None:
            cycle, transport = self.cycle, self.transport

            def close_if_idle() -> None:
                if self.cycle is cycle and transport.get_protocol() is self:
                    transport.close()

            asyncio.get_running_loop().call_later(idle, close_if_idle)

    app = make_app(recognizer, limits, api_key, is_local=is_loopback(host))

    class DrainingServer(uvicorn.Server):
        """Lets work finish, where uvicorn would cut streams off and cancel uploads noisily."""

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            for listener in self.servers:
                listener.close()
            await app.state.connections.drain(drain, lambda: self.force_exit)
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        http=HeaderTimeoutProtocol,
        ws="websockets-sansio",
        ws_max_size=_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        limit_concurrency=limits.connections + _SPARE_SOCKETS,
        timeout_graceful_shutdown=30,  # for a batch that cannot be stopped
        lifespan="off",
        log_level="warning",
    )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return DrainingServer(config), socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port."
        ) from None
