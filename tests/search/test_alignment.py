import itertools

import numpy as np
import pytest

from harken.search import alignment


@pytest.mark.parametrize("seed", range(25))
def test_the_path_is_the_best_of_all_that_spell_the_labels(seed):
    random = np.random.default_rng(seed)
    scores = np.log(random.dirichlet(np.ones(3), random.integers(1, 7))).astype(np.float32)
    labels, frames = random.integers(1, 3, random.integers(0, 5)).tolist(), np.arange(len(scores))
    paths = [
        path
        for path in itertools.product(range(3), repeat=len(scores))
        if [token for token, _ in itertools.groupby(path) if token] == labels
    ]
    found = alignment.align(scores, labels)
    assert (found is None) == (not paths)
    if found:
        best, path = max(paths, key=lambda path: scores[frames, path].sum()), np.zeros_like(frames)
        for label, start, end, probability in zip(labels, *found[:3], strict=True):
            path[start:end] = label
            assert probability == pytest.approx(np.exp(scores[start:end, label].max()))
        assert tuple(path) == best and found.score == pytest.approx(
            scores[frames, best].sum(), 1e-5
        )


@pytest.mark.parametrize("is_right", [True, False])
def test_a_band_finds_the_same_path_and_always_reaches_the_end(is_right, monkeypatch):
    random = np.random.default_rng(0)
    labels, scores = random.integers(1, 9, 300), random.normal(-8, 1, (1500, 9))
    scores[:, 0] = 0
    scores[5 * np.arange(300), labels if is_right else 0] = 1
    exact = alignment.align(scores, labels)
    monkeypatch.setattr(alignment, "_MAX_CELLS", 0)
    monkeypatch.setattr(alignment, "_MIN_BAND", 32)
    banded = alignment.align(scores, labels)
    assert (banded.ends > banded.starts).all() and banded.score <= exact.score
    if is_right:
        assert banded.starts.tolist() == exact.starts.tolist() == list(range(0, 1500, 5))


def test_labels_are_checked():
    for labels in ([3], [-1]):
        with pytest.raises(ValueError, match="do not fit"):
            alignment.align(np.zeros((4, 3)), labels)
