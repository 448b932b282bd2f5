import contextlib
import http.client
import io
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import openai
import pytest
import soundfile
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import harken
from harken.recognizer import Stream
from harken.serve import make_app
from tests.importers.hub_models import write_whisper
from tests.manual import blocks
from tests.recognizer.test_long_recordings import talk
from tests.tones import say

ROUTE = "/v1/audio/transcriptions"


def file_of(samples, format="WAV"):
    soundfile.write(stream := io.BytesIO(), samples, 8000, format=format)
    return "a.wav", stream.getvalue()


def client_of(address, key="none"):
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key=key, max_retries=0)
    return lambda file, **fields: client.audio.transcriptions.create(
        model="any", file=file, **fields
    )


def fetch(address, path, method="GET", body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=20)) as connection:
        connection.request(
            method, path, body, {name.replace("_", "-"): each for name, each in headers.items()}
        )
        return (response := connection.getresponse()).status, response.read().decode()


def raw(address, data):
    connection = socket.create_connection(tuple(address.split(":")), 20)
    connection.sendall(data)
    return connection


def head(address, size):
    kind = "Content-Type: multipart/form-data; boundary=x"
    return f"POST {ROUTE} HTTP/1.1\r\nHost: {address}\r\n{kind}\r\n{size}\r\n\r\n".encode()


def wait_for_connections(address, count):
    for _ in range(400):
        if f"harken_connections {count}.0" in fetch(address, "/metrics")[1]:
            return
        time.sleep(0.05)
    pytest.fail(f"there are never {count} connections")


def test_openais_client_gets_each_format(serve):
    transcribe, file = client_of(address := serve()), file_of(say("do fa"))
    assert transcribe(file, language="en", prompt="any", temperature=0).text == "do fa"
    assert transcribe(file, response_format="text") == "do fa\n"
    assert re.fullmatch(
        r"1\n[\d:,]+ --> [\d:,]+\ndo fa\n\n", transcribe(file, response_format="srt")
    )
    assert transcribe(file, response_format="vtt").startswith("WEBVTT\n\n00:")
    samples, words, _ = talk(12, 0.5)
    verbose = transcribe(
        file_of(samples), response_format="verbose_json", timestamp_granularities=["word"]
    )
    assert (
        [each.word for each in verbose.words]
        == words
        == " ".join(each.text for each in verbose.segments).split()
    )
    assert verbose.duration == pytest.approx(len(samples) / 8000)
    for wrong, fields, message in (
        (("a.wav", b"rubbish"), {}, "damaged, or no audio"),
        (("a.wav", b""), {}, "empty"),
        (file, {"response_format": "xml"}, "Choose a response_format"),
    ):
        with pytest.raises(openai.BadRequestError, match=message):
            transcribe(wrong, **fields)
    metrics = fetch(address, "/metrics")[1]
    assert (
        'harken_refusals_total{status="400"} 3.0' in metrics
        and "harken_audio_seconds_total" in metrics
    )


def test_the_guides_examples_run(serve, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    soundfile.write("talk.m4a", say("mi re"), 8000, format="WAV")
    address = serve()
    exec(blocks("docs/serving.md", "python")[0].replace("127.0.0.1:8000", address), {})
    assert capsys.readouterr().out == "mi re\n"
    if not shutil.which("curl"):
        pytest.skip("The guide's first example needs curl.")
    curl = blocks("docs/serving.md", "sh")[1].replace("127.0.0.1:8000", address)
    assert json.loads(subprocess.check_output(curl.split()))["text"] == "mi re"


def test_a_stream_gives_partial_and_final_words_from_any_split_of_its_bytes(serve):
    samples, words, _ = talk(3, 1.6, 44100)
    data = (samples * 32767).astype("<i2").tobytes()
    with connect(f"ws://{serve()}/v1/stream?sample_rate=44100") as stream:
        for start in range(0, len(data), 9999):
            stream.send(data[start : start + 9999])
        stream.send("end")
        messages = list(map(json.loads, stream))
    assert messages[0]["type"] == "partial" and stream.close_code == 1000
    assert [
        word["text"] for each in messages if each["type"] == "final" for word in each["words"]
    ] == words


def test_the_key_guards_all_but_the_page_and_health(serve):
    address, file = serve(api_key=(key := "open sesame")), file_of(say("mi"))
    statuses = [fetch(address, path)[0] for path in ("/", "/health", "/metrics", "/v1/models")]
    assert statuses == [200, 200, 401, 401]
    assert fetch(address, "/metrics", Authorization="Bearer é")[0] == 401
    with pytest.raises(openai.AuthenticationError):
        client_of(address, "wrong")(file)
    assert client_of(address, key)(file).text == "mi"
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"ws://{address}/v1/stream", subprotocols=["harken", "key.00"])
    with connect(
        f"ws://{address}/v1/stream", additional_headers={"Authorization": f"Bearer {key}"}
    ):
        pass


def test_without_a_key_other_sites_are_refused(serve):
    address = serve()
    assert fetch(address, "/v1/models", Origin=f"http://{address}")[0] == 200
    assert fetch(address, "/v1/models", Origin="http://site.invalid")[0] == 403
    assert fetch(address, "/v1/models", Host="site.invalid")[0] == 403


