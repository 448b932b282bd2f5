"""Long texts from an attention decoder, which may end too early or never."""

from typing import NamedTuple

import numpy as np

from harken.search.interfaces import StepScorer
from harken.stopping import stop_if_asked

_SAMPLED_FROM = 20  # of the likeliest tokens
# A loop has said something three times, and has repeated at least so many tokens.
_LONGEST_PERIOD, _FEWEST_REPEATED = 64, 16
_PERIODS = np.arange(1, _LONGEST_PERIOD + 1)
_REPEATED_IN_A_LOOP = np.maximum(2 * _PERIODS, _FEWEST_REPEATED)


class Reading(NamedTuple):
    """Its tokens lack the end.

    Attributes:
        mean: the score for each token, by which a short reading has no advantage.
        period: if it was stopped in a loop, the tokens in each turn of that. Else 0.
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
) -> list[Reading]:
    """Each utterance's best reading of at most its own `limits` tokens.

    It comes from a beam of that `width`; or with a `temperature`, from so many samples. Each
    utterance gets the same random numbers, so its batch makes no difference. A hypothesis ends
    when it has repeated itself `patience` times as long as makes a loop.
    """
    end, random = scorer.end_id, np.random.default_rng(round(1000 * temperature))
    found: list[list[Reading]] = [[] for _ in limits]
    active, state = np.arange(len(limits)), scorer.init(width)
    scores = np.zeros((len(limits), width))
    scores[:, 1:] = 0 if temperature else -np.inf
    history = np.full((scores.size, _LONGEST_PERIOD), end)  # (rows, padding + tokens so far)
    repeated = np.zeros_like(history)  # for each period: the last tokens that repeat after it
    while len(active):
        stop_if_asked()
        count = _SAMPLED_FROM if temperature else width + 1
        (log_probs, tokens), state = scorer.step(state, history[:, -1], count)
        shape, length = (len(active), width, -1), history.shape[1] - _LONGEST_PERIOD + 1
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
        loops = repeated >= patience * _REPEATED_IN_A_LOOP
        is_over = (chosen == end) | loops.any(2) | (length >= limits[active, None])
        for at, pick in np.argwhere((is_over & (totals > -np.inf))[:, :width]):
            said = *history[rows[at, pick], _LONGEST_PERIOD:].tolist(), int(chosen[at, pick])
            period = int(_PERIODS[loops[at, pick].argmax()]) * bool(loops[at, pick].any())
            own = tuple(token for token in said if token != end)
            found[active[at]].append(Reading(own, totals[at, pick] / length, period))
        totals[is_over] = -np.inf
        kept = np.arange(len(active))[:, None], np.argsort(-totals, 1, kind="stable")[:, :width]
        hopes = totals.max(1) / length
        goes_on = np.array(
            [_has_hope(found[n], hope, width) for n, hope in zip(active, hopes, strict=True)]
        )
        scores, rows, chosen, repeated = (
            each[kept][goes_on] for each in (totals, rows, chosen, repeated)
        )
        history = np.column_stack([history[rows.ravel()], chosen.ravel()])
        active, repeated = active[goes_on], repeated.reshape(-1, _LONGEST_PERIOD)
        if len(active):
            state = scorer.select(state, rows.ravel())
    # A loop is always likely, so it wins only where all have looped.
    return [max(own, key=lambda each: (not each.period, each.mean)) for own in found]


def _has_hope(ended: list[Reading], best_mean: float, width: int) -> bool:
    """Of the best hypothesis that has not ended."""
    if best_mean == -np.inf:
        return False
    return len(ended) < width or best_mean > max(each.mean for each in ended)
