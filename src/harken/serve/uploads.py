"""The routes that take a file: OpenAI's two, and the page's own."""

import contextlib
import json
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from concurrent.futures import CancelledError
from typing import Any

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
from harken.serve.forms import Route, UploadForm, read_form
from harken.serve.limits import STOPPING, error_body
from harken.serve.scheduler import SHORT_SECONDS, Priority
from harken.stopping import stop_if_asked, stop_signal

_MAX_FIELDS, _MAX_FIELD_BYTES = 32, 2**16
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
        request = Request(scope, receive)
        failure: Exception | None = None
        limits = {"max_files": 1, "max_fields": _MAX_FIELDS, "max_part_size": _MAX_FIELD_BYTES}
        async with request.form(**limits) as fields:
            form = read_form(fields, self._route)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_stop_when_gone, receive, stop_signal.get())
                try:
                    with request.app.state.metrics.work.labels("file").time():
                        await _answer(request, form, send)
                except CancelledError:
                    failure = HTTPException(499, "The client has gone.")
                    if request.app.state.connections.is_closing.is_set():
                        failure = HTTPException(503, STOPPING)
                except (HTTPException, HarkenError) as error:  # a task group would wrap it
                    failure = error
                tasks.cancel_scope.cancel()
        if failure:
            raise failure


async def _stop_when_gone(receive: Receive, cancelled: threading.Event | None) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    if cancelled:
        cancelled.set()


async def _answer(request: Request, form: UploadForm, send: Send) -> None:
    state = request.app.state
    job = _Transcription(state, form)
    with contextlib.closing(job.steps()) as steps:

        async def parts() -> AsyncIterator[Transcript]:
            while part := await to_thread.run_sync(next, steps, None, limiter=state.threads):
                yield part

        results = parts()
        await anext(results)  # opens the file, so that a bad one still gets an error status
        if form.streams:
            await _send_events(answers.events(results, job, form), send)
        else:
            async for _ in results:
                pass
            response = await to_thread.run_sync(answers.response, job, form)
            await response(request.scope, request.receive, send)
    state.metrics.audio.labels("file").inc(job.seconds)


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


class _Transcription:
    """An `answers.Transcription`. It counts the audio, since not every header states a length."""

    recognizer: Recognizer
    transcript: Transcript

    def __init__(self, state: Any, form: UploadForm) -> None:
        self._state, self._form = state, form
        self.seconds = self.stated_seconds = 0.0

    def steps(self) -> Generator[Transcript, None, None]:
        """Yield an empty transcript once the file is open, and then each piece's."""
        file, parts = self._form.file, []
        self.recognizer = self._state.recognizer_for(self._form.options)
        if self._form.speakers:
            self._load_speaker_model()
        with opened(file, "The file") as recording:
            self.stated_seconds = self._checked(recording.seconds or 0)
            yield Transcript("")
            priority = Priority.LONG if self.stated_seconds > SHORT_SECONDS else Priority.SHORT
            recognizer = self._state.scheduler.serving(self.recognizer, priority)
            blocks = self._counted(mono(recording, None), recording.rate)
            for part in recognizer.transcribe_blocks(blocks, recording.rate):
                parts.append(part)
                yield part
        self.transcript = joined(parts)
        if speakers := self._form.speakers:
            file.seek(0)
            add_speakers = self._state.recognizer.with_speakers
            self.transcript = add_speakers([self.transcript], AudioInput(file), speakers)

    def _load_speaker_model(self) -> None:
        try:
            _ = self._state.recognizer.speaker_model
        except HarkenError as error:
            warn_once(str(error))
            message = "This server has no model to tell speakers apart. Its log says why."
            raise HTTPException(500, message) from None

    def _counted(self, blocks: Iterator[np.ndarray], rate: int) -> Iterator[np.ndarray]:
        for block in blocks:
            stop_if_asked()
            self.seconds = self._checked(self.seconds + len(block) / rate)
            yield block

    def _checked(self, seconds: float) -> float:
        if seconds > (limit := self._state.limits.file_seconds):
            raise HTTPException(413, f"The limit of a recording is {limit:g} s. Cut it.")
        return seconds
