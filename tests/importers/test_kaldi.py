import hashlib
import json
import shutil

import numpy as np
import pytest
import soundfile

import harken
from tests import tones as tone_corpus
from tests.importers import experiment
from tests.kaldi.extractors import MADE
from tests.tones import say

pytestmark = pytest.mark.usefixtures("hears_tones")

GRAPH = ("HCLG.fst", "words.txt", "phones/word_boundary.int")
IN_A_RECIPE = {
    name: f"exp/chain/tdnn/{name}"
    for name in ("final.mdl", "cmvn_opts", "frame_subsampling_factor")
}
IN_A_RECIPE |= {f"graph/{name}": f"exp/chain/tree/graph_tg/{name}" for name in GRAPH}
IN_A_RECIPE |= {"own": "exp/chain/tdnn/tree", "same": "exp/chain/tree/tree"}
VOSK = {"final.mdl": "am/final.mdl", "cmvn_opts": None, "frame_subsampling_factor": None}


def wer(harken_cli, model, corpus, *flags):
    return json.loads(harken_cli("test", model, corpus, "--json", *flags).out)["wer"]


def test_an_imported_model_stands_alone_and_times_its_words(tones, harken_cli, tmp_path):
    source = experiment.write(tmp_path / "exp", {})
    assert wer(harken_cli, source, tones.test, "--out", tmp_path / "report") == 0
    harken_cli("import", source, tmp_path / "model")
    assert "exists already" in harken_cli("import", source, tmp_path / "model", status=1).err
    shutil.rmtree(source)
    model = (tmp_path / "model").rename(tmp_path / "moved")
    assert wer(harken_cli, model, tones.test) == 0
    assert json.loads(harken_cli("inspect", model, "--json").out)["family"] == "kaldi"

    samples = tone_corpus.say("mi do")
    soundfile.write(clip := tmp_path / "my clip.wav", samples, 8000)
    is_loud = np.convolve(abs(samples), np.ones(40) / 40, "same") > 0.1
    edges = np.flatnonzero(np.diff(is_loud)).reshape(2, 2) / 8000
    words = harken.load(model).transcribe(clip).words
    np.testing.assert_allclose([word[1:3] for word in words], edges, atol=0.035)
    lines = harken_cli("transcribe", model, clip, "--format", "ctm").out.splitlines()
    assert [line.split()[::4] for line in lines] == [["my%20clip", "mi"], ["my%20clip", "do"]]
    found = json.loads(harken_cli("transcribe", model, clip, "--format", "json", "--nbest", 3).out)
    assert len({each["text"] for each in found["alternatives"]}) == 3
    assert harken.load(model).transcribe(np.zeros(9), 8000) == harken.Transcript("", (), ())
    assert "fa" in harken.load(model).transcribe(clip, hotwords={"fa": 100}).text
    assert "inside its graph" in harken_cli("transcribe", model, clip, "--lm", "x", status=1).err


def test_the_pieces_are_found_around_a_recipe(tones, harken_cli, tmp_path):
    experiment.write(tmp_path, IN_A_RECIPE, "exp/nnet3/extractor")
    source = tmp_path / "exp/chain/tdnn"
    assert wer(harken_cli, source, tones.test) == 0
    shutil.copytree(tmp_path / "exp/chain/tree/graph_tg", tmp_path / "exp/chain/tree/graph_fg")
    shutil.copytree(tmp_path / "exp/nnet3", tmp_path / "exp/other")
    command = ["import", source, tmp_path / "model", "frames_per_chunk=140"]
    assert "--graph" in harken_cli(*command, status=1).err
    command += ["--graph", tmp_path / "exp/chain/tree/graph_fg"]
    assert "--extractor" in harken_cli(*command, status=1).err
    (source / "final.ie.id").write_text(hashlib.md5((MADE / "final.ie").read_bytes()).hexdigest())
    ((other := tmp_path / "exp/other/extractor") / "final.ie.id").write_text("another")
    assert "is not the extractor" in harken_cli(*command, "--extractor", other, status=1).err
    assert "nnet3" in harken_cli(*command).err
    shutil.rmtree(tmp_path / "exp")
    assert harken.load(tmp_path / "model").spec.description.frames_per_chunk == 140


def test_a_vosk_folder_brings_its_settings(tones, harken_cli, tmp_path):
    source = experiment.write(tmp_path, VOSK, "ivector")
    (source / "conf/model.conf").write_text(
        "--max-active=3000\n--beam=10.0\n--frame-subsampling-factor=2\n--endpoint.silence-phones=1:2\n"
    )
    recognizer = harken.load(source)
    assert (recognizer.options.beam, recognizer.options.max_active) == (10, 3000)
    assert recognizer.spec.description.frame_subsampling_factor == 2
    assert wer(harken_cli, source, tones.test) == 0


