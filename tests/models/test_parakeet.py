"""Parakeet beside `transformers`, with small random weights and with the published ones."""

import itertools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import tokenizers
import torch
import transformers

import harken
from harken.errors import ConfigError, DataError
from harken.models import part_names
from harken.models.network import pad_features
from harken.models.opening import local_path
from harken.models.parakeet import description
from tests.importers.hub_models import write_parakeet, write_whisper
from tests.tones import read_manifest, say

pytestmark = pytest.mark.usefixtures("hears_tones")

CLIPS = [say(text, 16000) for text in ("do re", "re mi fa do re mi", "fa", "mi mi do fa")]


@pytest.fixture(scope="module", params=["tdt", "ctc"])
def folder(request, tmp_path_factory):
    return write_parakeet(tmp_path_factory.mktemp(request.param), request.param)


@torch.inference_mode()
def assert_as_transformers(folder, clips):
    """Ours take the clips together, and theirs one by one."""
    config = transformers.AutoConfig.from_pretrained(folder)
    is_ctc = config.model_type == "parakeet_ctc"
    kind = transformers.ParakeetForCTC if is_ctc else transformers.ParakeetForTDT
    model = kind.from_pretrained(folder, dtype=torch.float32).eval()
    extractor = transformers.ParakeetFeatureExtractor(config.encoder_config.num_mel_bins)
    pieces = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    recognizer, outputs, theirs = harken.load(folder, precision="float32"), [], []
    model.encoder.register_forward_hook(lambda *call: outputs.append(call[2][0][0]))
    features = [recognizer.features(clip, 16000) for clip in clips]
    for clip, ours in zip(clips, features, strict=True):
        inputs = extractor(clip, sampling_rate=16000, return_tensors="pt")
        assert len(ours) == inputs.attention_mask.sum()
        np.testing.assert_allclose(ours, inputs.input_features[0, : len(ours)], atol=1e-3)
        generated = model.generate(**inputs)
        ids = generated[0].tolist() if is_ctc else generated.sequences[0].tolist()
        ids = [id for id, _ in itertools.groupby(ids)] if is_ctc else ids
        theirs.append(" ".join(pieces.decode(ids).split()))
    frames, lengths = recognizer.backend.encoder(*pad_features(features[:4], "cpu"))
    for ours, length, expected in zip(frames, lengths, outputs, strict=False):
        np.testing.assert_allclose(ours[:length], expected[:length], atol=1e-3, rtol=1e-3)
    assert [each.text for each in recognizer.transcribe_features(features)] == theirs
    assert len(set(theirs)) > 2


def test_features_frames_and_words_are_those_of_transformers(folder):
    assert_as_transformers(folder, CLIPS)


@pytest.mark.full
@pytest.mark.downloads
@pytest.mark.parametrize("id", description.ParakeetDescription.published)
def test_the_published_models_give_them_too(id, outside_data):
    manifest = outside_data / "data/librispeech/test-other.jsonl"
    paths = [manifest.parent / each["audio_filepath"] for each in read_manifest(manifest)]
    assert_as_transformers(local_path(id), [harken.audio.read(path)[0] for path in paths])


@pytest.mark.full
@pytest.mark.downloads
def test_audio_that_stops_on_a_word_keeps_its_words(outside_data):
    manifest, recognizer = outside_data / "data/librispeech/dev.jsonl", harken.load()
    for record in read_manifest(manifest)[10:60:40]:
        samples = harken.audio.read(manifest.parent / record["audio_filepath"], 16000)[0][-80000:]
        last = recognizer.transcribe(samples, 16000).words[-1]
        cut, stream = samples[: int(last.end * 16000)], recognizer.stream(16000)
        assert len(recognizer.transcribe(np.pad(cut, (0, 16000)), 16000).words) > 9
        stream.accept(cut)
        for transcript in (recognizer.transcribe(cut, 16000), stream.finish()):
            assert record["text"].split()[-1].lower() in transcript.words[-1].text.lower()


def test_padding_and_order_change_nothing_and_words_lie_in_order(folder):
    recognizer = harken.load(folder, options=harken.DecodeOptions(vad=False))
    features = [recognizer.features(clip, 16000) for clip in CLIPS]
    alone = [recognizer.transcribe(clip, 16000).words for clip in CLIPS]
    together = recognizer.transcribe_features(features[::-1], timed=True)[::-1]
    for clip, words, batched in zip(CLIPS, alone, together, strict=True):
        assert [word[:2] for word in words] == [word[:2] for word in batched.words]
        confidences = [word.confidence for word in batched.words]
        assert [word.confidence for word in words] == pytest.approx(confidences, abs=1e-4)
        times = [time for word in words for time in word[1:3]]
        assert times == sorted(times) and all(word.start < word.end for word in words)
        assert max(times, default=0) <= len(clip) / 16000 + 1e-4
    for nothing in (np.zeros(8000, np.float32), CLIPS[0][:100]):
        assert recognizer.transcribe(nothing, 16000).words == ()


