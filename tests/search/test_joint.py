import itertools

import numpy as np
import pytest
import torch

from harken.search.attention import beam_search
from harken.search.interfaces import Candidates
from harken.search.joint import JointScorer

END, TOKENS = 3, 4


def next_scores(seed, utterance, prefix):
    logits = np.random.default_rng([seed, utterance, *prefix]).normal(0, 1, TOKENS)
    return logits - np.logaddexp.reduce(logits)


class TableDecoder:
    end_id = END

    def __init__(self, seed, utterances):
        self.seed, self.utterances = seed, utterances

    def init(self, beam_size):
        return [(utterance, ()) for utterance in range(self.utterances) for _ in range(beam_size)]

    def step(self, state, tokens, count):
        state = [
            (u, (*prefix, token)) for (u, prefix), token in zip(state, tokens.tolist(), strict=True)
        ]
        table = np.array([next_scores(self.seed, *row) for row in state])
        best = np.argsort(-table)[:, :count]
        return Candidates(np.take_along_axis(table, best, 1), best), state

    def select(self, state, rows):
        return [state[row] for row in rows]


@pytest.mark.parametrize(("weight", "reward"), [(0.5, 0), (2, 0), (1, 1.5), (1, -1)])
@pytest.mark.parametrize("seed", range(5))
def test_a_wide_beam_maximises_the_weighted_sum_of_both_scores(seed, weight, reward):
    lengths = np.array([4, 1, 3])
    ctc = (
        torch.randn(3, 4, TOKENS, generator=torch.Generator().manual_seed(seed))
        .mul(2)
        .log_softmax(-1)
    )

    def total(utterance, tokens):
        whole = (END, *tokens, END)
        decoder = sum(
            next_scores(seed, utterance, whole[:n])[whole[n]] for n in range(1, len(whole))
        )
        sizes = [int(lengths[utterance])], [len(tokens)]
        labels = torch.tensor([tokens], dtype=torch.int64)
        loss = torch.nn.functional.ctc_loss(
            ctc[utterance, :, None], labels, *sizes, reduction="sum"
        )
        return decoder - weight * loss.item() + reward * len(tokens)

    scorer = JointScorer(TableDecoder(seed, 3), ctc.numpy(), lengths, weight)
    sequences = [each for n in range(5) for each in itertools.product([1, 2], repeat=n)]
    for utterance, found in enumerate(beam_search(scorer, lengths + 1, 40, reward)):
        score, tokens = max((total(utterance, each), each) for each in sequences)
        assert (found.tokens, found.score) == (tokens, pytest.approx(score, abs=1e-4))
