"""Greedy search for a token-and-duration transducer, over a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harken.errors import ConfigError
from harken.search.alignment import TokenAlignment
from harken.search.interfaces import BLANK_ID, DecodingContext, Encoded, Hypothesis, TextScorer
from harken.search.options import DecodeOptions

_CANDIDATES = 64  # the network's likeliest tokens, among which hotwords choose


def tdt_greedy_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext, durations: Sequence[int]
) -> list[Hypothesis]:
    """Each step takes the likeliest token or blank, and advances by the likeliest duration.

    An utterance leaves the batch when it has passed its last frame.
    """
    if not (joiner := encoded.joiner()):
        raise ConfigError("This model is no transducer. Choose another method.")
    lengths, text = encoded.lengths, context.text
    steps: list[list[tuple[int, int, int, float]]] = [[] for _ in lengths]
    active, scores = np.arange(len(lengths)), np.zeros(len(lengths))
    times, emitted = np.zeros((2, len(lengths)), np.int64)  # tokens emitted in this frame
    state, text_state = joiner.init(len(lengths)), text and text.init(len(lengths))
    while len(active):
        outputs = joiner.log_probs(state, active, times)
        token_scores, duration_scores = np.split(outputs, [-len(durations)], 1)
        tokens = token_scores.argmax(1)
        if text and (is_token := tokens != BLANK_ID).any():
            tokens[is_token] = _best_with_bonuses(token_scores, text, text_state)[is_token]
        log_probs = token_scores[np.arange(len(active)), tokens]
        skips = np.take(durations, duration_scores.argmax(1))
        must_advance = (tokens == BLANK_ID) | (emitted + 1 >= options.frame_tokens)
        skips = np.maximum(skips, must_advance)
        scores[active] += log_probs
        for row in np.flatnonzero(tokens != BLANK_ID):
            steps[active[row]].append((tokens[row], times[row], skips[row], log_probs[row]))
        times, emitted = times + skips, (emitted + 1) * (skips == 0)
        rows = np.flatnonzero(times < lengths[active])
        active, times, emitted = active[rows], times[rows], emitted[rows]
        if len(active):
            state = joiner.advance(state, rows, tokens[rows])
            text_state = text and text.advance(text_state, rows, tokens[rows])
    return list(map(_hypothesis, steps, scores.tolist(), lengths))


def _best_with_bonuses(log_probs: np.ndarray, text: TextScorer, state: Any) -> np.ndarray:
    """Each row's best token other than the blank, with the text scorer's gains added.

    The network alone chooses between blank and token, since a greedy search cannot take one back.
    """
    non_blank = log_probs[:, BLANK_ID + 1 :]
    count = min(_CANDIDATES, non_blank.shape[1])
    tokens = np.argpartition(-non_blank, count - 1, 1)[:, :count] + BLANK_ID + 1
    totals = np.take_along_axis(log_probs, tokens, 1) + text.gains(state, tokens)
    return tokens[np.arange(len(tokens)), totals.argmax(1)]


def _hypothesis(steps: list[tuple[int, int, int, float]], score: float, length: int) -> Hypothesis:
    """Tokens that start in the same frame divide it evenly, so that each has a duration."""
    tokens, frames, skips, log_probs = np.array(steps).reshape(-1, 4).T
    first, after = (np.searchsorted(frames, frames, side) for side in ("left", "right"))
    starts = frames + (np.arange(len(frames)) - first) / (after - first)
    ends = np.minimum(frames + skips.clip(min=1), np.append(starts[1:], length)[: len(starts)])
    alignment = TokenAlignment(starts, ends, np.exp(log_probs), score)
    return Hypothesis(tuple(tokens.astype(int).tolist()), score, alignment)