def test_each_limit_gives_a_quick_refusal(serve):
    address = serve(upload_mb=0.1, file_seconds=20, stream_seconds=2, idle_seconds=0.5)
    for data, status in (
        (head(address, "Content-Length: 100001"), b"413"),
        (
            head(address, "Transfer-Encoding: chunked")
            + b"20005\r\n--x\r\n"
            + b"a" * 2**17
            + b"\r\n",
            (b"413", b"400"),
        ),
        (head(address, "Content-Length: 999") + b"--x", b"408"),
        (b"\0rubbish\r\n\r\n", b"400"),
    ):
        with raw(address, data) as connection:
            assert connection.recv(99)[9:12] in ((status,) if isinstance(status, bytes) else status)
    with raw(address, b"GET / HTTP/1.1\r\nHo") as connection:
        assert connection.recv(99) == b""
    with pytest.raises(openai.APIStatusError, match="limit of a recording is 20 s"):
        client_of(address)(file_of(np.zeros(8000 * 600), "FLAC"))
    for message, code, error in (
        (None, 1008, "No audio came"),
        (bytes(70_000), 1008, "limit of a stream"),
        ("hello", 1003, "binary"),
    ):
        with connect(f"ws://{address}/v1/stream") as stream, pytest.raises(ConnectionClosed):
            stream.send(message or b"")
            while True:
                last = json.loads(stream.recv())
        assert stream.close_code == code and error in last["message"]
    for rate in ("0", "fast", "9" * 5000):
        with pytest.raises(InvalidStatus, match="400"):
            connect(f"ws://{address}/v1/stream?sample_rate={rate}")
    assert client_of(address)(file_of(say("re"))).text == "re"


def test_a_full_server_says_so_and_clients_that_vanish_free_their_places(serve):
    address, file = serve(connections=2), file_of(say("re"))
    with (
        connect(f"ws://{address}/v1/stream") as stream,
        raw(address, head(address, "Content-Length: 999")),
    ):
        stream.send(np.random.default_rng(0).bytes(64_000))
        wait_for_connections(address, 2)
        assert fetch(address, ROUTE, "POST")[0] == 503 and fetch(address, "/health")[0] == 200
        with pytest.raises(InvalidStatus, match="503"):
            connect(f"ws://{address}/v1/stream")
        stream.socket.shutdown(socket.SHUT_RDWR)
    wait_for_connections(address, 0)
    assert fetch(address, ROUTE, "POST", b"{}")[0] == 400
    assert client_of(address)(file).text == "re"


def test_whisper_takes_a_language_and_live_audio_by_utterances(serve, hears_tones, tmp_path):
    transcribe = client_of(address := serve(write_whisper(tmp_path)))
    assert (
        transcribe(file_of(say("do")), language="es", response_format="verbose_json").language
        == "spanish"
    )
    with pytest.raises(openai.BadRequestError, match="Choose from: en, es"):
        transcribe(file_of(say("do")), language="xx")
    assert not json.loads(fetch(address, "/health")[1])["streams"]
    with connect(f"ws://{address}/v1/stream?sample_rate=8000") as socket:
        socket.send((say("do re") * 32767).astype("<i2").tobytes())
        socket.send("end")
        (answer,) = map(json.loads, socket)
    assert answer["type"] == "final" and answer["words"]


def test_the_command_listens_on_loopback_and_leaves_on_request(trained_run, harken_cli):
    command = [sys.executable, "-m", "harken", "serve", trained_run, "--port", "0", "connections=3"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address, port = re.fullmatch(
                r"Listening on http://(127.0.0.1:(\d+))\n", process.stderr.readline()
            ).groups()
            assert json.loads(fetch(address, "/health")[1])["status"] == "ok"
            assert (
                "Choose another" in harken_cli("serve", trained_run, "--port", port, status=1).err
            )
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()


def test_the_key_holds_where_the_application_is_mounted(trained_run):
    outer = Starlette(routes=[Mount("/speech", make_app(harken.load(trained_run), None, "secret"))])
    client, file = TestClient(outer), {"file": file_of(say("do"))}
    assert client.post(f"/speech{ROUTE}", files=file).status_code == 401
    assert client.get("/speech/metrics").status_code == 401
    assert [client.get(f"/speech/{each}").status_code for each in ("", "health")] == [200, 200]
    key = {"Authorization": "Bearer secret"}
    assert client.post(f"/speech{ROUTE}", files=file, headers=key).json() == {"text": "do"}


def test_decoding_stops_when_a_streams_client_has_gone(serve, monkeypatch):
    calls, accept = [], Stream.accept

    def slowly(self, samples):
        calls.append(time.sleep(0.02))
        return accept(self, samples)

    monkeypatch.setattr(Stream, "accept", slowly)
    address = serve()
    with connect(f"ws://{address}/v1/stream", close_timeout=0) as stream:
        for _ in range(1000):
            stream.send(bytes(640))  # silence, to which the server answers nothing
    while "harken_connections 1" in fetch(address, "/metrics")[1]:
        time.sleep(0.01)
    assert len(calls) < 500
