"""Whisper's published weights, on real and on synthetic speech."""

import functools
import gzip
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

import harken
from harken.models.opening import open_model
from harken.recognizer.recognizer import from_spec
from harken.search.scores import compression_ratio
from tests.tones import read_manifest

pytestmark = [pytest.mark.full, pytest.mark.downloads]

TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"
SOUNDS = Path("/usr/share/asterisk/sounds/fr_CA_f_June")
load = functools.lru_cache(2)(harken.load)


@pytest.fixture
def data(outside_data):
    return outside_data / "data"


def words_of(transcript):
    return re.findall(r"[\w']+", transcript.text.lower())


def synthetic(text, voice, tmp_path):
    subprocess.run(["espeak-ng", "-v", voice, "-w", path := tmp_path / "a.wav", text], check=True)
    return path


@pytest.mark.parametrize("language", [None, "zh"])
def test_synthetic_mandarin_gives_no_loop(language, tmp_path):
    path = synthetic("今天天气很好，我们一起去公园散步吧。", "cmn", tmp_path)
    recognizer = load(TINY).changed(language=language)
    text = recognizer.transcribe(path).text
    # The guard lets fewer than 16 repeated tokens pass, as in a telephone number.
    repeats = [len(each[2]) for each in re.finditer(r"(.+?)(\1{2,})", text)]
    assert len(text) < 120 and max(repeats, default=0) < 16


@pytest.mark.parametrize("language", [None, "zh"])
def test_the_guard_cuts_a_loop_short(language, tmp_path):
    recognizer, unguarded = load(TINY).changed(language=language), []
    for text in (
        "请问去火车站怎么走，我想买一张明天的票。",
        "他每天早上七点起床，然后去学校上课。",
    ):
        path = synthetic(text, "cmn", tmp_path)
        assert len(recognizer.transcribe(path).text) < 120
        unguarded.append(recognizer.changed(guards=False).transcribe(path).text)
    # Whether one sentence loops depends on the synthesiser's version, but one of the two must.
    assert any(len(text) > 240 and compression_ratio(text) > 5 for text in unguarded)


@pytest.mark.parametrize("beam", [1, 5])
def test_a_beam_loses_no_sentence(beam, data):
    result = load(TINY).changed(beam=beam).transcribe(data / "cases/two-speakers.flac")
    assert {"americans", "country", "sorrow", "cotton", "dreams"} <= set(words_of(result))


def test_speech_after_an_early_end_is_decoded(data):
    spec, path = open_model(TINY), data / "cases/two-speakers.flac"
    short = replace(spec, description=spec.description.changed({"most_tokens": 24}))
    recognizer, whole = from_spec(short, "cpu", None), words_of(load(TINY).transcribe(path))
    assert len(words_of(recognizer.changed(guards=False).transcribe(path))) <= 24 < len(whole) / 2
    result = words_of(recognizer.transcribe(path))
    assert harken.text.score([" ".join(whole)], [" ".join(result)]).wer < 8


def test_real_repetition_survives(data, tmp_path):
    path = synthetic("Please mind the gap. " * 5, "en", tmp_path)
    assert words_of(load(TINY).transcribe(path)).count("mind") == 5
    records = [each for each in read_manifest(data / "an4/train.jsonl") if each["text"] == "STOP"]
    clips = [harken.audio.read(data / "an4" / each["audio_filepath"])[0] for each in records[:10]]
    assert 9 <= words_of(load(BASE).transcribe(np.concatenate(clips), 16000)).count("stop") <= 11


def test_it_names_the_language_of_every_sentence(data):
    records = read_manifest(data / "fleurs/test.jsonl")
    transcripts = [
        load(BASE).transcribe(data / "fleurs" / each["audio_filepath"]) for each in records
    ]
    assert [each.language for each in transcripts] == [each["language"] for each in records]


def test_it_translates_french_telephone_prompts():
    texts = Path("/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz")
    if not (SOUNDS.is_dir() and texts.exists()):
        pytest.skip("install Debian's asterisk-core-sounds-en and asterisk-core-sounds-fr-wav")
    english = dict(re.findall(r"(?m)^([\w-]+): (.*)", gzip.decompress(texts.read_bytes()).decode()))
    ids = [id for id in english if len(english[id]) > 60 and (SOUNDS / f"{id}.wav").exists()][:8]
    scores = []
    for task in ("transcribe", "translate"):
        result = [load(BASE).changed(task=task).transcribe(SOUNDS / f"{id}.wav") for id in ids]
        assert {each.language for each in result} == {"fr"}
        references = [[english[id] for id in ids]]
        scores.append(sacrebleu.corpus_chrf([each.text for each in result], references).score)
    assert scores[1] > max(35, scores[0] + 10)


def test_it_aligns_a_transcript_as_the_detector_hears_it(data):
    result = load(TINY).transcribe(path := data / "cases/two-speakers.flac")
    aligned = load(TINY).align(path, result.text.upper().replace("COTTON", "BUTTON"))
    assert [word.start for word in aligned.words] == pytest.approx(
        [word.start for word in result.words], abs=0.05
    )


def test_its_export_gives_the_same_words(data, tmp_path):
    harken.export.export_model(TINY, tmp_path / "onnx")
    for beam in (1, 5):
        ours, theirs = (
            each.changed(beam=beam).transcribe(data / "cases/two-speakers.flac")
            for each in (harken.load(tmp_path / "onnx"), load(TINY, precision="float32"))
        )
        assert ours.text == theirs.text
        assert [word.start for word in ours.words] == [word.start for word in theirs.words]
