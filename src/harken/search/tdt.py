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
    """Each step takes the likeliest token or blank, and goes on by the likeliest duration.

    An utterance leaves the batch when it has passed its last frame.
    """
    if not (joiner := encoded.joiner()):
        raise ConfigError("This model is no transducer. Choose another method.")
    lengths, text = encoded.lengths, context.text
    steps: list[list[tuple[int, int, int, float]]] = [[] for _ in lengths]
    active, scores = np.arange(len(lengths)), np.zeros(len(lengths))
    times, spoken = np.zeros((2, len(lengths)), np.int64)  # `spoken` in the present frame
    state, text_state = joiner.init(len(lengths)), text and text.init(len(lengths))
    while len(active):
        of_tokens, of_durations = np.split(
            joiner.log_probs(state, active, times), [-len(durations)], 1
        )
        tokens = of_tokens.argmax(1)
        if text and (tokens != BLANK_ID).any():
            tokens = np.where(tokens == BLANK_ID, BLANK_ID, _favoured(of_tokens, text, text_state))
        log_probs = of_tokens[np.arange(len(active)), tokens]
        skips = np.take(durations, of_durations.argmax(1))
        must_go_on = (tokens == BLANK_ID) | (spoken + 1 >= options.frame_tokens)
        skips = np.maximum(skips, must_go_on)
        scores[active] += log_probs
        for row in np.flatnonzero(tokens != BLANK_ID):
            steps[active[row]].append((tokens[row], times[row], skips[row], log_probs[row]))
        times, spoken = times + skips, (spoken + 1) * (skips == 0)
        rows = np.flatnonzero(times < lengths[active])
        active, times, spoken = active[rows], times[rows], spoken[rows]
        if len(active):
            state = joiner.advance(state, rows, tokens[rows])
            text_state = text and text.advance(text_state, rows, tokens[rows])
    return list(map(_hypothesis, steps, scores.tolist(), lengths))


def _favoured(log_probs: np.ndarray, text: TextScorer, state: Any) -> np.ndarray:
    """Each row's best token with the text's gains. Whether there is one stays the network's call.

    A greedy search cannot take a word back, so a bonus must not make a word out of a pause.
    """
    spoken = log_probs[:, BLANK_ID + 1 :]
    count = min(_CANDIDATES, spoken.shape[1])
    tokens = np.argpartition(-spoken, count - 1, 1)[:, :count] + BLANK_ID + 1
    totals = np.take_along_axis(log_probs, tokens, 1) + text.gains(state, tokens)
    return tokens[np.arange(len(tokens)), totals.argmax(1)]


def _hypothesis(steps: list[tuple[int, int, int, float]], score: float, length: int) -> Hypothesis:
    """Tokens that start in one frame share it out, so that each has a length."""
    tokens, frames, skips, log_probs = np.array(steps).reshape(-1, 4).T
    first, after = (np.searchsorted(frames, frames, side) for side in ("left", "right"))
    starts = frames + (np.arange(len(frames)) - first) / (after - first)
    ends = np.minimum(frames + skips.clip(min=1), np.append(starts[1:], length)[: len(starts)])
    alignment = TokenAlignment(starts, ends, np.exp(log_probs), score)
    return Hypothesis(tuple(tokens.astype(int).tolist()), score, alignment)
