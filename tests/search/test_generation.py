import itertools

import numpy as np
import pytest

from harken.search.generation import generate
from harken.search.interfaces import Candidates

END = 0


class Table:
    """A `StepScorer` from a function of the utterance and the tokens so far."""

    end_id = END

    def __init__(self, odds, utterances):
        self.odds, self.utterances, self.steps = odds, utterances, 0

    def init(self, rows_each):
        return [(each, None) for each in self.utterances for _ in range(rows_each)]

    def step(self, state, tokens, count):
        self.steps += 1
        pairs = zip(state, tokens.tolist(), strict=True)
        state = [(own, () if said is None else (*said, new)) for (own, said), new in pairs]
        log_probs = np.log([self.odds(*each) for each in state])
        best = np.argsort(-log_probs, 1)[:, :count]
        return Candidates(np.take_along_axis(log_probs, best, 1), best), state

    def select(self, state, rows):
        return [state[row] for row in rows]


def at_random(utterance, said):
    return np.random.default_rng([utterance, len(said), *said]).dirichlet([0.7] * 3)


def saying(tokens, size=40):
    def odds(_, said):
        wanted = tokens[len(said)] if len(said) < len(tokens) else END
        return np.where(np.arange(size) == wanted, 0.99, 0.01 / (size - 1))

    return odds


def test_a_wide_beam_finds_the_best_mean_of_all():
    def mean(utterance, tokens):
        chosen = (at_random(utterance, tokens[:at])[each] for at, each in enumerate(tokens))
        return np.mean(np.log(list(chosen)))

    texts = [(*own, END) for size in range(4) for own in itertools.product((1, 2), repeat=size)]
    texts += itertools.product((1, 2), repeat=4)
    found = generate(Table(at_random, range(30)), np.full(30, 4), 40)
    for utterance, reading in enumerate(found):
        best = max(texts, key=lambda tokens: mean(utterance, tokens))
        assert reading.tokens == tuple(filter(None, best))
        assert reading.mean == pytest.approx(mean(utterance, best))


def test_a_beam_of_one_is_greedy():
    for utterance, reading in enumerate(generate(Table(at_random, range(30)), np.full(30, 9), 1)):
        said = ()
        while len(said) < 9 and (token := int(at_random(utterance, said).argmax())):
            said += (token,)
        assert reading.tokens == said


def test_a_short_reading_does_not_win_for_being_short():
    def odds(_, said):
        return [0.3, 0.69, 0.01] if len(said) < 10 else [0.98, 0.01, 0.01]

    assert len(generate(Table(odds, [0]), np.array([50]), 3)[0].tokens) == 10


@pytest.mark.parametrize(("width", "temperature"), [(1, 0), (3, 0), (4, 0.7)])
def test_the_batch_makes_no_difference(width, temperature):
    limits = np.arange(1, 13)
    alone = [
        generate(Table(at_random, [n]), limits[n, None], width, temperature) for n in range(12)
    ]
    together = generate(Table(at_random, range(12)), limits, width, temperature)
    assert together == [own for (own,) in alone]


@pytest.mark.parametrize("period", [1, 2, 7, 30])
def test_a_loop_is_stopped_as_it_starts(period):
    scorer = Table(saying([39, *[*range(1, period + 1)] * 400]), [0])
    (reading,) = generate(scorer, np.array([400]), 1)
    assert reading.period == period and scorer.steps == 1 + period + max(16, 2 * period)


@pytest.mark.parametrize("tokens", [[1, 2] * 6, [3] * 12, [*range(1, 20)] * 2])
def test_some_repetition_is_no_loop(tokens):
    (reading,) = generate(Table(saying(tokens), [0]), np.array([400]), 2)
    assert (reading.tokens, reading.period) == (tuple(tokens), 0)