def test_it_takes_hotwords_and_only_ctc_a_language_model(folder, tmp_path):
    recognizer = harken.load(folder)
    assert "dofa" not in recognizer.transcribe(CLIPS[1], 16000).text
    assert "dofa" in recognizer.transcribe(CLIPS[1], 16000, hotwords={"dofa": 60}).text
    harken.text.write_arpa(harken.text.estimate_ngrams(["do re", "mi fa"]), lm := tmp_path / "lm")
    options = harken.DecodeOptions(lm=lm, alpha=5, beta=15, beam=30)
    if recognizer.spec.description.tdt:
        with pytest.raises(ConfigError, match=r"parakeet-ctc-0\.6b takes both"):
            harken.load(folder, options=options)
    else:
        text = harken.load(folder, options=options).transcribe(CLIPS[1], 16000).text
        assert set() < set(text.split()) <= {"do", "re", "mi", "fa"}


def test_its_own_transcript_aligns_best(folder):
    recognizer = harken.load(folder)
    recognized = recognizer.transcribe(CLIPS[1], 16000)
    right, wrong = (
        recognizer.align(CLIPS[1], text, 16000) for text in (recognized.text, "fa fa do")
    )
    assert [
        word.text for word in right.words
    ] == recognized.text.split() and right.score > wrong.score


@pytest.mark.full
def test_an_import_and_an_export_in_several_files_say_the_same(
    folder, harken_cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(part_names, "_MAX_WEIGHTS_PER_FILE", 1)
    harken_cli("import", folder, tmp_path / "model")
    harken_cli("export", tmp_path / "model", tmp_path / "onnx")
    assert (tmp_path / "onnx/encoder_2.onnx").exists()
    first, *others = (
        [word[:3] for clip in CLIPS for word in recognizer.transcribe(clip, 16000).words]
        for recognizer in map(harken.load, (folder, tmp_path / "model", tmp_path / "onnx"))
    )
    assert first and others == [first, first]


def test_a_language_that_it_lacks_is_refused_with_a_model_that_has_it(folder, tmp_path):
    for model in (folder, None):  # the default one is not fetched for that
        with pytest.raises(ConfigError, match=r"'zh'.*openai/whisper-small knows it"):
            harken.load(model, options=harken.DecodeOptions(language="zh"))
    copy = shutil.copytree(folder, tmp_path / "own")
    (copy / "README.md").write_text("---\nlanguage:\n- no\n- sv\n---\nA model.")
    assert harken.load(copy).spec.description.language_codes == ("no", "sv")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_act": "gelu"}, "its hidden_act is 'gelu'"),
        ({"num_hidden_layers": 3}, "lacks encoder.layers.2"),
        ({"num_hidden_layers": 1}, "no place for encoder.layers.1"),
        ({"intermediate_size": 9}, r"is \[48, 32\]"),
    ],
)
def test_weights_that_do_not_fit_are_named(changes, message, folder, tmp_path):
    config = json.loads((folder / "config.json").read_text())
    config["encoder_config"] |= changes
    (shutil.copytree(folder, tmp_path / "own") / "config.json").write_text(json.dumps(config))
    with pytest.raises(DataError, match=message):
        harken.load(tmp_path / "own")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("transcribe a.wav --hotwords nope.txt", "nope.txt does not exist"),
        ("transcribe a.wav openai/whisper-tiny", "put it before the recordings"),
        ("transcribe openai/whisper-tiny", "name a recording after it"),
        ("test nvidia/parakeet-tdt-0.6b-v3 . --language zh", "does not know the language"),
    ],
)
def test_a_slip_costs_no_download(arguments, message, harken_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("harken.foreign.hub_download.download")
    soundfile.write("a.wav", CLIPS[0], 16000)
    assert message in harken_cli(*arguments.split(), status=1).err


def test_neither_it_nor_whisper_needs_an_extra(tmp_path):
    soundfile.write(tmp_path / "a.mp3", CLIPS[1], 16000)
    code = """
import sys
sys.modules.update(dict.fromkeys("fastapi kaldifst onnx onnxruntime ray s3fs transformers".split()))
import harken
for model in map(harken.load, sys.argv[1:]):
    assert model.changed(vad=False).transcribe("a.mp3").text and not model.transcribe("a.mp3").text
print(True)
"""
    models = write_parakeet(tmp_path / "one"), write_whisper(tmp_path / "other")
    assert subprocess.check_output([sys.executable, "-c", code, *models], cwd=tmp_path) == b"True\n"
