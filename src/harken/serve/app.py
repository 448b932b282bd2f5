"""The routes."""

from importlib import resources
from typing import Any

import anyio
import numpy as np
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from harken.cores import usable_cores
from harken.errors import HarkenError
from harken.recognizer import Recognizer
from harken.search import alignment
from harken.serve.limits import Gate, Limits, refusal
from harken.serve.live import transcribe_live
from harken.serve.metrics import Metrics
from harken.serve.uploads import transcribe_upload

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/microphone.js": ("microphone.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def make_app(
    recognizer: Recognizer,
    limits: Limits | None = None,
    api_key: str | None = None,
    *,
    is_local: bool = False,
) -> FastAPI:
    """For any ASGI server. `is_local` says that it is reached only by loopback's names."""
    app = FastAPI(openapi_url=None)
    state, metrics = app.state, Metrics()
    state.recognizer, state.limits, state.metrics = recognizer, limits or Limits(), metrics
    state.workers = anyio.CapacityLimiter(max(2, usable_cores()))
    app.add_middleware(Gate, state.limits, metrics, api_key, is_local, {*_PAGE, "/health"})
    _warm_up(recognizer)
    facts = {"status": "ok", "streams": recognizer.spec.streams, "needs_key": bool(api_key)}

    async def refuse(_: Any, error: Exception) -> Response:
        status, message = (
            (error.status_code, error.detail)
            if isinstance(error, HTTPException)
            else (400, str(error))
        )
        metrics.refusals.labels(status).inc()
        return refusal(status, message)

    for kind in (HTTPException, HarkenError, ClientDisconnect):
        app.add_exception_handler(kind, refuse)
    app.add_route("/v1/audio/transcriptions", transcribe_upload, ["POST"])
    app.add_api_websocket_route("/v1/stream", transcribe_live)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return facts

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        model = {
            "id": recognizer.spec.family,
            "object": "model",
            "created": 0,
            "owned_by": "harken",
        }
        return {"object": "list", "data": [model]}

    @app.get("/metrics")
    async def measures() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def page(request: Request) -> Response:
        name, kind = _PAGE[request.scope["route"].path]
        content = (resources.files("harken.serve") / "page" / name).read_bytes()
        return Response(content, headers=_PAGE_HEADERS, media_type=kind)

    for path in _PAGE:
        app.add_api_route(path, page)
    return app


def _warm_up(recognizer: Recognizer) -> None:
    """So that no client waits for kernels to compile."""
    recognizer = recognizer.changed(vad=False)  # or the noise would never reach the model
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * recognizer.sample_rate)
    recognizer.transcribe(noise, recognizer.sample_rate)
    alignment.align(np.zeros((1, 2)), [1])
    recognizer.stream(recognizer.sample_rate).accept(noise)
