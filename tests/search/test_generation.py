import itertools

import numpy as np
import pytest

from harken.search.generation import generate
from harken.search.interfaces import Candidates

END = 0


class Table:
    """A `StepScorer` from a function of the utterance and the tokens so far."""

    end_id = END

    def __init__(self, probs, utterances):
        self.probs, self.utterances, self.steps = probs, utterances, 0

    def init(self, beam_size):
        return [(each, None) for each in self.utterances for _ in range(beam_size)]

    def step(self, state, tokens, count):
        self.steps += 1
        pairs = zip(state, tokens.tolist(), strict=True)
        state = [
            (utterance, () if prefix is None else (*prefix, new))
            for (utterance, prefix), new in pairs
        ]
        log_probs = np.log([self.probs(*each) for each in state])
        best = np.argsort(-log_probs, 1)[:, :count]
        return Candidates(np.take_along_axis(log_probs, best, 1), best), state

    def select(self, state, rows):
        return [state[row] for row in rows]


def at_random(utterance, prefix):
    return np.random.default_rng([utterance, len(prefix), *prefix]).dirichlet([0.7] * 3)


def predicting(tokens, size=40):
    def probs(_, prefix):
        wanted = tokens[len(prefix)] if len(prefix) < len(tokens) else END
        return np.where(np.arange(size) == wanted, 0.99, 0.01 / (size - 1))

    return probs


def test_a_wide_beam_finds_the_best_mean_of_all():
    def mean(utterance, tokens):
        chosen = (at_random(utterance, tokens[:n])[each] for n, each in enumerate(tokens))
        return np.mean(np.log(list(chosen)))

    texts = [(*body, END) for size in range(4) for body in itertools.product((1, 2), repeat=size)]
    texts += itertools.product((1, 2), repeat=4)
    found = generate(Table(at_random, range(30)), np.full(30, 4), 40)
    for utterance, result in enumerate(found):
        best = max(texts, key=lambda tokens: mean(utterance, tokens))
        assert result.tokens == tuple(filter(None, best))
        assert result.mean == pytest.approx(mean(utterance, best))


def test_a_beam_of_one_is_greedy():
    for utterance, result in enumerate(generate(Table(at_random, range(30)), np.full(30, 9), 1)):
        prefix = ()
        while len(prefix) < 9 and (token := int(at_random(utterance, prefix).argmax())):
            prefix += (token,)
        assert result.tokens == prefix


def test_a_short_sequence_does_not_win_for_being_short():
    def probs(_, prefix):
        return [0.3, 0.69, 0.01] if len(prefix) < 10 else [0.98, 0.01, 0.01]

    assert len(generate(Table(probs, [0]), np.array([50]), 3)[0].tokens) == 10


@pytest.mark.parametrize(("width", "temperature"), [(1, 0), (3, 0), (4, 0.7)])
def test_the_batch_makes_no_difference(width, temperature):
    limits = np.arange(1, 13)
    alone = [
        generate(Table(at_random, [n]), limits[n, None], width, temperature) for n in range(12)
    ]
    together = generate(Table(at_random, range(12)), limits, width, temperature)
    assert together == [result for (result,) in alone]


@pytest.mark.parametrize("period", [1, 2, 7, 30])
def test_a_loop_is_stopped_as_it_starts(period):
    scorer = Table(predicting([39, *[*range(1, period + 1)] * 400]), [0])
    (result,) = generate(scorer, np.array([400]), 1)
    assert result.period == period and scorer.steps == 1 + period + max(16, 2 * period)


@pytest.mark.parametrize("tokens", [[1, 2] * 6, [3] * 12, [*range(1, 20)] * 2])
def test_some_repetition_is_no_loop(tokens):
    (result,) = generate(Table(predicting(tokens), [0]), np.array([400]), 2)
    assert (result.tokens, result.period) == (tuple(tokens), 0)
