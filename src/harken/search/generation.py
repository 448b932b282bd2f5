"""Beam search and sampling for a decoder like Whisper's, which may end too early or loop."""

from typing import NamedTuple

import numpy as np

from harken.search.interfaces import StepScorer
from harken.stopping import stop_if_asked

_TOP_K = 20  # sampling chooses among this many tokens
# A loop is a phrase that comes three times in a row, with at least `_MIN_REPEATED` repeated tokens.
_MAX_PERIOD, _MIN_REPEATED = 64, 16
_PERIODS = np.arange(1, _MAX_PERIOD + 1)
_LOOP_THRESHOLDS = np.maximum(2 * _PERIODS, _MIN_REPEATED)


class GeneratedSequence(NamedTuple):
    """A generated sequence, without its end token.

    Attributes:
        mean: the score divided by the length, so that a short sequence has no advantage.
        period: the length in tokens of the loop at which it was stopped, or 0.
    """

    tokens: tuple[int, ...]
    mean: float
    period: int = 0


def generate(
    scorer: StepScorer,
    limits: np.ndarray,
    width: int,
    temperature: float = 0,
    patience: float = 1,
) -> list[GeneratedSequence]:
    """Each utterance's best sequence of at most `limits[utterance]` tokens.

    `width` is the beam, or with a `temperature` the number of samples. Each utterance gets the same
    random numbers, so its batch makes no difference. A hypothesis is stopped once its repetition
    reaches `patience` times the threshold for a loop.
    """
    end, random = scorer.end_id, np.random.default_rng(round(1000 * temperature))
    ended: list[list[GeneratedSequence]] = [[] for _ in limits]
    active, state = np.arange(len(limits)), scorer.init(width)
    scores = np.zeros((len(limits), width))
    scores[:, 1:] = 0 if temperature else -np.inf
    history = np.full((scores.size, _MAX_PERIOD), end)  # (rows, padding + tokens so far)
    repeated = np.zeros_like(history)  # for each period, how many tokens in a row have repeated
    while len(active):
        stop_if_asked()
        count = _TOP_K if temperature else width + 1
        (log_probs, tokens), state = scorer.step(state, history[:, -1], count)
        shape, length = (len(active), width, -1), history.shape[1] - _MAX_PERIOD + 1
        totals = (scores.reshape(-1, 1) + log_probs).reshape(len(active), -1)
        if temperature:
            noise = random.gumbel(size=(width, tokens.shape[1]))
            draws = (log_probs.reshape(shape) / temperature + noise).argmax(2)
            picks = draws + tokens.shape[1] * np.arange(width)
        else:
            picks = np.argsort(-totals, axis=1, kind="stable")[:, : 2 * width]
        totals = np.take_along_axis(totals, picks, 1)
        rows = picks // tokens.shape[1] + width * np.arange(len(active))[:, None]
        chosen = tokens[rows, picks % tokens.shape[1]]
        repeated = (repeated[rows] + 1) * (history[rows[..., None], -_PERIODS] == chosen[..., None])
        loops = repeated >= patience * _LOOP_THRESHOLDS
        is_over = (chosen == end) | loops.any(2) | (length >= limits[active, None])
        for item, pick in np.argwhere((is_over & (totals > -np.inf))[:, :width]):
            path = *history[rows[item, pick], _MAX_PERIOD:].tolist(), int(chosen[item, pick])
            period = int(_PERIODS[loops[item, pick].argmax()]) if loops[item, pick].any() else 0
            sequence = tuple(token for token in path if token != end)
            ended[active[item]].append(
                GeneratedSequence(sequence, totals[item, pick] / length, period)
            )
        totals[is_over] = -np.inf
        kept = np.arange(len(active))[:, None], np.argsort(-totals, 1, kind="stable")[:, :width]
        best_means = zip(active, totals.max(1) / length, strict=True)
        goes_on = np.array([_should_continue(ended[n], mean, width) for n, mean in best_means])
        scores, rows, chosen, repeated = (
            each[kept][goes_on] for each in (totals, rows, chosen, repeated)
        )
        history = np.column_stack([history[rows.ravel()], chosen.ravel()])
        active, repeated = active[goes_on], repeated.reshape(-1, _MAX_PERIOD)
        if len(active):
            state = scorer.select(state, rows.ravel())
    # A loop always scores well, so it may win only if every hypothesis has looped.
    return [max(nbest, key=lambda each: (not each.period, each.mean)) for nbest in ended]


def _should_continue(ended: list[GeneratedSequence], best_mean: float, width: int) -> bool:
    """Whether an utterance's best unfinished hypothesis, with `best_mean`, is worth extending."""
    if best_mean == -np.inf:
        return False
    return len(ended) < width or best_mean > max(each.mean for each in ended)
