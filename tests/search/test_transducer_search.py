import itertools

import numpy as np
import pytest

from harken.search.interfaces import Candidates
from harken.search.transducer import beam_search

TOKENS, MAX_LENGTH = 3, 3


def log_probs(seed, utterance, time, prefix):
    """Random, but after `MAX_LENGTH` tokens only the blank is possible."""
    logits = np.random.default_rng([seed, utterance, time, *prefix]).normal(0, 1.5, TOKENS)
    logits[1:] -= 99 * (len(prefix) >= MAX_LENGTH)
    return logits - np.logaddexp.reduce(logits)


class TableJoiner:
    def __init__(self, seed, utterances):
        self.seed, self.utterances = seed, list(utterances)

    def init(self, rows):
        return [()] * rows

    def step(self, state, utterances, times, at_limit, count):
        rows = zip(utterances, times, state, strict=True)
        table = np.array([log_probs(self.seed, self.utterances[u], t, p) for u, t, p in rows])
        table[at_limit, 1:] = -np.inf
        best = np.argsort(-table)[:, :count]
        return Candidates(np.take_along_axis(table, best, 1), best)

    def advance(self, state, rows, tokens):
        return [
            state[row] + (token,) * (token > 0)
            for row, token in zip(rows, tokens.tolist(), strict=True)
        ]


def total(seed, utterance, frames, tokens, time=0, place=0):
    if time == frames:
        return 0 if place == len(tokens) else -np.inf
    scores = log_probs(seed, utterance, time, tokens[:place])
    waited = scores[0] + total(seed, utterance, frames, tokens, time + 1, place)
    if place == len(tokens):
        return waited
    return np.logaddexp(
        waited, scores[tokens[place]] + total(seed, utterance, frames, tokens, time, place + 1)
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_wide_beam_finds_the_sequence_whose_alignments_sum_highest(seed):
    lengths = np.array([3, 1, 4])
    sequences = [
        each for n in range(MAX_LENGTH + 1) for each in itertools.product([1, 2], repeat=n)
    ]
    for utterance, found in enumerate(beam_search(TableJoiner(seed, range(3)), lengths, 40, 9)):
        score, tokens = max((total(seed, utterance, lengths[utterance], s), s) for s in sequences)
        assert (found.tokens, found.score) == (tokens, pytest.approx(score))


@pytest.mark.parametrize("seed", range(8))
def test_a_beam_of_one_is_greedy_and_a_batch_changes_nothing(seed):
    lengths = np.array([5, 2, 9])
    for utterance, found in enumerate(beam_search(TableJoiner(seed, range(3)), lengths, 1, 9)):
        tokens = ()
        for time in range(lengths[utterance]):
            while token := int(log_probs(seed, utterance, time, tokens).argmax()):
                tokens += (token,)
        assert found.tokens == tokens
    alone = [beam_search(TableJoiner(seed, [n]), lengths[[n]], 2, 9)[0] for n in range(3)]
    assert beam_search(TableJoiner(seed, range(3)), lengths, 2, 9) == alone


@pytest.mark.parametrize("beam", [1, 3])
def test_a_model_that_would_repeat_a_token_for_ever_moves_on(beam):
    class Repeater(TableJoiner):
        def step(self, state, utterances, times, at_limit, count):
            log_probs = np.where(at_limit[:, None], [-9.0, -np.inf], [0.0, -20.0])
            tokens = np.where(at_limit[:, None], [0, 1], [1, 0])
            return Candidates(log_probs[:, :count], tokens[:, :count])

    assert beam_search(Repeater(0, [0]), np.array([5]), beam, 2)[0].tokens == (1,) * 10
