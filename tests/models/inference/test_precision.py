"""Whole networks in each precision, and their converted weights on disk."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

import harken
from harken.errors import ConfigError
from harken.models.inference import hardware, loading, precision
from harken.models.inference.linear import Int8Linear
from tests.importers.hub_models import write_ctc, write_parakeet, write_whisper
from tests.tones import read_manifest, say

pytestmark = [
    pytest.mark.usefixtures("hears_tones"),
    pytest.mark.skipif(not hardware.has_onednn(), reason="needs an x86 processor"),
]

CLIPS = [say(text, 16000) for text in ("do re", "re mi fa do", "fa", "mi mi do")]
WIDE = {"hidden_size": 256, "intermediate_size": 256}
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/harken/weights"


@pytest.fixture(scope="module")
def parakeet(tmp_path_factory):
    return write_parakeet(tmp_path_factory.mktemp("tdt"), **WIDE, subsampling_conv_channels=16)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return write_whisper(folder, 0.06, d_model=256, encoder_ffn_dim=256, decoder_ffn_dim=256)


@pytest.fixture(scope="module")
def wavlm(tmp_path_factory):
    """Its attention reads the layers' weights by itself."""
    return write_ctc(tmp_path_factory.mktemp("wavlm"), "wavlm", 0.05, **WIDE)


def outputs(recognizer, clips=CLIPS):
    """Return the encoder's output, or Whisper's logits, for each clip."""
    features = [recognizer.features(clip, 16000) for clip in clips]
    encoded = recognizer.backend.encode(features, recognizer.options)
    if recognizer.spec.family == "whisper":
        return list(encoded.predict(np.full((len(clips), 3), 5), encoded.cache, 0).logits)
    pairs = zip(encoded.frames, encoded.lengths, strict=True)
    return [frames[:length].cpu().numpy() for frames, length in pairs]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["parakeet", "whisper", "wavlm"])
def test_each_precision_is_near_float32(family, device, request):
    folder = request.getfixturevalue(family)
    expected = np.concatenate(outputs(harken.load(folder, "cpu")))
    for name in ["bfloat16", "int8"] if device == "cpu" else ["bfloat16"]:
        recognizer = harken.load(folder, device, precision=name)
        error = np.linalg.norm(np.concatenate(outputs(recognizer)) - expected)
        assert 1e-4 < error / np.linalg.norm(expected) < 0.06
        assert recognizer.transcribe(CLIPS[1], 16000).duration


@pytest.mark.parametrize("family", ["parakeet", "whisper"])
def test_in_int8_no_bit_depends_on_the_batch(family, request, monkeypatch):
    monkeypatch.setattr(precision, "_MIN_LAYER_WEIGHTS", 1)
    recognizer = harken.load(request.getfixturevalue(family), "cpu", precision="int8")
    for clip, together in zip(CLIPS, outputs(recognizer), strict=True):
        np.testing.assert_array_equal(outputs(recognizer, [clip])[0], together)


def test_auto_suits_the_model_and_the_hardware(monkeypatch):
    cpu, cuda, large = torch.device("cpu"), torch.device("cuda"), 10**8
    assert precision.choose_precision("auto", large, cpu) == "int8"
    assert precision.choose_precision("auto", 10**6, cpu) == "float32"
    for version, chosen in {(7, 5): "float32", (9, 0): "bfloat16"}.items():
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, value=version: value)
        assert precision.choose_precision("auto", large, cuda) == chosen
    monkeypatch.setattr(hardware, "has_onednn", lambda: False)
    assert precision.choose_precision("auto", large, cpu) == "float32"
    with pytest.raises(ConfigError, match="x86"):
        precision.choose_precision("int8", large, cpu)


def test_the_flag_takes_any_case_and_names_the_choices(parakeet, harken_cli, cache, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", CLIPS[1], 16000)
    harken_cli("transcribe", parakeet, path, "--precision", "INT8", "--device", "cpu")
    assert len(list(cache.glob("*int8*"))) == 1
    error = harken_cli("transcribe", parakeet, path, "--precision", "float16", status=1).err
    assert "'bfloat16' or 'int8'" in error


def test_weights_are_converted_once_unless_something_changes(
    parakeet, cache, tmp_path, monkeypatch
):
    conversions, read = [], loading.load_network
    monkeypatch.setattr(loading, "load_network", lambda *args: conversions.append(1) or read(*args))

    def load(folder):
        return outputs(harken.load(folder, "cpu", precision="int8"))[0], len(conversions)

    first, _ = load(folder := shutil.copytree(parakeet, tmp_path / "model"))
    again, count = load(folder)
    assert count == 1 and np.array_equal(first, again)
    (stored,) = cache.glob("*.safetensors")
    stored.write_bytes(stored.read_bytes()[:-9])
    again, count = load(folder)
    assert count == 2 and np.array_equal(first, again)
    times = (weights := folder / "model.safetensors").stat()
    data = weights.read_bytes()
    weights.write_bytes(data[:-400_000] + bytes(400_000))
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    again, count = load(folder)
    assert count == 3 and not np.array_equal(first, again)
    shutil.rmtree(folder)
    load(parakeet)
    assert not stored.exists() and len(list(cache.glob("*.safetensors"))) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(parakeet, tmp_path):
    (tmp_path / "cache").write_text("")
    network = harken.load(parakeet, "cpu", precision="int8").backend
    assert any(isinstance(each, Int8Linear) and each.codes.any() for each in network.modules())


def test_two_processes_fill_the_cache_and_import_no_compiler(parakeet, cache):
    code = f"""if True:
        import sys, harken
        harken.load({str(parakeet)!r}, "cpu", precision="int8")
        assert not {{"torch._dynamo", "transformers", "huggingface_hub"}} & sys.modules.keys()
    """
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [each.wait() for each in processes] == [0, 0]
    assert len([each for each in cache.iterdir() if each.name != ".lock"]) == 1


@pytest.mark.full
@pytest.mark.downloads
@pytest.mark.parametrize("model", [None, "openai/whisper-base"])
def test_a_published_model_says_in_any_batch_what_it_says_in_float32(model, outside_data):
    folder = outside_data / "data/librispeech"
    paths = [folder / x["audio_filepath"] for x in read_manifest(folder / "dev.jsonl")[:120:20]]
    recognizer = harken.load(model, "cpu")
    features = [recognizer.features(path) for path in paths]
    together = recognizer.transcribe_features(features)
    assert together == [recognizer.transcribe_features([each])[0] for each in features]
    exact = harken.load(model, "cpu", precision="float32").transcribe_features(features)
    texts = [[each.text for each in x] for x in (exact, together)]
    assert harken.text.score(*texts, "both").wer < 5
