"""What users stored with a release opens in every later one, with the same results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import harken
from harken.evaluation.inputs import in_corpus_order, in_decoding_order, items_of, transcribe_items
from tests.tones import read_manifest

VERSIONS = sorted(Path(__file__).parent.glob("stored/*/"))
CORRECTIONS = json.loads((Path(__file__).parent / "stored/corrections.json").read_text())
RUN = ["train", "u2-small", "--train", "corpus", "--dev", "corpus", "--out", "run"]
RUN += ["--device", "cpu"]
RUN += ["model.encoder.width=8", "model.encoder.heads=1", "model.encoder.blocks=1"]
RUN += ["model.encoder.feed_forward=8", "model.encoder.subsampling.channels=2"]
RUN += ["model.decoder.feed_forward=8", "model.decoder.reverse_blocks=0"]
RUN += ["train.epochs=6", "train.log_every=1", "train.keep_best=1", "train.precision=float32"]
RUN += ["data.workers=0"]


def results_of(model, lm=None, **more):
    """The transcripts; and times and confidences, which show changes too small to alter those."""
    options = harken.DecodeOptions(**{"lm": lm, "alpha": 4, "beta": 6} if lm else more)
    recognizer = harken.load(model, "cpu", options)
    corpus = model.parents[1] / ("features" if model.name == "u2_kaldi" else "corpus")
    items = in_decoding_order(items_of(recognizer, corpus, False), by_speaker=True)
    results = in_corpus_order(transcribe_items(recognizer, items, timed=True))
    found = [each.transcripts[0] for each in results]
    numbers = [
        round(number, 4) for each in found for word in each.words or () for number in word[1:]
    ]
    return [each.text for each in found], numbers


def expected(version):
    stored = json.loads((version / "expected.json").read_text())
    return stored | {name: own["now"] for name, own in CORRECTIONS[version.name].items()}


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
class TestEachVersion:
    def test_its_corpora_are_whole(self, version):
        for name in ("corpus", "features"):
            facts = harken.corpus.inspect(version / name, jobs=1)
            assert (facts["utterances"], facts["speakers"], facts["problems"]) == (4, 4, [])

    def test_its_models_say_the_same(self, version):
        found = {each.name: results_of(each) for each in (version / "models").iterdir()}
        found["lm"] = results_of(version / "models/u2", version / "lm")
        assert found.keys() == expected(version).keys() - {"losses"}
        for name, (texts, numbers) in found.items():
            assert texts == expected(version)[name][0] and any(texts), name
            np.testing.assert_allclose(numbers, expected(version)[name][1], atol=5e-3, err_msg=name)

    def test_only_its_stated_reason_has_changed_a_models_words(self, version):
        stored = json.loads((version / "expected.json").read_text())
        for name, own in CORRECTIONS[version.name].items():
            texts, numbers = results_of(version / "models" / name, **own["as_before_with"])
            assert texts == stored[name][0]
            np.testing.assert_allclose(numbers, stored[name][1], atol=5e-3)

    def test_its_exported_decoders_say_what_their_source_says(self, version):
        for method in ("attention", "attention_rescoring"):
            ours, theirs = (
                results_of(version / each / "u2", method=method) for each in ("exports", "models")
            )
            assert ours[0] == theirs[0] and any(ours[0])

    def test_its_run_goes_on_as_it_would_have(self, version, harken_cli, tmp_path, monkeypatch):
        monkeypatch.chdir(shutil.copytree(version, tmp_path / "copy"))
        assert "Resuming after step 3" in harken_cli(*RUN).err
        losses = [each["loss"] for each in read_manifest(Path("run/metrics.jsonl"))]
        assert losses == pytest.approx(expected(version)["losses"], rel=0.01)


def test_a_folder_with_paddlespeechs_name_for_its_search_opens(tmp_path):
    model = shutil.copytree(VERSIONS[0] / "models/ds2", tmp_path / "model")
    config = model / "config.yaml"
    config.write_text(config.read_text().replace("method: null", "method: ctc_greedy"))
    assert harken.load(model).options.method == "ctc_greedy_search"
