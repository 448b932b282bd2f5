"""A transcript in the shapes of OpenAI's audio API, and in the page's."""

import bisect
import functools
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Protocol

from starlette.responses import JSONResponse, PlainTextResponse, Response

from harken.recognizer import Recognizer, Transcript, formats
from harken.recognizer.subtitles import cues_of
from harken.search.scores import SegmentScores, compression_ratio
from harken.serve.forms import Order
from harken.text.languages import CODES, name_of
from harken.text.scripts import join_words

_SURE_OF_A_LANGUAGE, _CHARACTERS_TO_TELL = 0.9, 2000


class Heard(Protocol):
    """`seconds` grows while the file is read, and `transcript` is there at the end."""

    recognizer: Recognizer
    transcript: Transcript
    seconds: float
    stated_seconds: float


def response(heard: Heard, order: Order) -> Response:
    said, usage = heard.transcript, {"usage": {"type": "duration", "seconds": heard.seconds}}
    if writer := {"text": formats.as_text, "srt": formats.as_srt, "vtt": formats.as_vtt}.get(
        order.format
    ):
        return PlainTextResponse(writer(said))
    body: dict[str, Any] = {"text": said.text}
    if order.format == "diarized_json":
        body |= {
            "task": "transcribe",
            "duration": heard.seconds,
            "segments": [*_turns(said)],
        } | usage
    elif order.format == "verbose_json":
        translates = order.options.translates
        body |= {
            "task": "translate" if translates else "transcribe",
            "language": name_of("en" if translates else _language(heard)),
            "duration": heard.seconds,
            "segments": [*_segments(said, heard.recognizer)],
        } | ({} if translates else usage)
        if order.wants_words:
            body["words"] = [
                {"word": text, "start": start, "end": end, "confidence": confidence}
                for text, start, end, confidence in said.words or ()
            ]
    return JSONResponse(body)


async def events(
    parts: AsyncIterator[Transcript], heard: Heard, order: Order
) -> AsyncIterator[dict[str, Any]]:
    last = ""
    async for part in parts:
        if order.route == "page":
            done = part.segments[-1].end if part.segments else 0
            yield {
                "type": "progress",
                "done": done,
                "duration": heard.stated_seconds,
                "text": part.text,
            }
        elif part.text and not order.speakers:
            delta, last = join_words([last, part.text])[len(last) :], part.text
            yield {"type": "transcript.text.delta", "delta": delta}
    if order.route == "page":
        yield {"type": "final", "duration": heard.seconds, **heard.transcript.as_dict()}
        return
    for turn in _turns(heard.transcript):
        yield turn
    yield {"type": "transcript.text.done", "text": heard.transcript.text}


def _turns(said: Transcript) -> Iterator[dict[str, Any]]:
    """OpenAI calls speakers A, B and so on."""
    names: dict[str, str] = {}
    for number, turn in enumerate(said.turns or ()):
        rounds, letter = divmod(len(names), 26)
        name = names.setdefault(turn.speaker, chr(ord("A") + letter) * (rounds + 1))
        own = turn._replace(speaker=name)._asdict()
        yield {"type": "transcript.text.segment", "id": f"seg_{number}", **own}


def _segments(said: Transcript, recognizer: Recognizer) -> Iterator[dict[str, Any]]:
    """As long as subtitles, with the scores of the stretch that each was decoded in."""
    starts = [segment.start for segment in said.segments]
    for id, cue in enumerate(cues_of(said)):
        at = max(0, bisect.bisect(starts, (cue.start + cue.end) / 2) - 1)
        scores = (*said.segment_scores[at : at + 1], SegmentScores(0, 0, 0, 0))[0]
        yield {
            "id": id,
            "seek": round(100 * starts[at]),
            "start": cue.start,
            "end": cue.end,
            "text": cue.text,
            "tokens": recognizer.spec.tokenizer.encode(cue.text),
            **{name: value or 0.0 for name, value in scores._asdict().items()},
            "compression_ratio": compression_ratio(cue.text),
        }


def _language(heard: Heard) -> str:
    """A model that does not tell has its text looked at. In doubt it is taken for English."""
    said, codes = heard.transcript, heard.recognizer.spec.description.language_codes
    if told := said.language or heard.recognizer.options.language:
        return told
    if len(codes) == 1:
        return codes[0]
    code, probability = _identifier(tuple(codes or CODES)).classify(said.text[:_CHARACTERS_TO_TELL])
    return str(code) if probability >= _SURE_OF_A_LANGUAGE else "en"


@functools.cache
def _identifier(codes: Sequence[str]) -> Any:
    from py3langid import langid

    identifier = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
    identifier.set_languages([each for each in codes if each in identifier.nb_classes])
    return identifier
