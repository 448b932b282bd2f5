"""The one batch runner, as the commands see it."""

import random

import numpy as np
import pytest
import soundfile

import harken
from harken.audio import decoding
from harken.evaluation import bulk
from harken.models.ctc_network import CtcNetwork, EncodedFrames
from harken.models.frame_scores import FrameScores
from harken.recognizer import Word
from harken.recognizer.word_matching import align_words
from harken.search import DecodeOptions, alignment, ctc_greedy_search
from harken.text import make_tokenizer
from tests.importers import experiment
from tests.tones import read_manifest, say, write_corpus, write_manifest

pytestmark = pytest.mark.usefixtures("hears_tones")


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


def test_short_files_share_a_batch_and_plain_text_is_not_aligned(
    trained_run, tones, harken_cli, monkeypatch
):
    batches = calls_of(monkeypatch, CtcNetwork, "encode")
    aligned = calls_of(monkeypatch, EncodedFrames, "align")
    assert len(harken_cli("transcribe", trained_run, tones.dev.parent).out.splitlines()) == 12
    assert [len(features) for _, features, _ in batches] == [12] and not aligned
    harken_cli("transcribe", trained_run, tones.dev.parent, "--format", "ctm")
    assert len(aligned) == 12


def test_interleaved_segments_decode_each_recording_once_and_keep_their_order(
    trained_run, harken_cli, tmp_path, monkeypatch
):
    words = {"a": ["do", "re", "mi"], "b": ["fa", "mi", "do"]}
    for name, own in words.items():
        padded = [np.pad(clip, (0, 8000 - len(clip))) for clip in map(say, own)]
        soundfile.write(tmp_path / f"{name}.wav", np.concatenate(padded), 8000)
    records = [
        {"id": f"{name}{at}", "audio_filepath": f"{name}.wav", "offset": at, "duration": 0.3}
        | {"text": words[name][at]}
        for at in range(3)
        for name in words
    ]
    manifest = write_manifest(tmp_path / "m.jsonl", records)
    decoded = calls_of(monkeypatch, decoding, "decode")
    said = harken_cli("transcribe", trained_run, manifest).out
    assert said == "".join(f"{each['id']} {each['text']}\n" for each in records)
    assert len(decoded) == 2
    harken_cli("test", trained_run, manifest, "--out", tmp_path / "report")
    assert (tmp_path / "report/hyp.txt").read_text() == said and len(decoded) == 4


@pytest.mark.parametrize("cmvn", ["--norm-means=true", "--norm-means=false"])
def test_no_grouping_changes_what_a_speaker_teaches(cmvn, harken_cli, tmp_path, monkeypatch):
    model = experiment.write(tmp_path / "exp", {}, "ivector_extractor")
    (model / "cmvn_opts").write_text(cmvn)
    records = read_manifest(manifest := write_corpus(tmp_path / "data", 9))
    write_manifest(manifest, [each | {"speaker": str(at % 2)} for at, each in enumerate(records)])
    network, seen = type(harken.load(model)._backend), []
    for command, pieces in (("test", 512), ("transcribe", 2)):
        with monkeypatch.context() as patch:
            patch.setattr("harken.recognizer.batches._WINDOW_PIECES", pieces)
            patch.setattr(bulk, "_UNIT_UTTERANCES", pieces)
            batches = calls_of(patch, network, "encode")
            harken_cli(command, model, manifest)
        seen.append(sorted(each.tobytes() for _, own, _ in batches for each in own))
    assert len(batches) > 2 and len(seen[0]) == 9 and seen[0] == seen[1]


@pytest.mark.parametrize("seed", range(10))
def test_the_greedy_search_keeps_the_frames_that_aligning_would_find(seed):
    scores = np.log(np.random.default_rng(seed).dirichlet([0.5] * 4, (1, 40))).astype(np.float32)
    (best,) = ctc_greedy_search(FrameScores(scores, np.array([37])), DecodeOptions())
    expected = alignment.align(scores[0, :37], best.tokens)
    np.testing.assert_allclose(best.alignment[:3], expected[:3], atol=1e-6)


def test_words_take_the_times_of_those_that_were_heard():
    texts, tokenizer = (
        ["Well,", "it", "costs", "forty", "two", "dollars."],
        make_tokenizer(["x"], "words"),
    )
    heard = [Word(text, at, at + 0.5, 0.9) for at, text in enumerate(texts)]
    found = align_words("WELL IT REALLY COSTS $42", heard, 7, tokenizer)
    assert [word[:3] for word in found.words] == [
        ("WELL", 0, 0.5),
        ("IT", 1, 1.5),
        ("REALLY", 1.5, 2),
        ("COSTS", 2, 2.5),
        ("$42", 3, 5.5),
    ]
    assert found.score < align_words(" ".join(texts), heard, 7, tokenizer).score == 0


@pytest.mark.parametrize("seed", range(100))
def test_matched_words_are_in_order_and_each_has_a_length(seed):
    draw = random.Random(seed)
    edges = np.cumsum(draw.choices([0.08, 0.3], k=12)).round(2).tolist()
    heard = [Word(draw.choice("abc"), *edges[at : at + 2], 1) for at in range(draw.randrange(11))]
    words = draw.choices("abcd", k=draw.randint(1, 14))
    found = align_words(" ".join(words), heard, edges[-1], make_tokenizer(["a b"], "words")).words
    times = [0, *(time for word in found for time in word[1:3]), edges[-1]]
    assert [word.text for word in found] == words and times == sorted(times)
    assert all(word.start < word.end for word in found)
