import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import harken
from harken.errors import ConfigError, DataError, UtteranceError
from tests.tones import say

TEXT = "mi do fa"


@pytest.fixture(scope="module")
def recognizer(trained_run):
    return harken.load(trained_run)


def test_paths_bytes_and_arrays_of_any_rate_give_the_words(recognizer, tmp_path):
    samples, path = say(TEXT, 44100), tmp_path / "a.flac"
    stereo = np.stack([samples, samples], 1)
    soundfile.write(path, stereo, 44100)
    for source in (path, str(path), path.read_bytes()):
        assert recognizer.transcribe(source).text == TEXT
    for array in (samples, stereo, stereo.T, (samples * 32768).astype(np.int16), samples.tolist()):
        assert recognizer.transcribe(array, 44100).text == TEXT


@pytest.mark.parametrize("count", [0, 1, 199])
def test_less_than_a_frame_gives_no_words(recognizer, count):
    assert recognizer.transcribe(np.zeros(count), 8000).text == ""


def test_what_would_be_misread_is_refused(recognizer):
    with pytest.raises(ConfigError, match="sample_rate"):
        recognizer.transcribe(say(TEXT))
    with pytest.raises(DataError, match="Scale floats"):
        recognizer.transcribe(say(TEXT) * 32768, 8000)
    with pytest.raises(UtteranceError, match="over 300 s"):
        recognizer.features(np.zeros(301 * 8000), 8000)
    with pytest.raises(DataError, match=r"\(frames, 40\)"):
        recognizer.ctc_log_probs(np.zeros((50, 80)))


def test_ctc_scores_are_distributions_whose_peaks_spell_the_words(recognizer):
    log_probs = recognizer.ctc_log_probs(harken.features.fbank(say(TEXT), 8000, num_mel_bins=40))
    np.testing.assert_allclose(np.exp(log_probs).sum(1), 1, atol=1e-5)
    assert recognizer.spec.tokenizer.decode(dict.fromkeys(log_probs.argmax(1))) == TEXT


def test_given_options_lie_over_the_models(trained_run, recognizer):
    options = harken.load(trained_run, options=harken.DecodeOptions(beam=3)).options
    assert options == recognizer.options.changed({"beam": 3})
    assert options.ctc_weight != harken.DecodeOptions().ctc_weight


def test_a_model_folder_stands_alone(trained_run, tmp_path):
    shutil.copytree(trained_run / "model", tmp_path / "moved")
    assert harken.load(tmp_path / "moved").transcribe(say(TEXT), 8000).text == TEXT
    assert str(trained_run.parent) not in (tmp_path / "moved/config.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("config.yaml", b"format: 1", b"format: 3", "version is 3"),
        ("config.yaml", b"family: u2", b"family: os:getcwd", "asks to import"),
        ("config.yaml", b"blocks: 1", b"blocks: 2", r"blocks\.1.* is absent"),
        ("tokenizer.json", b'"do",', b"", r"ctc\.weight is \[7, 32\].*\[6, 32\]"),
        ("tokenizer.json", b"]", b"", "damaged"),
        ("model.safetensors", b"F32", b"F", "damaged"),
    ],
)
def test_a_damaged_model_does_not_load_in_part(trained_run, tmp_path, name, old, new, message):
    shutil.copytree(trained_run / "model", tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(harken.HarkenError, match=message):
        harken.load(tmp_path)


def test_all_that_an_exported_model_needs_loads_without_pytorch():
    code = """
import sys
import harken.cli, harken.corpus, harken.kaldi, harken.evaluation, harken.recognizer
import harken.models.u2.description, harken.search.ctc_kernel
harken.features.fbank([0] * 999, 8000)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
