"""`POST /v1/audio/transcriptions`, as OpenAI's clients expect it."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from anyio import to_thread
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from harken.audio.blocks import mono, opened
from harken.recognizer import Recognizer, Transcript, formats
from harken.recognizer.subtitles import cues_of
from harken.recognizer.transcript import joined

FORMATS = "json", "text", "srt", "vtt", "verbose_json"
_MOST_FIELDS, _FIELD_BYTES = 32, 2**16


async def transcribe_upload(request: Request) -> Response:
    state = request.app.state
    async with request.form(
        max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
    ) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            raise HTTPException(
                400, "There is no `file`. Send the recording as multipart form data."
            )
        if (format := form.get("response_format") or "json") not in FORMATS:
            raise HTTPException(400, f"Choose a response_format from: {', '.join(FORMATS)}.")
        if str(form.get("stream")).lower() == "true":
            raise HTTPException(400, "Leave `stream` out. For live audio, use /v1/stream.")
        recognizer = state.recognizer
        if (language := form.get("language")) and recognizer.spec.description.language_codes:
            recognizer = recognizer.in_language(str(language))
        heard, parts = _Heard(state.limits.file_seconds), []
        with (
            state.metrics.work.labels("file").time(),
            contextlib.closing(heard.transcripts(recognizer, file)) as pieces,
        ):
            while part := await to_thread.run_sync(next, pieces, None, limiter=state.workers):
                parts.append(part)
                if await request.is_disconnected():
                    raise HTTPException(499, "The client has gone.")
    state.metrics.audio.labels("file").inc(heard.seconds)
    said = joined(parts)
    return _response(said, str(format), heard.seconds, said.language or recognizer.options.language)


class _Heard:
    """Counts the audio, since not every header states it."""

    def __init__(self, most_seconds: float) -> None:
        self._most, self.seconds = most_seconds, 0.0

    def transcripts(
        self, recognizer: Recognizer, file: UploadFile
    ) -> Generator[Transcript, None, None]:
        with opened(file.file, "The file") as recording:
            self._check(recording.seconds or 0)
            blocks = self._counted(mono(recording, None), recording.rate)
            yield from recognizer.transcribe_blocks(blocks, recording.rate)

    def _counted(self, blocks: Iterator[np.ndarray], rate: int) -> Iterator[np.ndarray]:
        for block in blocks:
            self.seconds += len(block) / rate
            self._check(self.seconds)
            yield block

    def _check(self, seconds: float) -> None:
        if seconds > self._most:
            raise HTTPException(413, f"The limit of a recording is {self._most:g} s. Cut it.")


def _response(
    transcript: Transcript, format: str, seconds: float, language: str | None
) -> Response:
    if format == "json":
        return JSONResponse({"text": transcript.text})
    if format == "text":
        return PlainTextResponse(f"{transcript.text}\n")
    if format != "verbose_json":
        return PlainTextResponse(
            (formats.as_srt if format == "srt" else formats.as_vtt)(transcript)
        )
    body: dict[str, Any] = {"task": "transcribe", "language": language or "", "duration": seconds}
    body["segments"] = [
        {"id": id, "text": cue.text, "start": cue.start, "end": cue.end}
        for id, cue in enumerate(cues_of(transcript))
    ]
    if transcript.words is not None:
        body["words"] = [
            {"word": text, "start": start, "end": end, "confidence": confidence}
            for text, start, end, confidence in transcript.words
        ]
    return JSONResponse({"text": transcript.text} | body)
