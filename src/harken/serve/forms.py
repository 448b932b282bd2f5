"""Reading and checking the form fields of an upload."""

from typing import Any, BinaryIO, Literal, NamedTuple

from starlette.datastructures import FormData, UploadFile

from harken.errors import ConfigError
from harken.recognizer import Recognizer
from harken.serve.limits import BadField

Route = Literal["transcriptions", "translations", "page"]
_FORMATS = "json", "text", "srt", "vtt", "verbose_json"
_STREAMED_FORMATS = "json", "text", "diarized_json"


class Options(NamedTuple):
    """A request's decoding options. Requests with equal options share batches."""

    translates: bool = False
    language: str = ""
    prompt: str = ""
    temperature: float = 0


class UploadForm(NamedTuple):
    file: BinaryIO
    route: Route
    options: Options
    format: str
    streams: bool
    wants_words: bool
    speakers: Literal["auto"] | None


def read_form(form: FormData, route: Route) -> UploadForm:
    def field(name: str, *choices: str) -> str:
        value = str(form.get(name) or "").strip()
        if choices and (value := value.lower() or choices[0]) not in choices:
            raise BadField(name, f"Choose a {name} from: {', '.join(choices)}.")
        return value

    if not isinstance(file := form.get("file"), UploadFile):
        raise BadField("file", "There is no `file`. Send the recording as multipart form data.")
    formats = _FORMATS if route == "translations" else (*_FORMATS, "diarized_json")
    format = field("response_format", *formats)
    streams = route == "page" or field("stream", "false", "true") == "true"
    if streams and format not in _STREAMED_FORMATS:
        allowed = ", ".join(_STREAMED_FORMATS)
        raise BadField("stream", f"A stream's response_format is one of: {allowed}.")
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
    speakers: Literal["auto"] | None = "auto" if format == "diarized_json" else None
    return UploadForm(file.file, route, options, format, streams, "word" in granularities, speakers)


def recognizer_for(recognizer: Recognizer, options: Options) -> Recognizer:
    """Apply the options that the model can use. OpenAI's clients send them all to any model."""
    description, tokenizer = recognizer.spec.description, recognizer.spec.tokenizer
    changes: dict[str, Any] = {}
    if options.language and description.language_codes:
        changes["language"] = options.language
    if max_tokens := description.max_prompt_tokens:
        prompt = " ".join(options.prompt.split())
        while (excess := len(tokens := tokenizer.encode(prompt)) - max_tokens) > 0:
            # Like OpenAI, keep a long prompt's end. That may tokenise differently, hence the loop.
            prompt = min(tokenizer.decode(tokens[excess:]), prompt[1:].strip(), key=len)
        changes |= {"prompt": prompt} if prompt else {}
        changes |= {"temperature": options.temperature} if options.temperature else {}
    try:
        recognizer = recognizer.changed(**changes) if changes else recognizer
    except ConfigError as error:
        raise BadField("language", str(error)) from None
    try:
        return recognizer.changed(task="translate") if options.translates else recognizer
    except ConfigError:
        message = "This server's model cannot translate. Whisper small can."
        raise BadField("model", message) from None
