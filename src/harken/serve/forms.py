"""What the fields of an upload ask for."""

from typing import Any, BinaryIO, Literal, NamedTuple

from starlette.datastructures import FormData, UploadFile

from harken.errors import ConfigError
from harken.recognizer import Recognizer
from harken.serve.limits import BadField

Route = Literal["transcriptions", "translations", "page"]
_FORMATS = "json", "text", "srt", "vtt", "verbose_json", "diarized_json"
_STREAMED_FORMATS = "json", "text", "diarized_json"


class Options(NamedTuple):
    """Requests with the same share batches."""

    translates: bool = False
    language: str = ""
    prompt: str = ""
    temperature: float = 0


class Order(NamedTuple):
    file: BinaryIO
    route: Route
    options: Options
    format: str
    streams: bool
    wants_words: bool
    speakers: Literal["auto"] | None


def read_order(form: FormData, route: Route) -> Order:
    def field(name: str, *choices: str) -> str:
        value = str(form.get(name) or "").strip()
        if choices and (value := value.lower() or choices[0]) not in choices:
            raise BadField(name, f"Choose a {name} from: {', '.join(choices)}.")
        return value

    if not isinstance(file := form.get("file"), UploadFile):
        raise BadField("file", "There is no `file`. Send the recording as multipart form data.")
    format = field("response_format", *_FORMATS[: -1 if route == "translations" else None])
    streams = route == "page" or field("stream", "false", "true") == "true"
    if streams and format not in _STREAMED_FORMATS:
        raise BadField(
            "stream", f"A stream's response_format is one of: {', '.join(_STREAMED_FORMATS)}."
        )
    name = "timestamp_granularities"
    granularities = {*form.getlist(f"{name}[]"), *form.getlist(name)}
    if granularities - {"word", "segment"}:
        raise BadField(name, f"Choose {name} from: word, segment.")
    try:
        temperature = float(field("temperature") or 0)
    except ValueError:
        temperature = -1
    if not 0 <= temperature <= 1:
        raise BadField("temperature", "Give a temperature from 0 to 1.")
    options = Options(route == "translations", field("language"), field("prompt"), temperature)
    speakers: Any = "auto" if format == "diarized_json" else None
    return Order(file.file, route, options, format, streams, "word" in granularities, speakers)


def recognizer_for(recognizer: Recognizer, options: Options) -> Recognizer:
    """OpenAI's clients send these to any model, so one that has no use for a field ignores it."""
    description, tokenizer = recognizer.spec.description, recognizer.spec.tokenizer
    changes: dict[str, Any] = {}
    if options.language and description.language_codes:
        changes["language"] = options.language
    if options.translates:
        changes["task"] = "translate"
    if room := description.prompt_tokens:
        changes |= {"temperature": options.temperature} if options.temperature else {}
        prompt = " ".join(options.prompt.split())
        while (excess := len(tokens := tokenizer.encode(prompt)) - room) > 0:
            # As OpenAI does, a long one is read from its end. Its first word may be split anew.
            prompt = min(tokenizer.decode(tokens[excess:]), prompt[1:].strip(), key=len)
        changes |= {"prompt": prompt} if prompt else {}
    try:
        return recognizer.changed(**changes) if changes else recognizer
    except ConfigError as error:
        if options.translates and "only task" in str(error):
            raise BadField(
                "model", "This server's model cannot translate. Whisper small can."
            ) from None
        raise BadField("language", str(error)) from None
