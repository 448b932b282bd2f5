"""Formatting a transcript as the responses of OpenAI's audio API, or as the page's events."""

import bisect
import functools
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Protocol

from more_itertools import nth
from starlette.responses import JSONResponse, PlainTextResponse, Response

from harken.recognizer import Recognizer, Transcript, formats
from harken.recognizer.subtitles import cues_of
from harken.search.scores import SegmentScores, compression_ratio
from harken.serve.forms import UploadForm
from harken.text.languages import CODES, name_of
from harken.text.scripts import join_words

_MIN_LANGUAGE_PROBABILITY, _LANGUAGE_ID_CHARACTERS = 0.9, 2000
_TEXT_FORMATS = {"text": formats.as_text, "srt": formats.as_srt, "vtt": formats.as_vtt}


class Transcription(Protocol):
    """An upload in progress. `seconds` grows as it is read, and `transcript` is set at its end."""

    recognizer: Recognizer
    transcript: Transcript
    seconds: float
    stated_seconds: float


def response(job: Transcription, form: UploadForm) -> Response:
    transcript, usage = job.transcript, {"usage": {"type": "duration", "seconds": job.seconds}}
    if formatter := _TEXT_FORMATS.get(form.format):
        return PlainTextResponse(formatter(transcript))
    body: dict[str, Any] = {"text": transcript.text}
    if form.format == "diarized_json":
        segments = list(_turns(transcript))
        body |= {"task": "transcribe", "duration": job.seconds, "segments": segments, **usage}
    elif form.format == "verbose_json":
        translates = form.options.translates
        body |= {
            "task": "translate" if translates else "transcribe",
            "language": name_of("en" if translates else _language(job)),
            "duration": job.seconds,
            "segments": list(_segments(transcript, job.recognizer)),
        } | ({} if translates else usage)
        if form.wants_words:
            body["words"] = [
                {"word": text, "start": start, "end": end, "confidence": confidence}
                for text, start, end, confidence in transcript.words or ()
            ]
    return JSONResponse(body)


async def events(
    parts: AsyncIterator[Transcript], job: Transcription, form: UploadForm
) -> AsyncIterator[dict[str, Any]]:
    previous = ""
    async for part in parts:
        if form.route == "page":
            done = part.segments[-1].end if part.segments else 0
            duration = job.stated_seconds
            yield {"type": "progress", "done": done, "duration": duration, "text": part.text}
        elif part.text and not form.speakers:
            delta = join_words([previous, part.text])[len(previous) :]
            previous = part.text
            yield {"type": "transcript.text.delta", "delta": delta}
    if form.route == "page":
        yield {"type": "final", "duration": job.seconds, **job.transcript.as_dict()}
        return
    for turn in _turns(job.transcript):
        yield turn
    yield {"type": "transcript.text.done", "text": job.transcript.text}


def _turns(transcript: Transcript) -> Iterator[dict[str, Any]]:
    """Yield the turns as OpenAI's segments, whose speakers are called A, B and so on."""
    names: dict[str, str] = {}
    for number, turn in enumerate(transcript.turns or ()):
        rounds, letter = divmod(len(names), 26)
        name = names.setdefault(turn.speaker, chr(ord("A") + letter) * (rounds + 1))
        fields = turn._replace(speaker=name)._asdict()
        yield {"type": "transcript.text.segment", "id": f"seg_{number}", **fields}


def _segments(transcript: Transcript, recognizer: Recognizer) -> Iterator[dict[str, Any]]:
    """Yield a segment for each subtitle cue, with the scores of the piece that it lies in."""
    starts = [segment.start for segment in transcript.segments]
    for id, cue in enumerate(cues_of(transcript)):
        index = max(0, bisect.bisect(starts, (cue.start + cue.end) / 2) - 1)
        scores = nth(transcript.segment_scores, index, SegmentScores(0, 0, 0, 0))
        yield {
            "id": id,
            "seek": round(100 * starts[index]),
            "start": cue.start,
            "end": cue.end,
            "text": cue.text,
            "tokens": recognizer.spec.tokenizer.encode(cue.text),
            **{name: value or 0.0 for name, value in scores._asdict().items()},
            "compression_ratio": compression_ratio(cue.text),
        }


def _language(job: Transcription) -> str:
    """Return the language that the model knows, or else the text's. In doubt, it is English."""
    if language := job.recognizer.decoder.known_language(job.transcript.language):
        return language
    identifier = _identifier(tuple(job.recognizer.spec.description.language_codes or CODES))
    code, probability = identifier.classify(job.transcript.text[:_LANGUAGE_ID_CHARACTERS])
    return str(code) if probability >= _MIN_LANGUAGE_PROBABILITY else "en"


@functools.cache
def _identifier(codes: Sequence[str]) -> Any:
    from py3langid import langid

    identifier = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
    identifier.set_languages([each for each in codes if each in identifier.nb_classes])
    return identifier
