"""No credential is shown, no mistyped path goes to the hub, and no test leaves this machine."""

import logging
import pickle
import random
import subprocess
import sys

import pytest

from harken import corpus
from harken import streamdata as sd
from harken.errors import DataError, HarkenError, UtteranceError
from harken.foreign import hub_download
from harken.redaction import redacted
from tests.tones import write_manifest
from tests.training.test_trainer import SHORT

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://ann:p@ss@h/a.tar?X-Sig=a%2Fb&b=1: gone.", "https://h/a.tar: gone."),
        (
            "see s3://b/my set/a.tar?sig=1, or http://h/b?t.",
            "see s3://b/my set/a.tar, or http://h/b.",
        ),
        ("https:/ann:pw@h/a.wav?sig=1 is missing", "https:/h/a.wav is missing"),
        ("pipe:curl -s 'https://h/a?sig=1' | cat", "pipe:curl -s 'https://h/a' | cat"),
        (
            "curl -u a:pw -H 'Authorization: Bearer x'",
            "curl -u a:... -H 'Authorization: Bearer ...'",
        ),
        ("s3:/KEY:a/b+c@bucket/a.wav?sig=x'y: gone", "s3:/bucket/a.wav: gone"),
        ("get -ua:pw --password=x -H 'X-Key: y'", "get -ua:... --password=... -H 'X-Key: ...'"),
        ("http://h:80/ann@home.wav",) * 2,
        ("what?.wav, ann@home, and is http://h up? Yes",) * 2,
    ],
)
def test_credentials_go_and_all_else_stays(text, shown):
    assert redacted(text) == shown


def test_no_error_holds_a_credential_in_any_form():
    draw = random.Random(0)
    for _ in range(200):
        secret = SECRET + "".join(draw.choices("aZ09%&=+~._-:@", k=draw.randrange(12))) + SECRET
        url = f"{draw.choice(['http', 's3'])}://u:{secret}@h:1/a b.tar?k={secret}"
        for error in (DataError(f"{url}: no"), UtteranceError("gone", f"({url})", url)):
            assert SECRET not in f"{error} {error!r} {pickle.loads(pickle.dumps(error))}"


def test_commands_neither_print_nor_store_credentials(
    server, tones, trained_run, harken_cli, tmp_path
):
    server.wants_query = f"sig={SECRET}"
    signed = server.url.replace("//", f"//ann:{SECRET}@") + "/{}?sig=" + SECRET
    folder, shard, out = signed.format("set"), signed.format("set/shard-000000.tar"), tmp_path / "o"
    listed = write_manifest(tmp_path / "m.jsonl", [{"audio_filepath": shard, "text": "do"}])
    said = [harken_cli("prepare", tones.dev, folder, "--jobs", 1)]
    assert server.last_headers["Authorization"].startswith("Basic ")
    for number, source in enumerate([folder, shard]):
        said += [
            harken_cli("test", trained_run, source, "--out", out / f"test{number}", "--json"),
            harken_cli("inspect", source, "--html", out / f"{number}.html", "--jobs", 1),
            harken_cli(
                *("train", "u2-small", "--train", source, "--out", out / f"run{number}"),
                *(*SHORT, "train.max_steps=1"),
            ),
        ]
    for bad in (signed.format("none"), signed.format("none.tar"), listed, f"pipe:false '{shard}'"):
        said.append(harken_cli("test", trained_run, bad, status=1))
        said.append(harken_cli("prepare", bad, out / "shards", "--jobs", 1, status=1))
    said.append(harken_cli("inspect", listed, "--json", "--html", out / "bad.html"))
    said.append(harken_cli("transcribe", shard, tones.dev, status=1))
    assert SECRET not in str(said)
    written = [path for path in out.rglob("*") if path.is_file()]
    assert not [path for path in written if SECRET.encode() in path.read_bytes()]


def test_a_library_that_logs_its_tries_logs_no_signature(server, caplog, monkeypatch):
    monkeypatch.setenv("HARKEN_TIMEOUT", "0.1")
    server.always = "silent"
    with caplog.at_level(logging.DEBUG), pytest.raises(HarkenError):
        list(sd.WebDataset(f"{server.url}/a.tar?sig={SECRET}"))
    assert "Retrying" in caplog.text and SECRET not in caplog.text
    with pytest.raises(HarkenError) as error:
        corpus.inspect(f"http://ann:{SECRET}@127.0.0.1:port/set?sig={SECRET}")
    assert SECRET not in str(error.value)


def test_a_mistyped_path_is_missing_and_never_a_hub_id(harken_cli, tones, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_download, "download", lambda id, _: pytest.fail(f"{id} was sent"))
    (tmp_path / "acme-calls/spring").mkdir(parents=True)
    (tmp_path / "here/patients/march").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    mistyped = "exp/run1 ./a/b a/b/ patients/may patinets/march acme-calls/spring acme/final.pt"
    for name in mistyped.split():
        assert "does not exist" in harken_cli("test", name, tones.dev, status=1).err
        assert "does not exist" in harken_cli("import", name, "out", status=1).err
    for name in ("openai/whisper-base", "nvidia/parakeet-tdt-0.6b-v3", "nyrahealth/CrisperWhisper"):
        assert hub_download.is_id(name)


def test_the_guard_holds_here_and_in_the_programs_that_tests_start():
    """It is shown the event alone, so nothing would be sent even if it failed."""
    code = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
    with pytest.raises(PermissionError, match="only loopback"):
        exec(code)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "only loopback" in done.stderr
