import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import harken
from harken.errors import ConfigError, DataError
from tests.importers import experiment
from tests.models.untrained import write_untrained
from tests.recognizer.test_long_recordings import talk
from tests.tones import say

WENETS = "positions=key", "subsampling.padded=false", "conv_norm=batch", "blocks=2"
RAW = harken.DecodeOptions(vad=False)  # tones are no speech
MODELS = {
    "u2": ("u2",),
    "wenet": ("u2", *(f"model.encoder.{each}" for each in WENETS)),
    "by 2": ("u2", "model.encoder.subsampling.factor=2", "model.encoder.kind=transformer"),
    "transducer": ("transducer", "model.encoder.positions=absolute"),
    "lstm": ("ds2", "model.encoder.bidirectional=false", "model.encoder.layers=2"),
    "gru": ("ds2", "model.encoder.bidirectional=false", "model.encoder.kind=gru"),
    "lfmmi": ("lfmmi", "model.encoder={kind: conformer, width: 16, feed_forward: 16, blocks: 1}"),
}


def streamed(recognizer, samples, rate, random, endpointing=False, pieces=12):
    stream = recognizer.stream(rate, endpointing)
    cuts = np.sort(random.integers(0, len(samples) + 1, pieces))
    return [*map(stream.accept, np.split(samples, cuts)), stream.finish()]


def assert_same(streamed, whole, tolerance=2e-3):
    assert streamed.text == whole.text
    np.testing.assert_allclose(
        [each[1:] for each in streamed.words], [each[1:] for each in whole.words], atol=tolerance
    )


@pytest.mark.parametrize("name", MODELS)
def test_random_pieces_give_the_words_of_the_same_chunks_offline(name, tmp_path):
    folder, random = write_untrained(tmp_path, *MODELS[name]), np.random.default_rng(0)
    results = set()
    for (chunk, left), rate in zip(
        [(1, 0), (4, 2), (5, None), (16, 1)], itertools.cycle([8000, 22050])
    ):
        recognizer = harken.load(
            folder, options=harken.DecodeOptions(chunk=chunk, left_chunks=left)
        )
        for share in (0, 0.03, 0.08, *random.uniform(0.3, 1, 2)):
            samples = say("do re mi fa do", rate)
            samples = samples[: int(share * len(samples))]
            *partials, last = streamed(recognizer, samples, rate, random)
            assert_same(last, recognizer.transcribe(samples, rate))
            assert last.is_final and not any(each.is_final for each in partials)
            results.add(last.words)
    assert len(results) > 2


@pytest.mark.parametrize("kind", ["lfmmi", "kaldi", "i-vectors"])
def test_graph_models_give_their_offline_words_and_partial_ones(kind, tmp_path):
    if kind == "lfmmi":
        folder = write_untrained(tmp_path, kind)
    else:
        folder = experiment.write(tmp_path, {}, "ivector" * (kind != "kaldi"))
    recognizer = harken.load(folder, options=RAW)
    samples = np.pad(say("do re mi fa"), (0, 4000), "wrap")
    *partials, last = streamed(recognizer, samples, 8000, np.random.default_rng(0))
    assert_same(last, recognizer.transcribe(samples, 8000))
    assert partials[-1].text.split()[:2] == last.text.split()[:2] != []


@pytest.mark.parametrize("kind", ["u2", "kaldi"])
def test_endpointing_hands_each_utterance_over_once(kind, trained_run, tmp_path):
    recognizer = harken.load(
        trained_run if kind == "u2" else experiment.write(tmp_path, {}), options=RAW
    )
    (samples, words, spans), random = talk(8, 1.6), np.random.default_rng(1)
    samples = samples[: round(8000 * (spans[-1][1] - 0.1))]  # it stops right at the last word
    for pieces in (0, 200):
        finals = [
            each
            for each in streamed(recognizer, samples, 8000, random, True, pieces)
            if each.is_final
        ]
        timed = [word for each in finals for word in each.words]
        assert [word.text for word in timed] == words
        assert sum(len(each.segments) for each in finals) == 8 and len(finals) == (
            8 if pieces else 2
        )
        assert all(a - 0.1 <= word.start < b for word, (a, b) in zip(timed, spans, strict=True))
    *_, partial, last = streamed(recognizer, samples, 8000, random)
    assert last.text.split() == words and partial.text.split()[:10] == words[:10]


@pytest.mark.parametrize("gap", [0, 1.6, 60])
def test_with_endpointing_memory_does_not_grow(gap, trained_run):
    stream, samples, sizes = harken.load(trained_run).stream(8000, True), talk(6, gap)[0], []
    gc.collect()
    gc.freeze()  # so that the collections below are quick
    tracemalloc.start()
    for block in np.resize(samples, (90, 8000)):
        stream.accept(block)
        gc.collect()  # garbage and Python's free lists are no leak
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[50:]) < max(sizes[:50]) + 100_000


def test_a_wrong_call_is_named_and_harms_nothing(trained_run):
    recognizer = harken.load(trained_run)
    with pytest.raises(ConfigError, match="sample_rate is 0"):
        recognizer.stream(0)
    stream = recognizer.stream(8000)
    with pytest.raises(DataError, match="Scale floats"):
        stream.accept(np.full(10, np.nan))
    stream.accept((say("fa") * 32768).astype(np.int16))
    assert stream.finish().text == "fa"
    with pytest.raises(DataError, match="finished"):
        stream.accept([0.0])
