"""Each answer, checked strictly with the types of OpenAI's own package."""

import json

import numpy as np
import openai
import pytest
from openai.types import ErrorObject, Model, audio
from pydantic import TypeAdapter
from starlette.testclient import TestClient

import harken
from harken.recognizer import Transcript
from harken.recognizer.decoder import Decoder
from harken.serve import Limits, make_app
from tests.importers.hub_models import write_parakeet, write_whisper
from tests.recognizer.test_long_recordings import talk
from tests.serve.test_routes import ROUTE, file_of
from tests.tones import say


def valid(kind, text):
    return TypeAdapter(kind).validate_json(text, strict=True)


def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    lines = [each.removeprefix("data: ") for each in response.text.split("\n\n")[:-1]]
    return [valid(audio.TranscriptionStreamEvent, line) for line in lines]


@pytest.fixture(scope="module")
def client(trained_run):
    return TestClient(make_app(harken.load(trained_run), Limits(file_seconds=100)))


@pytest.fixture(scope="module")
def long():
    samples, words, _ = talk(12, 1)
    return {"file": file_of(samples)}, " ".join(words)


def test_each_format_has_its_published_shape(client, long, two_voices):
    def post(**fields):
        return client.post(ROUTE, files=long[0], data=fields)

    assert valid(audio.Transcription, post().text).text == long[1]
    verbose = valid(audio.TranscriptionVerbose, post(response_format="verbose_json").text)
    assert (verbose.language, verbose.words) == ("english", None)
    assert " ".join(each.text for each in verbose.segments) == long[1]
    assert all(-1 < each.avg_logprob < 0 < len(each.tokens) for each in verbose.segments)
    timed = post(
        response_format="verbose_json", **{"timestamp_granularities[]": ["word", "segment"]}
    )
    words = valid(audio.TranscriptionVerbose, timed.text).words
    assert [each.word for each in words] == long[1].split()
    turns = valid(audio.TranscriptionDiarized, post(response_format="diarized_json").text).segments
    assert (turns[0].speaker, turns[-1].speaker) == ("A", "B")
    *deltas, done = events_of(post(stream="true"))
    assert len(deltas) > 1 and "".join(each.delta for each in deltas) == done.text == long[1]
    *segments, done = events_of(post(stream="True", response_format="diarized_json"))
    assert [each.model_dump() for each in segments] == [each.model_dump() for each in turns]
    (listed,) = client.get("/v1/models").json()["data"]
    for id in (listed["id"], "whisper-1"):
        assert valid(Model, client.get(f"/v1/models/{id}").text).id == id


@pytest.mark.parametrize(
    ("path", "fields", "status", "param"),
    [
        (ROUTE, {"temperature": "nan"}, 400, "temperature"),
        (ROUTE, {"temperature": "hot"}, 400, "temperature"),
        (ROUTE, {"timestamp_granularities[]": "letter"}, 400, "timestamp_granularities"),
        (ROUTE, {"stream": "true", "response_format": "srt"}, 400, "stream"),
        (ROUTE, {"stream": "maybe"}, 400, "stream"),
        (ROUTE, {"prompt": "a" * 2**17}, 400, None),
        ("/v1/audio/translations", {}, 400, "model"),
        ("/v1/subtitles", {}, 400, None),
        ("/v1/audio/speech", {}, 404, None),
        ("/v1/models/other", None, 404, None),
        (ROUTE, None, 405, None),
    ],
)
def test_each_error_has_its_published_shape(client, path, fields, status, param):
    file = {"file": file_of(say("do"))}
    answer = client.get(path) if fields is None else client.post(path, files=file, data=fields)
    error = valid(ErrorObject, json.dumps(answer.json()["error"]))
    assert (answer.status_code, error.param) == (status, param)


@pytest.mark.parametrize(
    "path", [ROUTE, "/v1/audio/translations", "/v1/transcripts", "/v1/subtitles"]
)
def test_the_limits_hold_on_every_route(path, hears_tones, tmp_path):
    limits = Limits(upload_mb=0.1, file_seconds=20)
    client = TestClient(make_app(harken.load(write_whisper(tmp_path)), limits, "key"))
    key, file = {"Authorization": "Bearer key"}, {"file": file_of(np.zeros(8000 * 21), "FLAC")}
    assert client.post(path, files=file).status_code == 401
    assert client.post(path, content=bytes(100_001), headers=key).status_code == 413
    assert client.post(path, files=file, headers=key).status_code == (400 if "sub" in path else 413)


def test_whisper_gets_the_prompt_the_temperature_and_the_task(
    serve, hears_tones, tmp_path, monkeypatch
):
    client = openai.OpenAI(base_url=f"http://{serve(write_whisper(tmp_path))}/v1", api_key="none")
    seen, decode = [], Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda *a: seen.append(a[0].options) or decode(*a))
    asked = {"model": "any", "file": file_of(say("do")), "response_format": "verbose_json"}
    response = client.audio.translations.with_raw_response.create(
        **asked, prompt="do re " * 999 + "end"
    )
    assert valid(audio.TranslationVerbose, response.text).language == "english"
    assert seen[-1].task == "translate" and seen[-1].prompt.endswith("do re end")
    assert client.audio.transcriptions.create(**asked, temperature=0.7).segments[0].temperature > 0
    assert (seen[-1].temperature, seen[-1].prompt) == (0.7, None)
    *_, done = client.audio.transcriptions.create(
        **asked | {"response_format": "json"}, stream=True
    )
    assert done.type == "transcript.text.done"


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Wir gehen heute Abend zusammen ins Kino.", "german"),
        ("We are going out tonight.", "english"),
    ],
)
def test_a_model_that_does_not_tell_its_language_has_it_read_off_its_text(
    text, language, hears_tones, tmp_path, monkeypatch
):
    (write_parakeet(tmp_path) / "README.md").write_text("---\nlanguage: [de, en, fr]\n---\n")
    client = TestClient(make_app(harken.load(tmp_path)))
    monkeypatch.setattr("harken.serve.uploads.joined", lambda _: Transcript(text))
    answer = client.post(
        ROUTE, files={"file": file_of(say("do"))}, data={"response_format": "verbose_json"}
    )
    assert answer.json()["language"] == language
