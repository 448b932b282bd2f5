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
_DONE, _BAD_DATA, _PAST_A_LIMIT, _RESTART = 1000, 1003, 1008, 1012
_READ_AHEAD_BYTES = 2**25  # 17 minutes at 16 kHz


class _Closing(Exception):
    """With the WebSocket's code, and a message."""


class _Inbox:
    """Reads ahead of the decoder, since a client's leaving is known only after its last audio."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._messages = socket, asyncio.Queue[Message]()
        self._bytes, self._was_read = 0, asyncio.Event()

    async def fill(self) -> None:
        """Returns when the client has gone."""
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
        """None at the client's `end`."""
        try:
            async with asyncio.timeout(idle := self._socket.app.state.limits.idle_seconds):
                message = await self._messages.get()
        except TimeoutError:
            raise _Closing(
                _PAST_A_LIMIT, f"No audio came for {idle:g} s. Open another stream."
            ) from None
        self._bytes -= _size(message)
        self._was_read.set()
        if message.get("bytes") is None and message.get("text") != "end":
            raise _Closing(
                _BAD_DATA, "Send 16-bit samples as binary messages, and then the text `end`."
            )
        return message.get("bytes")


def _size(message: Message) -> int:
    return sys.getsizeof(message) + len(message.get("bytes") or message.get("text") or "")


async def transcribe_live(socket: WebSocket) -> None:
    given = socket.query_params.get("sample_rate", "16000")
    try:
        rate = int(given)
        state = socket.app.state
        own = state.scheduler.serving(state.recognizer, Priority.LIVE)
        stream = own.stream(rate, endpointing=True)
    except (HarkenError, ValueError) as error:
        message = (
            str(error) if isinstance(error, HarkenError) else "Give sample_rate in whole hertz."
        )
        await socket.send_denial_response(refusal(400, message))
        return
    await socket.accept(PROTOCOL if PROTOCOL in socket.scope["subprotocols"] else None)
    inbox = _Inbox(socket)
    async with anyio.create_task_group() as tasks:

        async def stop_when_gone() -> None:
            await inbox.fill()
            if is_unwanted := stop_signal.get():
                is_unwanted.set()
            tasks.cancel_scope.cancel()

        tasks.start_soon(stop_when_gone)
        tasks.start_soon(inbox.end_when_closing)
        with contextlib.suppress(CancelledError, WebSocketDisconnect, WebSocketDisconnected):
            try:
                await _decode(socket, inbox, stream, rate)
                await socket.close(_DONE)
            except _Closing as closing:
                code, message = closing.args
                await socket.send_json({"type": "error", "message": message})
                await socket.close(code)
        tasks.cancel_scope.cancel()


async def _decode(socket: WebSocket, inbox: _Inbox, stream: Stream, rate: int) -> None:
    state = socket.app.state
    shown, odd_byte, longest = "", b"", state.limits.stream_seconds
    allowed = round(longest * rate)
    while allowed >= 0 and (data := await inbox.audio()) is not None:
        data, count = odd_byte + data, (len(odd_byte) + len(data)) // 2
        samples, odd_byte = np.frombuffer(data, "<i2", count)[:allowed], data[2 * count :]
        allowed -= count
        state.metrics.audio.labels("stream").inc(len(samples) / rate)
        with state.metrics.work.labels("stream").time():
            said = await to_thread.run_sync(stream.accept, samples, limiter=state.threads)
        if said.is_final or said.text != shown:
            await _send(socket, said)
            shown = "" if said.is_final else said.text
    await _send(socket, await to_thread.run_sync(stream.finish, limiter=state.threads))
    if allowed < 0:
        raise _Closing(_PAST_A_LIMIT, f"The limit of a stream is {longest:g} s. Reconnect.")
    if state.connections.is_closing.is_set():
        raise _Closing(_RESTART, STOPPING)


async def _send(socket: WebSocket, said: Transcript) -> None:
    body = said.as_dict() if said.is_final else {"text": said.text}
    await socket.send_json({"type": "final" if said.is_final else "partial", **body})
