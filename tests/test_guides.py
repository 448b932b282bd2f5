"""Each guide's first example runs. That of the server is in `serve/test_routes.py`."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from fastapi.testclient import TestClient

import harken
from harken.foreign import hub_download
from tests.cli.test_segment import write_talk
from tests.importers import experiment
from tests.importers.hub_models import write_whisper
from tests.manual import ROOT, blocks, commands_in
from tests.tones import TINY, read_manifest, say, write_manifest

GUIDES = "transcribing", "adapting", "training", "serving", "migrating", "scale"
DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"


def first_example(guide):
    return commands_in(blocks(f"docs/{guide}.md", "sh")[0])


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").symlink_to(ROOT / "src")
    soundfile.write("talk.m4a", say("do fa"), 8000, format="WAV")


@pytest.fixture
def default_model(trained_run, hears_tones, monkeypatch):
    """A model of tones stands in for it."""
    config = shutil.copytree(trained_run / "model", Path(DEFAULT_MODEL)) / "config.yaml"
    config.write_text(config.read_text().replace("vad: false", "vad: true"))
    monkeypatch.setattr(hub_download, "download", lambda *_: config.parent)


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_opens_with_an_example_and_its_output(guide):
    opening = (ROOT / f"docs/{guide}.md").read_text().partition("\n## ")[0]
    assert re.search(r"```sh\n.*```text\n", opening, re.DOTALL)


def test_transcribing(default_model, harken_cli, capsys):
    first, second, silence = say("do re mi"), say("fa fa do"), np.zeros(8000 * 3)
    left, right = np.r_[first, silence, 0 * second], np.r_[0 * first, silence, second]
    soundfile.write("call.wav", np.c_[left, right], 8000)
    text, subtitles, dialogue = (harken_cli(*words).out for words in first_example("transcribing"))
    assert text == "do fa\n"
    assert re.fullmatch(r"1\n00:00:00,\d+ --> 00:00:0\d,\d+\ndo fa\n\n", subtitles)
    assert re.fullmatch("Speaker 1: do re mi.*\nSpeaker 2: fa fa do.*\n", dialogue)
    exec(blocks("docs/transcribing.md", "python")[0], {})
    assert re.search(r"Speaker 1: .*Speaker 2: .*\n1\n00:", capsys.readouterr().out, re.DOTALL)


def test_adapting_which_is_the_readmes_loop(default_model, harken_cli, capsys):
    for seed in range(3):
        sentences = write_talk(Path(f"recordings/{seed}.wav"), seed, sentences=5)
        Path(f"recordings/{seed}.txt").write_text("\n".join(text for text, *_ in sentences))
    segment, prepare, train, compare = commands = first_example("adapting")
    harken_cli(*segment)
    harken_cli(*prepare)
    assert "% after" in harken_cli(*train, "train.max_steps=1", "data.workers=0").err
    assert "the best" in harken_cli(*compare).out
    _, *loop, _ = commands_in(blocks("README.md", "sh")[1])
    assert loop == [ours[: len(theirs)] for ours, theirs in zip(commands, loop, strict=True)]
    exec(blocks("README.md", "python")[0], {})
    assert capsys.readouterr().out == "do fa\n"


def test_training(tones, harken_cli):
    train, test = first_example("training")
    assert "Wrote run/model" in harken_cli(*train, *TINY, "train.max_steps=1").err
    assert "WER" in harken_cli(*test, "--method", "ctc_greedy_search").out
    assert Path("report/report.html").exists()
    example = blocks("docs/training.md", "python")[0]
    example = example.replace('["train.epochs=30"]', repr([*TINY, "train.max_steps=1"]))
    for old, new in {"train.jsonl": tones.test, "dev.jsonl": tones.dev, "run": "other"}.items():
        example = example.replace(f'"{old}"', repr(str(new)))
    exec(example, {})
    assert harken.load("other").spec.family == "u2"


def test_migrating(hears_tones, harken_cli, capsys):
    """With random weights for Whisper and WeNet, and a Kaldi model that knows the tones."""
    for size in ("tiny", "small"):
        write_whisper(Path(f"openai/whisper-{size}"))
    experiment.write(Path("exp/chain/tdnn"), {})
    shutil.copytree(ROOT / "tests/importers/made/wenet-conv2d6", "wenet-release")
    Path("data/test").mkdir(parents=True)
    Path("data/test/wav.scp").write_text("a talk.m4a\n")
    Path("data/test/text").write_text("a do fa\n")
    write_manifest(Path("data.list"), [{"key": "a", "wav": "talk.m4a", "txt": "do fa"}])
    whisper, kaldi, wenet = first_example("migrating")
    assert harken_cli(*whisper).out.strip()
    assert json.loads(harken_cli(*kaldi, "--json").out)["wer"] == 0
    assert "WER" in harken_cli(*wenet).out
    exec(blocks("docs/migrating.md", "python")[0], {})
    assert re.match(r"\[0\.\d\d -> .*\nWord\(", capsys.readouterr().out, re.DOTALL)


@pytest.mark.full
def test_scale():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = blocks("docs/scale.md", "sh")[0]
    environment = os.environ | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
    assert "2 ranks of cpu" in done.stderr and "Wrote trial/model" in done.stderr


@pytest.mark.full
@pytest.mark.downloads
def test_adapting_on_real_speech(outside_data, harken_cli):
    """With real speech in capitals, and Whisper tiny in the default model's place."""
    data, small = outside_data / "data/learners", "openai/whisper-tiny"
    Path("recordings").mkdir()
    speakers = itertools.groupby(read_manifest(data / "dev.jsonl"), lambda each: each["speaker"])
    for speaker, own in [(name, list(own)) for name, own in speakers][-4:]:
        clips = [harken.audio.read(data / each["audio_filepath"]) for each in own]
        joined = np.concatenate([samples for samples, _ in clips])
        soundfile.write(f"recordings/{speaker}.flac", joined, clips[0][1])
        lines = (f"S{speaker}: {each['text']}" for each in own)
        Path(f"recordings/{speaker}.txt").write_text("Lesson one\n" + "\n".join(lines))
    commands = [
        [small if word.startswith("nvidia/") else word for word in words]
        for words in first_example("adapting")
    ]
    harken_cli(commands[0][0], small, *commands[0][1:])
    harken_cli(*commands[1])
    said = harken_cli(*commands[2], "train.epochs=2", "data.workers=0").err
    assert "lack the model's case and punctuation" in said and "% after" in said
    assert "the best" in harken_cli(*commands[3]).out
    with TestClient(harken.serve.make_app(harken.load("tuned"))) as client:
        upload = {"file": (data / own[0]["audio_filepath"]).read_bytes()}
        text = client.post("/v1/audio/transcriptions", files=upload).json()["text"]
    assert text[0].isupper() and not text.isupper()
