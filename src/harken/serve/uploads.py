"""The routes that take a file: OpenAI's two, and the page's own."""

import contextlib
import json
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import CancelledError
from typing import Any, BinaryIO

import anyio
import numpy as np
from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from harken.audio.blocks import mono, opened
from harken.errors import HarkenError, warn_once
from harken.recognizer import Recognizer, Transcript
from harken.recognizer.audio_input import AudioInput
from harken.recognizer.transcript import joined
from harken.serve import answers
from harken.serve.forms import Order, Route, read_order
from harken.serve.limits import STOPPING, error_body
from harken.serve.scheduler import SHORT_SECONDS, Priority
from harken.stopping import stop_if_asked, stop_signal

_MOST_FIELDS, _FIELD_BYTES = 32, 2**16
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the events back
]


class Upload:
    """An ASGI endpoint, since the file must stay open while the answer is streamed."""

    def __init__(self, route: Route) -> None:
        self._route = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, fault = Request(scope, receive), None
        limits = {"max_files": 1, "max_fields": _MOST_FIELDS, "max_part_size": _FIELD_BYTES}
        async with request.form(**limits) as form:
            order = read_order(form, self._route)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_stop_when_gone, receive, stop_signal.get())
                try:
                    with request.app.state.metrics.work.labels("file").time():
                        await _answer(request, order, send)
                except CancelledError:
                    is_closing = request.app.state.connections.is_closing.is_set()
                    fault = HTTPException(
                        *(503, STOPPING) if is_closing else (499, "The client has gone.")
                    )
                except (HTTPException, HarkenError) as error:  # a task group would wrap it
                    fault = error  # type: ignore[assignment]
                tasks.cancel_scope.cancel()
        if fault:
            raise fault


async def _stop_when_gone(receive: Receive, is_unwanted: threading.Event | None) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    if is_unwanted:
        is_unwanted.set()


async def _answer(request: Request, order: Order, send: Send) -> None:
    state = request.app.state
    work = _Work(state, order)
    with contextlib.closing(work.steps()) as steps:

        async def parts() -> AsyncIterator[Transcript]:
            while part := await to_thread.run_sync(next, steps, None, limiter=state.threads):
                yield part

        # The first step opens the file, so that its faults get their own status.
        await anext(found := parts())
        if order.streams:
            await _send_events(answers.events(found, work, order), send)
        else:
            async for _ in found:
                pass
            response = await to_thread.run_sync(answers.response, work, order)
            await response(request.scope, request.receive, send)
    state.metrics.audio.labels("file").inc(work.seconds)


async def _send_events(events: AsyncIterator[dict[str, Any]], send: Send) -> None:
    async def send_event(event: dict[str, Any]) -> None:
        body = f"data: {json.dumps(event)}\n\n".encode()
        await send({"type": "http.response.body", "body": body, "more_body": True})

    await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
    try:
        async for event in events:
            await send_event(event)
    except HTTPException as error:
        await send_event(error_body(error.status_code, error.detail))
    except HarkenError as error:
        await send_event(error_body(400, str(error)))
    except CancelledError:
        await send_event(error_body(503, STOPPING))
    await send({"type": "http.response.body"})


class _Work:
    """An `answers.Heard`. It counts the audio, since not every header states it."""

    recognizer: Recognizer
    transcript: Transcript

    def __init__(self, state: Any, order: Order) -> None:
        self._state, self._order, self._most = state, order, state.limits.file_seconds
        self.seconds = self.stated_seconds = 0.0

    def steps(self) -> Generator[Transcript, None, None]:
        """An empty transcript once the file is open, and then each piece's."""
        file: BinaryIO = self._order.file
        self.recognizer, parts = self._state.recognizer_for(self._order.options), []
        if self._order.speakers:
            self._load_speaker_model()
        with opened(file, "The file") as recording:
            self.stated_seconds = self._checked(recording.seconds or 0)
            yield Transcript("")
            priority = Priority.LONG if self.stated_seconds > SHORT_SECONDS else Priority.SHORT
            own = self._state.scheduler.serving(self.recognizer, priority)
            blocks = self._counted(mono(recording, None), recording.rate)
            for part in own.transcribe_blocks(blocks, recording.rate):
                parts.append(part)
                yield part
        self.transcript = joined(parts)
        if speakers := self._order.speakers:
            file.seek(0)
            find = self._state.recognizer.with_speakers
            self.transcript = find([self.transcript], AudioInput(file), speakers)

    def _load_speaker_model(self) -> None:
        try:
            _ = self._state.recognizer.speaker_model
        except HarkenError as error:
            warn_once(str(error))
            raise HTTPException(
                500, "This server has no model to tell speakers apart. Its log says why."
            ) from None

    def _counted(self, blocks: Iterator[np.ndarray], rate: int) -> Iterator[np.ndarray]:
        for block in blocks:
            stop_if_asked()
            self.seconds = self._checked(self.seconds + len(block) / rate)
            yield block

    def _checked(self, seconds: float) -> float:
        if seconds > self._most:
            raise HTTPException(413, f"The limit of a recording is {self._most:g} s. Cut it.")
        return seconds