@pytest.mark.parametrize(
    ("places", "texts", "message"),
    [
        ({"graph/HCLG.fst": "graph/HCLr.fst"}, {}, "lacks Gr.fst"),
        ({"graph/HCLG.fst": None}, {}, "lacks graph/HCLG.fst"),
        ({"graph/words.txt": None}, {}, "lacks words.txt"),
        ({"conf/fbank.conf": None}, {}, "for the 23 values"),
        ({"cmvn_opts": None}, {}, "lacks cmvn_opts"),
        ({"final.mdl": None}, {}, "folder of Kaldi's final.mdl"),
        ({}, {"graph/num_pdfs": "264"}, "made for 264 pdfs"),
        ({}, {"graph/HCLG.fst": "0 0 11 0\n0\n"}, "input 11"),
        ({}, {"graph/words.txt": "<eps> 0\n"}, "words.txt that was made"),
        ({}, {"graph/words.txt": "<eps> 0\ndo\n"}, "words.txt, line 2"),
        ({}, {"graph/phones/word_boundary.int": "1 nonword\n"}, "lacks the network's phone 2"),
        ({}, {"graph/words.txt": "<eps> 0\ndo 1\nmi 3\nfa 4\n"}, "the word 2, which"),
        ({}, {"phones.txt": "a 1\nb 2", "graph/phones.txt": "b 1\na 2"}, "differ"),
        ({}, {"conf/fbank.conf": "--nonsense=1"}, "nonsense"),
        ({}, {"final.mdl": experiment.network(True)}, "no extractor"),
    ],
)
def test_a_missing_or_wrong_piece_is_named(places, texts, message, harken_cli, tmp_path):
    source = experiment.write(tmp_path / "a/b/c/d/exp", places)
    for name, text in texts.items():
        (source / name).write_text(text)
    assert message in harken_cli("import", source, tmp_path / "model", status=1).err
    assert not (tmp_path / "model").exists()


def test_pitch_makes_up_the_size_and_a_fault_above_the_folder_is_told(tones, harken_cli, tmp_path):
    source = experiment.write(tmp_path, IN_A_RECIPE) / "exp/chain/tdnn"
    (tmp_path / "conf/fbank.conf").write_text("--sample-frequency=8000\n--num-mel-bins=20")
    (pitch := tmp_path / "conf/online_pitch.conf").write_text(
        "--sample-frequency=8000\n--simulate-first-pass-online\n--normalization-right-context=25"
    )
    samples = tone_corpus.say("do re")
    track = harken.features.pitch(samples, 8000)
    expected = harken.features.process_pitch(track, normalization_right_context=25)
    np.testing.assert_array_equal(harken.load(source).features(samples, 8000)[:, 20:], expected)
    pitch.write_text("--nonsense")
    assert "nonsense" in harken_cli("test", source, tones.test, status=1).err


def test_partial_paths_are_given_and_counted(tones, harken_cli, tmp_path):
    graph = experiment.write(tmp_path, {}) / "graph/HCLG.fst"
    graph.write_text(graph.read_text().removesuffix("0\n"))
    done = harken_cli("test", tmp_path, tones.test, "--json")
    assert (json.loads(done.out)["wer"], len(json.loads(done.out)["partial"])) == (0, 20)
    assert "In 20 utterances" in done.err


def test_a_speakers_utterances_stay_together_however_they_are_listed(tones, tmp_path, monkeypatch):
    (experiment.write(tmp_path, {}) / "cmvn_opts").write_text("--norm-means=true")
    recognizer, sizes = harken.load(tmp_path), []

    def adapt(features):
        sizes.append(len(own := list(features)))
        return iter(own)

    monkeypatch.setattr("harken.recognizer.batches._WINDOW_PIECES", 3)
    monkeypatch.setattr(recognizer.backend, "adapt", adapt)
    assert harken.evaluation.evaluate(recognizer, tones.train).score.wer == 0
    assert sizes == [10] * 12


def test_an_aligned_number_lasts_for_all_its_spoken_words(hears_tones, tmp_path):
    words = experiment.write(tmp_path, {}) / "graph/words.txt"
    words.write_text(words.read_text().replace("do ", "forty ").replace("re ", "two "))
    recognizer, samples = harken.load(tmp_path), say("do re mi")
    forty, two, _ = recognizer.align(samples, "forty two mi", 8000).words
    number, _ = recognizer.align(samples, "42 mi", 8000).words
    assert (number.start, number.end) == (forty.start, two.end)
