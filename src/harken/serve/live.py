"""The WebSocket `/v1/stream`: 16-bit samples in, JSON out."""

import asyncio
import contextlib
import sys
from concurrent.futures import CancelledError

import anyio
import numpy as np
from anyio import to_thread
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketDisconnected

from harken.errors import HarkenError
from harken.recognizer import Stream, Transcript
from harken.serve.limits import STOPPING, refusal
from harken.serve.scheduler import Priority
from harken.stopping import stop_signal

PROTOCOL = "harken"
_NORMAL_CLOSURE, _UNSUPPORTED_DATA, _POLICY_VIOLATION, _SERVICE_RESTART = 1000, 1003, 1008, 1012
_READ_AHEAD_BYTES = 2**25  # 17 minutes at 16 kHz


class _Closing(Exception):
    """Closes the WebSocket. Its arguments are the close code and an error message."""


class _Inbox:
    """Reads ahead of the decoder, since a client's leaving is known only after its last audio."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._messages = socket, asyncio.Queue[Message]()
        self._bytes, self._was_read = 0, asyncio.Event()

    async def fill(self) -> None:
        """Queue messages until the client disconnects."""
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            if message.get("bytes") != b"":
                self._messages.put_nowait(message)
                self._bytes += _size(message)
            while self._bytes > _READ_AHEAD_BYTES:
                self._was_read.clear()
                await self._was_read.wait()

    async def end_when_closing(self) -> None:
        await self._socket.app.state.connections.is_closing.wait()
        self._messages.put_nowait({"type": "websocket.receive", "text": "end"})

    async def audio(self) -> bytes | None:
        """Return the next message's bytes, or None at the client's `end`."""
        idle = self._socket.app.state.limits.idle_seconds
        try:
            async with asyncio.timeout(idle):
                message = await self._messages.get()
        except TimeoutError:
            detail = f"No audio came for {idle:g} s. Open another stream."
            raise _Closing(_POLICY_VIOLATION, detail) from None
        self._bytes -= _size(message)
        self._was_read.set()
        if message.get("bytes") is None and message.get("text") != "end":
            detail = "Send 16-bit samples as binary messages, and then the text `end`."
            raise _Closing(_UNSUPPORTED_DATA, detail)
        return message.get("bytes")


def _size(message: Message) -> int:
    return sys.getsizeof(message) + len(message.get("bytes") or message.get("text") or "")


async def transcribe_live(socket: WebSocket) -> None:
    state = socket.app.state
    try:
        rate = int(socket.query_params.get("sample_rate", "16000"))
        recognizer = state.scheduler.serving(state.recognizer, Priority.LIVE)
        stream = recognizer.stream(rate, endpointing=True)
    except (HarkenError, ValueError) as error:
        text = str(error) if isinstance(error, HarkenError) else "Give sample_rate in whole hertz."
        await socket.send_denial_response(refusal(400, text))
        return
    await socket.accept(PROTOCOL if PROTOCOL in socket.scope["subprotocols"] else None)
    inbox = _Inbox(socket)
    async with anyio.create_task_group() as tasks:

        async def stop_when_gone() -> None:
            await inbox.fill()
            if cancelled := stop_signal.get():
                cancelled.set()
            tasks.cancel_scope.cancel()

        tasks.start_soon(stop_when_gone)
        tasks.start_soon(inbox.end_when_closing)
        with contextlib.suppress(CancelledError, WebSocketDisconnect, WebSocketDisconnected):
            try:
                await _decode(socket, inbox, stream, rate)
                await socket.close(_NORMAL_CLOSURE)
            except _Closing as closing:
                code, message = closing.args
                await socket.send_json({"type": "error", "message": message})
                await socket.close(code)
        tasks.cancel_scope.cancel()


async def _decode(socket: WebSocket, inbox: _Inbox, stream: Stream, rate: int) -> None:
    state = socket.app.state
    shown, odd_byte = "", b""
    max_seconds = state.limits.stream_seconds
    allowed = round(max_seconds * rate)
    while allowed >= 0 and (data := await inbox.audio()) is not None:
        data = odd_byte + data
        count = len(data) // 2
        samples, odd_byte = np.frombuffer(data, "<i2", count)[:allowed], data[2 * count :]
        allowed -= count
        state.metrics.audio.labels("stream").inc(len(samples) / rate)
        with state.metrics.work.labels("stream").time():
            transcript = await to_thread.run_sync(stream.accept, samples, limiter=state.threads)
        if transcript.is_final or transcript.text != shown:
            await _send(socket, transcript)
            shown = "" if transcript.is_final else transcript.text
    await _send(socket, await to_thread.run_sync(stream.finish, limiter=state.threads))
    if allowed < 0:
        raise _Closing(_POLICY_VIOLATION, f"The limit of a stream is {max_seconds:g} s. Reconnect.")
    if state.connections.is_closing.is_set():
        raise _Closing(_SERVICE_RESTART, STOPPING)


async def _send(socket: WebSocket, transcript: Transcript) -> None:
    body = transcript.as_dict() if transcript.is_final else {"text": transcript.text}
    await socket.send_json({"type": "final" if transcript.is_final else "partial", **body})
