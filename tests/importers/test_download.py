"""Fetching a model from a stand-in for the hub, on loopback."""

import errno
import hashlib
import http.server
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
import torch
from huggingface_hub import constants

import harken
from harken.foreign import large_files
from harken.models import memory, registry
from harken.models.ctc_network import CtcNetwork
from tests.importers.hub_models import write_parakeet, write_whisper
from tests.tones import say

pytestmark = pytest.mark.usefixtures("hears_tones")


class Mirror(http.server.BaseHTTPRequestHandler):
    """It lists no files, and refuses some that it lacks."""

    def do_HEAD(self):
        id, _, rest = self.path[1:].partition("/resolve/")
        path = self.server.folder / id / rest.partition("/")[2]
        data = path.read_bytes() if path.is_file() else b""
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"X-Repo-Commit": "a" * 40, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        headers["Content-Length"] = len(data) - start
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        if not data and path.name != "processor_config.json":
            headers["X-Error-Code"] = "EntryNotFound" if path.parent.exists() else "RepoNotFound"
        absent = 404 if "X-Error-Code" in headers else 403
        self.send_response((206 if start else 200) if data else absent)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET" and path.name == "model.safetensors":
            self.server.starts.append(start)
            data = self.server.spoil(data)
        return data[start:]

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    served = write_parakeet(tmp_path / "served" / registry.DEFAULT_MODEL)
    (served / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    monkeypatch.chdir(tmp_path)
    soundfile.write("talk.wav", say("do re mi fa", 16000), 16000)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.folder, server.starts, server.spoil = tmp_path / "served", [], bytes
        server.words = harken.load(served).transcribe("talk.wav").text
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HARKEN_RETRIES", "0")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def one_error(harken_cli, *arguments):
    done = harken_cli("transcribe", *arguments, status=1)
    (error,) = (line for line in done.err.splitlines() if not line.startswith("Downloading"))
    assert not done.out
    return error


def test_the_default_model_is_announced_once_and_then_needs_no_network(hub, harken_cli):
    done = harken_cli("transcribe", "talk.wav")
    assert done.out == f"{hub.words}\n" and hub.words
    assert all(each in done.err for each in (registry.DEFAULT_MODEL, " MB", "cc-by-4.0"))
    assert "neither a folder here nor" in one_error(harken_cli, "no/asr", "talk.wav")
    hub.shutdown()
    hub.server_close()
    assert harken.load().transcribe("talk.wav").text == hub.words
    assert not harken_cli("transcribe", "talk.wav", "talk.wav").err
    assert "Check the network" in one_error(harken_cli, "our/asr", "talk.wav")


def test_weights_in_parts_come_too_and_no_tokenizer_config_is_needed(hub):
    write_whisper(hub.folder / "our/asr")
    assert harken.load("our/asr").spec.family == "whisper"
    hub.shutdown()
    hub.server_close()
    assert harken.load("our/asr").transcribe("talk.wav").text


def test_a_cut_download_goes_on_and_a_damaged_one_starts_anew(hub, harken_cli):
    hub.spoil = lambda data: data[:9000]
    assert "was cut off" in one_error(harken_cli, "talk.wav")
    hub.spoil = lambda data: data[:-1] + b"?"
    assert "arrived damaged" in one_error(harken_cli, "talk.wav")
    hub.spoil = bytes
    assert harken_cli("transcribe", "talk.wav").out == f"{hub.words}\n"
    assert hub.starts == [0, 9000, 0]


def test_a_full_disk_is_named_before_and_during_the_download(hub, harken_cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
        assert "no room" in one_error(harken_cli, "talk.wav") and not hub.starts
    monkeypatch.setattr(large_files.tqdm, "update", full)
    assert "HF_HOME" in one_error(harken_cli, "talk.wav")


def test_an_unknown_type_is_refused_before_its_weights(hub, harken_cli):
    (hub.folder / registry.DEFAULT_MODEL / "config.json").write_text('{"model_type": "bert"}')
    assert "its type is 'bert'" in one_error(harken_cli, "talk.wav") and not hub.starts


def test_too_little_memory_gets_one_error(hub, harken_cli, monkeypatch):
    monkeypatch.setattr(CtcNetwork, "encode", lambda *_: torch.empty(2**58))
    assert "too little memory to transcribe" in one_error(harken_cli, "talk.wav")
    monkeypatch.setattr(memory, "usable_memory", lambda: 1000)
    assert "GB of memory" in one_error(harken_cli, "talk.wav")


@pytest.mark.parametrize(
    "arguments",
    ["tlak.wav", "calls/monday", "calls/a.wav talk.wav", "runn talk.wav", "exp/run1 talk.wav"],
)
def test_a_mistyped_first_argument_is_missing_and_nothing_is_fetched(arguments, hub, harken_cli):
    first, *others = arguments.split()
    assert f"{first} does not exist" in one_error(harken_cli, first, *others)
    assert not Path("cache").exists()


def test_a_folder_that_is_neither_or_a_lone_model_is_named(hub, trained_run, harken_cli):
    Path("empty").mkdir()
    assert "no recordings, and is no model" in one_error(harken_cli, "empty", "talk.wav")
    assert "Name a recording after it" in one_error(harken_cli, trained_run)
