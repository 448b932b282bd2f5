"""The ASGI application and its routes."""

import functools
from importlib import resources
from typing import Any

import anyio
import numpy as np
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from harken.errors import HarkenError
from harken.recognizer import Recognizer
from harken.search import alignment
from harken.serve.forms import recognizer_for
from harken.serve.limits import BadField, Connections, Gate, Limits, refusal
from harken.serve.live import transcribe_live
from harken.serve.metrics import Metrics
from harken.serve.scheduler import Scheduler
from harken.serve.subtitles import write_subtitles
from harken.serve.uploads import Upload

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_PAGE = {
    f"/{each.name}".removesuffix("index.html"): each
    for each in (resources.files("harken.serve") / "page").iterdir()
}
# Clients that were written for OpenAI may look for its models before they send a file.
_OPENAI_MODELS = (
    "whisper-1",
    "gpt-4o-transcribe",
    "gpt-4o-mini-transcribe",
    "gpt-4o-transcribe-diarize",
)
_CACHED_RECOGNIZERS = 32
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; media-src blob:; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def make_app(
    recognizer: Recognizer,
    limits: Limits | None = None,
    api_key: str | None = None,
    *,
    is_local: bool = False,
) -> FastAPI:
    """Make the application that `harken serve` runs, for any ASGI server.

    Args:
        api_key: the bearer token that all routes but the page and `/health` then require.
        is_local: whether it listens only on loopback. Without a key, any other `Host` is refused.
    """
    app = FastAPI(openapi_url=None)
    state, metrics = app.state, Metrics()
    state.recognizer, state.limits, state.metrics = recognizer, limits or Limits(), metrics
    state.threads = anyio.CapacityLimiter(state.limits.connections)
    state.scheduler, state.connections = Scheduler(recognizer.backend), Connections()
    state.recognizer_for = functools.lru_cache(_CACHED_RECOGNIZERS)(
        functools.partial(recognizer_for, recognizer)
    )
    metrics.waiting.set_function(lambda: state.scheduler.waiting)
    app.add_middleware(
        Gate, state.limits, metrics, state.connections, api_key, is_local, {*_PAGE, "/health"}
    )
    _warm_up(recognizer)
    health_report = {"status": "ok", "streams": recognizer.spec.streams, "needs_key": bool(api_key)}
    health_report["upload_mb"] = state.limits.upload_mb

    async def refuse(_: Any, error: Exception) -> Response:
        status, message = 400, str(error)
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        metrics.refusals.labels(status).inc()
        return refusal(status, message, error.name if isinstance(error, BadField) else None)

    for kind in (HTTPException, HarkenError, ClientDisconnect):
        app.add_exception_handler(kind, refuse)
    app.router.routes += [
        Route("/v1/audio/transcriptions", Upload("transcriptions"), methods=["POST"]),
        Route("/v1/audio/translations", Upload("translations"), methods=["POST"]),
        Route("/v1/transcripts", Upload("page"), methods=["POST"]),
        Route("/v1/subtitles", write_subtitles, methods=["POST"]),
    ]
    app.add_api_websocket_route("/v1/stream", transcribe_live)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return health_report

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [await model(recognizer.spec.family)]}

    @app.get("/v1/models/{id:path}")
    async def model(id: str) -> dict[str, Any]:
        if id not in (recognizer.spec.family, *_OPENAI_MODELS):
            message = f"There is no such model. This server's is {recognizer.spec.family}."
            raise HTTPException(404, message)
        return {"id": id, "object": "model", "created": 0, "owned_by": "harken"}

    @app.get("/metrics")
    async def read_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def page(request: Request) -> Response:
        file = _PAGE[request.scope["route"].path]
        media_type = _MEDIA_TYPES[file.name.split(".")[-1]]
        return Response(file.read_bytes(), headers=_PAGE_HEADERS, media_type=media_type)

    for path in _PAGE:
        app.add_api_route(path, page)
    return app


def _warm_up(recognizer: Recognizer) -> None:
    """Run the model once, so that no client waits for kernels to compile."""
    recognizer = recognizer.changed(vad=False)  # or the noise would never reach the model
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * recognizer.sample_rate)
    recognizer.transcribe(noise, recognizer.sample_rate)
    alignment.align(np.zeros((1, 2)), [1])
    recognizer.stream(recognizer.sample_rate).accept(noise)
