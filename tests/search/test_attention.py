import itertools

import numpy as np
import pytest

from harken.search.attention import beam_search
from harken.search.interfaces import Candidates

END, LONGEST = 2, 4


def next_log_probs(seed, utterance, history):
    """Random, but for an end that is unlikely at first and certain at last."""
    if len(history) > LONGEST:
        return np.array([-1e9, -1e9, 0])
    random = np.random.default_rng([seed, utterance, len(history), *history])
    return np.log(random.dirichlet([1, 1, 0.05 * len(history) ** 2]) + 1e-12)


class TableScorer:
    end_id = END

    def __init__(self, seed, utterances):
        self.seed, self.utterances = seed, utterances

    def init(self, beam_size):
        return [(utterance, ()) for utterance in self.utterances for _ in range(beam_size)]

    def step(self, state, tokens, count):
        state = [
            (who, (*past, int(token))) for (who, past), token in zip(state, tokens, strict=True)
        ]
        log_probs = np.array([next_log_probs(self.seed, *row) for row in state])
        order = np.argsort(-log_probs, axis=1)[:, :count]
        return Candidates(np.take_along_axis(log_probs, order, 1), order), state

    def select(self, state, rows):
        return [state[row] for row in rows]


@pytest.mark.parametrize("seed", range(8))
def test_a_wide_beam_finds_the_likeliest_sequence(seed):
    def total(utterance, tokens):
        path = (END, *tokens, END)
        return sum(next_log_probs(seed, utterance, path[:n])[path[n]] for n in range(1, len(path)))

    every = [each for n in range(LONGEST + 1) for each in itertools.product([0, 1], repeat=n)]
    found = beam_search(TableScorer(seed, range(3)), np.full(3, 10), 40)
    for utterance, hypothesis in enumerate(found):
        score, tokens = max((total(utterance, tokens), tokens) for tokens in every)
        assert hypothesis[:2] == (tokens, pytest.approx(score))


@pytest.mark.parametrize("seed", range(8))
def test_each_utterance_has_its_own_beam_and_length_limit(seed):
    limits = np.array([1, 9, 2, 9, 3])
    together = beam_search(TableScorer(seed, range(5)), limits, 2)
    assert together == [beam_search(TableScorer(seed, [n]), limits[[n]], 2)[0] for n in range(5)]
    assert all(len(found.tokens) <= limit for found, limit in zip(together, limits, strict=True))
