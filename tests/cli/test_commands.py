import base64
import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser

import jiwer
import pytest
import soundfile
import typer

from harken import audio, cli
from harken.models.u2.description import U2Description
from tests.tones import TINY, read_manifest, say, write_corpus, write_manifest

COMMANDS = typer.main.get_command(cli.app).commands


@pytest.mark.parametrize("method", sorted({*U2Description.searches} - {"graph_search"}))
def test_each_search_recognises_unheard_tones(harken_cli, trained_run, tones, method):
    summary = json.loads(
        harken_cli("test", trained_run, tones.test, "--method", method, "--json").out
    )
    assert summary["wer"] < (35 if method == "attention" else 5)
    assert (summary["utterances"], summary["decode"]["method"]) == (20, method)
    assert summary["rtf"] > 0 and summary["wer_interval"][0] <= summary["wer"]


def test_prepared_shards_are_inspected_trained_on_and_tested(harken_cli, tones, tmp_path):
    shards, run = tmp_path / "shards", tmp_path / "run"
    assert "120 read = 120 used + 0 skipped" in harken_cli("prepare", tones.train, shards).out
    facts = json.loads(harken_cli("inspect", shards, "--json").out)
    seconds = sum(soundfile.info(path).duration for path in tones.train.parent.glob("*.wav"))
    assert (facts["utterances"], facts["speakers"], facts["problems"]) == (120, 12, [])
    assert facts["hours"] == pytest.approx(seconds / 3600)
    corpora = ["--train", shards, tones.test, "--dev", tones.dev]
    done = harken_cli("train", "u2-base", *corpora, "--out", run, *TINY, "train.max_steps=2")
    assert "140 read = 140 used" in done.err
    assert len(list(run.glob("data/*/*.tar"))) == 2  # the shards were not packed again
    assert (
        "120 utterances" in harken_cli("test", run, shards, "--chunk", 4, "--left-chunks", -1).out
    )
    assert json.loads(harken_cli("inspect", run, "--json").out)["sample_rate"] == 8000


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_users_text_stays_text(harken_cli, trained_run, tmp_path):
    manifest, out, hostile = (
        write_corpus(tmp_path, 8),
        tmp_path / "out",
        "<script>alert(1)</script>",
    )
    records = read_manifest(manifest)
    records[5] |= {"id": 'my "<img src=x>', "speaker": "<script>", "text": hostile}
    records[6]["audio_filepath"] = "<script>.wav"
    write_manifest(manifest, records)
    done = harken_cli(
        "test",
        trained_run,
        manifest,
        "--out",
        out,
        "--json",
        "--max-skipped",
        0.2,
        "--audio",
        "all",
    )
    summary = json.loads(done.out)
    assert "u6" in done.err and [problem["id"] for problem in summary["problems"]] == ["u6"]

    scored = json.loads(harken_cli("score", out / "ref.txt", out / "hyp.txt", "--json").out)
    texts = [
        [line.partition(" ")[2] for line in (out / name).read_text().splitlines()]
        for name in ("ref.txt", "hyp.txt")
    ]
    assert summary["wer"] == scored["wer"] == pytest.approx(100 * jiwer.wer(*texts))

    page = Page(out / "report.html")
    names = [tag for tag, _ in page.tags]
    assert not {"img", "link"} & set(names) and names.count("polyline") == 3
    assert names.count("script") == 2 and "missing audio" in page.text
    data = (
        (out / "report.html")
        .read_text()
        .partition('application/json">')[2]
        .partition("</script>")[0]
    )
    id, _, text, *_, (url, _) = json.loads(data)[5]
    played = audio.read(base64.b64decode(url.removeprefix("data:audio/mpeg;base64,")), 8000)[0]
    assert (id, text) == (records[5]["id"], hostile)
    assert len(played) == pytest.approx(soundfile.info(tmp_path / "u5.wav").frames, abs=2)


def test_one_bad_file_does_not_stop_transcribe_but_shows(harken_cli, trained_run, tmp_path):
    good, bad = tmp_path / "good.wav", tmp_path / "[bad]\x1b.wav"
    soundfile.write(good, say("re fa"), 8000)
    assert harken_cli("transcribe", trained_run, good).out == "re fa\n"
    done = harken_cli("transcribe", trained_run, bad, good, "--format", "json", status=1)
    assert json.loads(done.out).items() >= {"file": str(good), "text": "re fa"}.items()
    assert "[bad]\\x1b.wav" in done.err


def test_score_counts_a_missing_hypothesis_and_refuses_a_stranger(harken_cli, tmp_path):
    ref, hyp = tmp_path / "ref", tmp_path / "hyp"
    ref.write_text("a one two\nb three\nc four\n")
    hyp.write_text("c\n\na one too\n")
    done = harken_cli("score", ref, hyp)
    assert "WER 75.00 %" in done.out and "['b']" in done.err
    assert "['b']" in harken_cli("score", hyp, ref, status=1).err
    hyp.write_text("a one\na two\n")
    assert "line 2" in harken_cli("score", ref, hyp, status=1).err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("inspect {tmp}/absent", 1, "absent does not exist"),
        ("prepare {test} {test}", 1, "is a file"),
        ("prepare {test} {test}/below", 1, "Not a directory"),
        ("test {tmp} {test}", 1, "holds no config.yaml"),
        ("test {run} {test} --method atention", 1, "Did you mean 'attention'"),
        ("test {run} {test} --device tpu", 1, "no device 'tpu'"),
        ("test {run} {test} --left-chunks 2", 1, "--chunk"),
        ("train u2-smal --train {test} --out {tmp}", 1, "Did you mean 'u2-small'"),
        ("train u2-small --train {test} --out {tmp} train.epoch=1", 1, "'train.epochs'"),
        ("train u2-small --train {test} --out {tmp} epochs 1", 2, "KEY=VALUE"),
        ("train u2-small --train {test} --dev {test} {test} --out {tmp}", 2, "KEY=VALUE"),
        ("train u2-small --out {tmp}", 2, "--train"),
        ("test {run} {test} --beam 0", 2, "--beam"),
    ],
)
def test_a_fault_is_one_message_and_a_status(
    harken_cli, trained_run, tones, tmp_path, line, status, message
):
    words = [
        word.format(tmp=tmp_path, test=tones.test, run=trained_run) for word in shlex.split(line)
    ]
    done = harken_cli(*words, status=status)
    assert message in done.err and not done.out
    assert status == 2 or done.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_explains_every_parameter(harken_cli, command):
    assert f"Example: harken {command}" in harken_cli(command, "--help").out
    for parameter in COMMANDS[command].params:
        assert re.fullmatch(r"[A-Z].*\.( \[default: .*\])?", parameter.help), parameter.name


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "harken", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in COMMANDS)
    assert "...\n" not in done.stdout.partition("Commands:")[2]  # no summary is cut short
    assert not re.search(r"\| +(torch|numba|numpy|pydantic)$", done.stderr, re.MULTILINE)
