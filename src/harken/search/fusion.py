"""Shallow fusion: adding a `TextScorer`'s scores to those of a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harken.search.interfaces import BLANK_ID, Candidates, Joiner, StepScorer, TextScorer

_PRE_BEAM_RATIO = 2  # the text scorer sees this many of the network's candidates for each one kept


class SummedScorer:
    """A `TextScorer` that adds up the scores of several."""

    def __init__(self, scorers: Sequence[TextScorer]) -> None:
        self._scorers, self.end_id = scorers, scorers[0].end_id

    def init(self, rows: int) -> list[Any]:
        return [scorer.init(rows) for scorer in self._scorers]

    def gains(self, state: list[Any], tokens: np.ndarray) -> np.ndarray:
        pairs = zip(self._scorers, state, strict=True)
        return np.asarray(sum(scorer.gains(part, tokens) for scorer, part in pairs))

    def advance(self, state: list[Any], rows: np.ndarray, tokens: np.ndarray) -> list[Any]:
        pairs = zip(self._scorers, state, strict=True)
        return [scorer.advance(part, rows, tokens) for scorer, part in pairs]


def text_scores(text: TextScorer, sequences: Sequence[Sequence[int]]) -> np.ndarray:
    """The total score of each sequence, including its end."""
    tokens = np.full((len(sequences), max(map(len, sequences)) + 1), BLANK_ID)
    for row, sequence in zip(tokens, sequences, strict=True):
        row[: len(sequence) + 1] = *sequence, text.end_id
    rows, totals, state = np.arange(len(tokens)), np.zeros(len(tokens)), text.init(len(tokens))
    for column in tokens.T:
        totals += text.gains(state, column[:, None])[:, 0]
        state = text.advance(state, rows, np.where(column == text.end_id, BLANK_ID, column))
    return totals


def top_k(totals: np.ndarray, tokens: np.ndarray, count: int) -> Candidates:
    best = np.argsort(-totals, axis=1, kind="stable")[:, :count]
    return Candidates(np.take_along_axis(totals, best, 1), np.take_along_axis(tokens, best, 1))


class FusedScorer:
    """A `StepScorer` that adds a `TextScorer`'s scores to another's."""

    def __init__(self, inner: StepScorer, text: TextScorer, utterances: int) -> None:
        self._inner, self._text, self._utterances = inner, text, utterances
        self.end_id = inner.end_id

    def init(self, beam_size: int) -> tuple[Any, Any]:
        return self._inner.init(beam_size), self._text.init(beam_size * self._utterances)

    def step(self, state: Any, tokens: np.ndarray, count: int) -> tuple[Candidates, Any]:
        best, inner = self._inner.step(state[0], tokens, _PRE_BEAM_RATIO * count)
        appended = np.where(tokens == self.end_id, BLANK_ID, tokens)
        text = self._text.advance(state[1], np.arange(len(tokens)), appended)
        totals = best.log_probs + self._text.gains(text, best.tokens)
        return top_k(totals, best.tokens, count), (inner, text)

    def select(self, state: Any, rows: np.ndarray) -> tuple[Any, Any]:
        text = self._text.advance(state[1], rows, np.full(len(rows), BLANK_ID))
        return self._inner.select(state[0], rows), text


class FusedJoiner:
    """A `Joiner` that adds a `TextScorer`'s scores. The last frame's blank ends the text."""

    def __init__(self, inner: Joiner, text: TextScorer, lengths: np.ndarray) -> None:
        self._inner, self._text, self._lengths = inner, text, lengths

    def init(self, rows: int) -> tuple[Any, Any]:
        return self._inner.init(rows), self._text.init(rows)

    def step(
        self,
        state: Any,
        utterances: np.ndarray,
        times: np.ndarray,
        at_limit: np.ndarray,
        count: int,
    ) -> Candidates:
        best = self._inner.step(state[0], utterances, times, at_limit, _PRE_BEAM_RATIO * count)
        is_end = (times == self._lengths[utterances] - 1)[:, None] & (best.tokens == BLANK_ID)
        gains = self._text.gains(state[1], np.where(is_end, self._text.end_id, best.tokens))
        return top_k(best.log_probs + gains, best.tokens, count)

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> tuple[Any, Any]:
        inner = self._inner.advance(state[0], rows, tokens)
        return inner, self._text.advance(state[1], rows, tokens)
