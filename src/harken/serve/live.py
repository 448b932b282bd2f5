"""The WebSocket `/v1/stream`: 16-bit samples in, JSON out."""

import asyncio
import contextlib

import numpy as np
from anyio import to_thread
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketDisconnected

from harken.errors import HarkenError
from harken.recognizer import Transcript
from harken.serve.limits import refusal

PROTOCOL = "harken"
_DONE, _BAD_DATA, _PAST_A_LIMIT = 1000, 1003, 1008


class _Closing(Exception):
    """With the WebSocket's code, and a message."""


async def transcribe_live(socket: WebSocket) -> None:
    state, given = socket.app.state, socket.query_params.get("sample_rate", "16000")
    try:
        rate = int(given)
        stream = state.recognizer.stream(rate, endpointing=True)
    except (HarkenError, ValueError) as error:
        message = (
            str(error) if isinstance(error, HarkenError) else "Give sample_rate in whole hertz."
        )
        return await socket.send_denial_response(refusal(400, message))
    await socket.accept(PROTOCOL if PROTOCOL in socket.scope["subprotocols"] else None)
    with contextlib.suppress(WebSocketDisconnect, WebSocketDisconnected):
        try:
            shown, odd_byte, longest = "", b"", state.limits.stream_seconds
            allowed = round(longest * rate)
            while allowed >= 0 and (data := await _receive(socket)) is not None:
                data, count = odd_byte + data, (len(odd_byte) + len(data)) // 2
                samples, odd_byte = np.frombuffer(data, "<i2", count)[:allowed], data[2 * count :]
                allowed -= count
                state.metrics.audio.labels("stream").inc(len(samples) / rate)
                with state.metrics.work.labels("stream").time():
                    said = await to_thread.run_sync(stream.accept, samples, limiter=state.workers)
                if said.is_final or said.text != shown:
                    await _send(socket, said)
                    shown = "" if said.is_final else said.text
            await _send(socket, await to_thread.run_sync(stream.finish, limiter=state.workers))
            if allowed < 0:
                raise _Closing(_PAST_A_LIMIT, f"The limit of a stream is {longest:g} s. Reconnect.")
            await socket.close(_DONE)
        except _Closing as closing:
            code, message = closing.args
            await socket.send_json({"type": "error", "message": message})
            await socket.close(code)


async def _receive(socket: WebSocket) -> bytes | None:
    """None at the client's `end`."""
    try:
        async with asyncio.timeout(idle := socket.app.state.limits.idle_seconds):
            while (message := await socket.receive()).get("bytes") == b"":
                pass
    except TimeoutError:
        raise _Closing(
            _PAST_A_LIMIT, f"No audio came for {idle:g} s. Open another stream."
        ) from None
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    if message.get("bytes") is None and message.get("text") != "end":
        raise _Closing(
            _BAD_DATA, "Send 16-bit samples as binary messages, and then the text `end`."
        )
    return message.get("bytes")


async def _send(socket: WebSocket, said: Transcript) -> None:
    body = said.as_dict() if said.is_final else {"text": said.text}
    await socket.send_json({"type": "final" if said.is_final else "partial", **body})
