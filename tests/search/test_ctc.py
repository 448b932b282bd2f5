import itertools
from collections import defaultdict

import numpy as np
import pytest

from harken.search.ctc import PrefixSearch
from harken.search.interfaces import Candidates
from harken.search.pruning import best_tokens


def random_frames(seed, time, tokens):
    probs = np.random.default_rng(seed).dirichlet(np.full(tokens, 0.7), time)
    return np.log(probs).astype(np.float32)


def search(log_probs, beam, cuts=()):
    found = PrefixSearch(beam)
    for piece in np.split(log_probs, cuts):
        order = np.argsort(-piece, axis=1)
        found.advance(Candidates(np.take_along_axis(piece, order, 1), order))
    return found.hypotheses()


@pytest.mark.parametrize("seed", range(10))
def test_a_wide_beam_sums_every_alignment(seed):
    log_probs, exact = random_frames(seed, 6, 3), defaultdict(float)
    for path in itertools.product(range(3), repeat=6):
        tokens = tuple(token for token, _ in itertools.groupby(path) if token)
        exact[tokens] += np.exp(log_probs[range(6), path].sum(dtype=float))
    found = search(log_probs, 200)
    assert {each.tokens: np.exp(each.score) for each in found} == pytest.approx(exact)
    assert found[0].tokens == max(exact, key=exact.get)


@pytest.mark.parametrize("seed", range(30))
def test_a_narrow_beam_prunes_as_the_textbook_does(seed):
    log_probs, beam = random_frames(seed, 40, 4), 1 + seed % 5
    prefixes = {(): (1.0, 0.0)}
    for frame in np.exp(log_probs.astype(float)):
        grown = defaultdict(lambda: np.zeros(2))
        for prefix, (by_blank, by_token) in prefixes.items():
            grown[prefix][0] += (by_blank + by_token) * frame[0]
            for token in range(1, 4):
                repeat = prefix[-1:] == (token,)
                grown[prefix][1] += by_token * frame[token] * repeat
                grown[(*prefix, token)][1] += (by_blank + by_token * (not repeat)) * frame[token]
        prefixes = dict(sorted(grown.items(), key=lambda item: -item[1].sum())[:beam])
    found = search(log_probs, beam)
    assert [each.tokens for each in found] == list(prefixes)
    np.testing.assert_allclose(
        [each.score for each in found], np.log(np.sum([*prefixes.values()], 1))
    )


def test_frames_may_come_in_any_pieces():
    log_probs = random_frames(0, 50, 6)
    assert search(log_probs, 4, cuts=[0, 1, 1, 17, 49]) == search(log_probs, 4)


def test_the_kernel_is_not_given_what_it_cannot_check():
    with pytest.raises(ValueError, match="two"):
        PrefixSearch(2).advance(Candidates(np.zeros((3, 2)), np.zeros((4, 2), int)))
    with pytest.raises(ValueError, match="NaN"):
        search(np.full((3, 2), np.nan), 2)


@pytest.mark.parametrize("size", [1, 7, 16, 33, 500])
@pytest.mark.parametrize("count", [1, 10, 40])
def test_the_best_tokens_are_those_of_a_stable_sort(size, count):
    scores = np.random.default_rng(size).normal(0, 3, (2, 9, size)).round(1).astype(np.float32)
    scores[0, 0, 3:] = -np.inf
    expected = np.argsort(-scores, kind="stable")[..., :count]
    log_probs, tokens = best_tokens(scores, count)
    np.testing.assert_array_equal(tokens, expected)
    np.testing.assert_array_equal(log_probs, np.take_along_axis(scores, expected, -1))
