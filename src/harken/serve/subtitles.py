"""`POST /v1/subtitles`: the page's corrected words as SRT or WebVTT."""

from typing import Annotated, Literal

from anyio import to_thread
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from harken.recognizer import Transcript, Word, formats
from harken.text import clean

_MOST_BYTES, _MOST_WORDS = 10**7, 60_000
_Seconds = Annotated[float, Field(ge=0, le=1e6)]


class _Word(BaseModel):
    text: str = Field(max_length=1000)
    start: _Seconds
    end: _Seconds
    speaker: str = Field("", max_length=100)


class _Body(BaseModel):
    format: Literal["srt", "vtt"]
    words: list[_Word] = Field(max_length=_MOST_WORDS)


async def write_subtitles(request: Request) -> Response:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > _MOST_BYTES:
            raise HTTPException(413, f"The limit of a transcript is {_MOST_BYTES // 10**6} MB.")
    try:
        body = _Body.model_validate_json(data)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "The body"
        raise HTTPException(400, f"{place}: {fault['msg']}. Correct it.") from None
    return PlainTextResponse(await to_thread.run_sync(_written, body))


def _written(body: _Body) -> str:
    given = sorted((each for each in body.words if clean(each.text)), key=lambda each: each.start)
    words = tuple(
        Word(clean(each.text), each.start, max(each.start, each.end), 1) for each in given
    )
    said = Transcript("", words, word_speakers=tuple(clean(each.speaker) for each in given))
    return (formats.as_srt if body.format == "srt" else formats.as_vtt)(said)
