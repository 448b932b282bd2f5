"""`POST /v1/subtitles`: the page's corrected words as SRT or WebVTT."""

from typing import Annotated, Literal

from anyio import to_thread
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from harken.recognizer import Transcript, Word, formats
from harken.text import clean

_MAX_BYTES, _MAX_WORDS = 10**7, 60_000
_Seconds = Annotated[float, Field(ge=0, le=1e6)]


class _Word(BaseModel):
    text: str = Field(max_length=1000)
    start: _Seconds
    end: _Seconds
    speaker: str = Field("", max_length=100)


class _Body(BaseModel):
    format: Literal["srt", "vtt"]
    words: list[_Word] = Field(max_length=_MAX_WORDS)


async def write_subtitles(request: Request) -> Response:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > _MAX_BYTES:
            raise HTTPException(413, f"The limit of a transcript is {_MAX_BYTES // 10**6} MB.")
    try:
        body = _Body.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "The body"
        raise HTTPException(400, f"{field}: {first['msg']}. Correct it.") from None
    return PlainTextResponse(await to_thread.run_sync(_subtitles, body))


def _subtitles(body: _Body) -> str:
    kept = sorted((word for word in body.words if clean(word.text)), key=lambda word: word.start)
    words = tuple(Word(clean(word.text), word.start, max(word.start, word.end), 1) for word in kept)
    transcript = Transcript("", words, word_speakers=tuple(clean(word.speaker) for word in kept))
    return (formats.as_srt if body.format == "srt" else formats.as_vtt)(transcript)
