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
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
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
    for name, group in words.items():
        padded = [np.pad(clip, (0, 8000 - len(clip))) for clip in map(say, group)]
        soundfile.write(tmp_path / f"{name}.wav", np.concatenate(padded), 8000)
    records = [
        {"id": f"{name}{index}", "audio_filepath": f"{name}.wav", "offset": index, "duration": 0.3}
        | {"text": words[name][index]}
        for index in range(3)
        for name in words
    ]
    manifest = write_manifest(tmp_path / "m.jsonl", records)
    decoded = calls_of(monkeypatch, decoding, "decode")
    output = harken_cli("transcribe", trained_run, manifest).out
    assert output == "".join(f"{each['id']} {each['text']}\n" for each in records)
    assert len(decoded) == 2
    harken_cli("test", trained_run, manifest, "--out", tmp_path / "report")
    assert (tmp_path / "report/hyp.txt").read_text() == output and len(decoded) == 4


@pytest.mark.parametrize("cmvn", ["--norm-means=true", "--norm-means=false"])
def test_no_grouping_changes_what_a_speaker_teaches(cmvn, harken_cli, tmp_path, monkeypatch):
    model = experiment.write(tmp_path / "exp", {}, "ivector_extractor")
    (model / "cmvn_opts").write_text(cmvn)
    records = read_manifest(manifest := write_corpus(tmp_path / "data", 9))
    write_manifest(manifest, [each | {"speaker": str(n % 2)} for n, each in enumerate(records)])
    network, seen = type(harken.load(model).backend), []
    for command, pieces in (("test", 512), ("transcribe", 2)):
        with monkeypatch.context() as patch:
            patch.setattr("harken.recognizer.batches._WINDOW_PIECES", pieces)
            patch.setattr(bulk, "_UNIT_UTTERANCES", pieces)
            batches = calls_of(patch, network, "encode")
            harken_cli(command, model, manifest)
        seen.append(sorted(each.tobytes() for _, group, _ in batches for each in group))
    assert len(batches) > 2 and len(seen[0]) == 9 and seen[0] == seen[1]


@pytest.mark.parametrize("seed", range(10))
def test_the_greedy_search_keeps_the_frames_that_aligning_would_find(seed):
    scores = np.log(np.random.default_rng(seed).dirichlet([0.5] * 4, (1, 40))).astype(np.float32)
    (best,) = ctc_greedy_search(FrameScores(scores, np.array([37])), DecodeOptions())
    expected = alignment.align(scores[0, :37], best.tokens)
    np.testing.assert_allclose(best.alignment[:3], expected[:3], atol=1e-6)


def test_words_take_the_times_of_the_recognised_ones():
    texts = ["Well,", "it", "costs", "forty", "two", "dollars."]
    tokenizer = make_tokenizer(["x"], "words")
    recognized = [Word(text, index, index + 0.5, 0.9) for index, text in enumerate(texts)]
    result = align_words("WELL IT REALLY COSTS $42", recognized, 7, tokenizer)
    assert [word[:3] for word in result.words] == [
        ("WELL", 0, 0.5),
        ("IT", 1, 1.5),
        ("REALLY", 1.5, 2),
        ("COSTS", 2, 2.5),
        ("$42", 3, 5.5),
    ]
    assert result.score < align_words(" ".join(texts), recognized, 7, tokenizer).score == 0


@pytest.mark.parametrize("seed", range(100))
def test_matched_words_are_in_order_and_each_has_a_length(seed):
    draw = random.Random(seed)
    edges = np.cumsum(draw.choices([0.08, 0.3], k=12)).round(2).tolist()
    recognized = [Word(draw.choice("abc"), *edges[n : n + 2], 1) for n in range(draw.randrange(11))]
    words, tokenizer = draw.choices("abcd", k=draw.randint(1, 14)), make_tokenizer(["a b"], "words")
    result = align_words(" ".join(words), recognized, edges[-1], tokenizer).words
    times = [0, *(time for word in result for time in word[1:3]), edges[-1]]
    assert [word.text for word in result] == words and times == sorted(times)
    assert all(word.start < word.end for word in result)
