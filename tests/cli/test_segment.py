import json
import shutil

import numpy as np
import pytest
import soundfile

import harken
from harken.evaluation import segmentation
from harken.recognizer.runner import BatchRunner
from tests.tones import PITCHES, read_manifest, say, write_manifest


def write_talk(path, seed, sentences=12):
    """Gives each sentence with its times."""
    random, parts, found = np.random.default_rng(seed), [], []
    for number in range(sentences):
        text = " ".join(random.choice(list(PITCHES), 4))
        parts += [random.normal(0, 0.003, 8000 * 2), say(text, seed=number)]
        end = sum(map(len, parts)) / 8000
        found.append((text, end - len(parts[-1]) / 8000, end))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate(parts), 8000)
    return found


@pytest.fixture
def segment(trained_run, harken_cli, hears_tones, tmp_path):
    def run(*more, corpus=tmp_path / "talks", out=tmp_path / "out", status=0):
        return harken_cli(
            "segment", trained_run, corpus, "--out", out, "--vad", *more, status=status
        )

    return run


def test_each_kind_of_transcript_gives_a_corpus_and_bad_ones_are_named(
    segment, trained_run, harken_cli, tmp_path
):
    names = "dialogue", "subtitles #1", "none", "wrong", "empty"
    talks = {
        name: write_talk(tmp_path / f"talks/{name}.wav", seed) for seed, name in enumerate(names)
    }
    lines = [
        f"{'AB'[n % 2]}<i>: {text.title()}. (laughs)"
        for n, (text, *_) in enumerate(talks["dialogue"])
    ]
    cues = [
        f"00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{own[0]}\n"
        for n, own in enumerate(talks[names[1]])
    ]
    texts = {
        "dialogue.txt": "<script>A heading</script>\n" + "\n".join(lines).replace("<i>", "nn"),
        "subtitles #1.srt": "\n".join(cues),
        "wrong.txt": "Dies ist ein ganz anderer Text. " * 9,
        "empty.txt": "\n",
        "silent.txt": "do re",
        "broken.wav": "no sound",
        "alone.txt": "do re",
    }
    for name, text in texts.items():
        (tmp_path / "talks" / name).write_text(text)
    soundfile.write(tmp_path / "talks/silent.wav", np.zeros(16000), 8000)
    said, out = segment(), tmp_path / "out"
    problems = {each["id"]: each for each in read_manifest(out / "skipped.jsonl")}
    assert {id: each["reason"] for id, each in problems.items()} == {
        "wrong": "transcript does not match",
        "empty": "empty transcript",
        "silent": "no speech",
        "broken": "damaged audio",
        "alone": "missing audio",
    }
    assert all(f"talks/{id}." in each["detail"] in said.err for id, each in problems.items())
    kept = read_manifest(out / "manifest.jsonl")
    for name in names[:3]:
        own = [each for each in kept if each["audio_filepath"] == f"../talks/{name}.wav"]
        assert len(own) >= 10 and {each["model_labelled"] for each in own} == {name == "none"}
        for each in own:
            end = each["offset"] + each["duration"]
            (text,) = (t for t, a, b in talks[name] if each["offset"] < a + 0.1 and b - 0.15 < end)
            assert each["text"] == (f"{text.title()}." if name == "dialogue" else text)
    assert {each.get("speaker") for each in kept} == {"Ann", "Bnn", None}
    page = (out / segmentation.PAGE).read_text()
    assert "<script>" not in page and 'src="./../talks/subtitles%20%231.wav#t=' in page
    tested = harken_cli("test", trained_run, out, "--normalize", "both", "--json")
    assert json.loads(tested.out)["utterances"] == len(kept)
    assert "--overwrite" in segment(status=1).err


def test_it_resumes_and_processes_change_nothing(segment, tmp_path, monkeypatch):
    for seed in range(3):
        write_talk(tmp_path / f"talks/{seed}.wav", seed, 3)
    monkeypatch.setattr("harken.evaluation.bulk._UNIT_FILES", 1)
    segment("--no-vad", "--jobs", 2, out=tmp_path / "shared")
    calls, transcribe = [], BatchRunner.transcribe

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return transcribe(*arguments)

    monkeypatch.setattr(BatchRunner, "transcribe", interrupted)
    segment("--no-vad", status=130)
    assert not (tmp_path / "out/manifest.jsonl").exists()
    segment("--no-vad")
    found = [read_manifest(tmp_path / name / "manifest.jsonl") for name in ("out", "shared")]
    assert len(calls) == 4 and found[0] == found[1] != []


def test_recordings_inside_shards_are_copied_out(segment, harken_cli, tmp_path):
    said = write_talk(tmp_path / "talks/a.wav", 0)
    (tmp_path / "talks/a.txt").write_text(" ".join(text for text, *_ in said))
    harken_cli("prepare", tmp_path / "talks", tmp_path / "shards", "--jobs", 1)
    shutil.rmtree(tmp_path / "talks")
    segment(corpus=tmp_path / "shards")
    assert (
        "0 skipped" in harken_cli("prepare", tmp_path / "out/manifest.jsonl", tmp_path / "new").out
    )


def test_model_labelled_utterances_are_not_held_out(tones, harken_cli, tmp_path):
    records = [
        each
        | {"audio_filepath": str(tones.test.parent / each["audio_filepath"])}
        | {"model_labelled": each["speaker"] not in ("s3", "s7")}
        for each in read_manifest(tones.test)
    ]
    manifest = write_manifest(tmp_path / "manifest.jsonl", records)
    harken_cli("prepare", manifest, tmp_path / "sets", "--split", "50,25,25", "--jobs", 1)
    held = [
        {each.speaker for each in harken.corpus.read(tmp_path / "sets" / part)}
        for part in ("dev", "test")
    ]
    assert sorted(map(sorted, held)) == [["s3"], ["s7"]]
