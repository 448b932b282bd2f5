"""A made-up model recognises a word in each loud second, but skips some when it is given many."""

import numpy as np
import pytest

import harken
from harken.recognizer import SegmentScores, Transcript, Word
from harken.recognizer.batches import Job
from harken.recognizer.gaps import gaps_between, retry_ranges
from harken.recognizer.runner import BatchRunner
from tests.importers.hub_models import write_parakeet


def features_of(seconds):
    """A second's first bin is its word, or 0 for a pause."""
    frames = np.zeros((100 * len(seconds), 32), np.float32)
    for second, word in enumerate(seconds):
        frames[100 * second + 10 : 100 * second + 90] = word and 50
        frames[100 * second + 10 : 100 * second + 90, 0] = word
    return frames


def recognize(features, max_words, log_prob):
    edges = np.flatnonzero(np.diff(features[:, 0] > 0, prepend=False, append=False))
    spans = zip(edges[::2], edges[1::2], strict=True)
    words = [Word(f"{features[start, 0]:g}", start / 100, end / 100, 1) for start, end in spans]
    words = tuple(words if len(words) <= max_words else [*words[: max_words - 1], words[-1]])
    scores = (SegmentScores(log_prob, None, 1, None),)
    return Transcript(" ".join(word.text for word in words), words, segment_scores=scores)


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    return harken.load(write_parakeet(tmp_path_factory.mktemp("model")))


def test_a_piece_without_words_loses_its_quiet_ends_and_is_then_halved():
    features = np.zeros((400, 2))
    features[200], features[340:] = -1, -9
    assert retry_ranges(features, 0.01, 2.2) == [range(340)]
    assert retry_ranges(features[:340], 0.01, 2.2) == [range(200), range(200, 340)]
    assert retry_ranges(features[:200], 0.01, 2.2) == []


@pytest.mark.parametrize(
    ("guards", "log_prob", "expected"),
    [(True, -0.1, "1 2 3 4 5 6 7 8 9"), (False, -0.1, "1 2 9"), (True, -2, "1 2 9")],
)
def test_skipped_speech_is_decoded_again(guards, log_prob, expected, recognizer, monkeypatch):
    def search(self, jobs, decoders, turn):
        return [[recognize(job.features, 3, log_prob) for job in jobs]]

    monkeypatch.setattr(BatchRunner, "_search", search)
    monkeypatch.setattr(type(recognizer.spec.features), "part", lambda _, frames, gap: frames[gap])
    runner = recognizer.changed(guards=guards).runner()
    ((_, (transcript,)),) = runner.decode([Job(features_of(range(1, 10)), None, True)])
    assert transcript.text == expected
    assert [word.start for word in transcript.words] == pytest.approx(
        [int(word) - 0.9 for word in expected.split()]
    )
    assert transcript.segment_scores[0].avg_logprob == pytest.approx(log_prob)


def test_a_pause_is_no_gap_and_sound_at_either_end_is_one():
    features = features_of([1, 2, 0, 3, 0, 0, 0, 4, 5, 6])
    words = [Word("3", 3.1, 3.9, 1), Word("4", 7.1, 7.9, 1)]
    first, last = gaps_between(words, features, 0.01, 1.5)
    assert first.start == 0 and 190 <= first.stop <= 310
    assert 790 <= last.start <= 810 and last.stop == 1000
