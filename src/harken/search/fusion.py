"""Adding a `TextScorer`'s opinion to the searches (shallow fusion)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harken.search.interfaces import BLANK_ID, Candidates, Joiner, StepScorer, TextScorer

_SPARE_CANDIDATES = 2  # the text is asked about this many times the beam of the network's best


class Summed:
    """Several `TextScorer`s as one."""

    def __init__(self, scorers: Sequence[TextScorer]) -> None:
        self._scorers, self.end_id = scorers, scorers[0].end_id

    def init(self, rows: int) -> list[Any]:
        return [scorer.init(rows) for scorer in self._scorers]

    def gains(self, state: list[Any], tokens: np.ndarray) -> np.ndarray:
        pairs = zip(self._scorers, state, strict=True)
        return np.asarray(sum(scorer.gains(own, tokens) for scorer, own in pairs))

    def advance(self, state: list[Any], rows: np.ndarray, tokens: np.ndarray) -> list[Any]:
        pairs = zip(self._scorers, state, strict=True)
        return [scorer.advance(own, rows, tokens) for scorer, own in pairs]


def text_scores(text: TextScorer, sequences: Sequence[Sequence[int]]) -> np.ndarray:
    """Of whole sequences, with their ends."""
    tokens = np.full((len(sequences), max(map(len, sequences)) + 1), BLANK_ID)
    for row, sequence in zip(tokens, sequences, strict=True):
        row[: len(sequence) + 1] = *sequence, text.end_id
    rows, totals, state = np.arange(len(tokens)), np.zeros(len(tokens)), text.init(len(tokens))
    for column in tokens.T:
        totals += text.gains(state, column[:, None])[:, 0]
        state = text.advance(state, rows, np.where(column == text.end_id, BLANK_ID, column))
    return totals


def best_of(totals: np.ndarray, tokens: np.ndarray, count: int) -> Candidates:
    best = np.argsort(-totals, axis=1, kind="stable")[:, :count]
    return Candidates(*(np.take_along_axis(each, best, 1) for each in (totals, tokens)))


class FusedScorer:
    """A `StepScorer`."""

    def __init__(self, inner: StepScorer, text: TextScorer, utterances: int) -> None:
        self._inner, self._text, self._utterances = inner, text, utterances
        self.end_id = inner.end_id

    def init(self, rows_each: int) -> tuple[Any, Any]:
        return self._inner.init(rows_each), self._text.init(rows_each * self._utterances)

    def step(self, state: Any, tokens: np.ndarray, count: int) -> tuple[Candidates, Any]:
        found, inner = self._inner.step(state[0], tokens, _SPARE_CANDIDATES * count)
        said = np.where(tokens == self.end_id, BLANK_ID, tokens)
        text = self._text.advance(state[1], np.arange(len(tokens)), said)
        totals = found.log_probs + self._text.gains(text, found.tokens)
        return best_of(totals, found.tokens, count), (inner, text)

    def select(self, state: Any, rows: np.ndarray) -> tuple[Any, Any]:
        text = self._text.advance(state[1], rows, np.full(len(rows), BLANK_ID))
        return self._inner.select(state[0], rows), text


class FusedJoiner:
    """A `Joiner`. The blank of an utterance's last frame ends the text."""

    def __init__(self, inner: Joiner, text: TextScorer, lengths: np.ndarray) -> None:
        self._inner, self._text, self._lengths = inner, text, lengths

    def init(self, rows: int) -> tuple[Any, Any]:
        return self._inner.init(rows), self._text.init(rows)

    def step(
        self, state: Any, utterances: np.ndarray, times: np.ndarray, is_full: np.ndarray, count: int
    ) -> Candidates:
        found = self._inner.step(state[0], utterances, times, is_full, _SPARE_CANDIDATES * count)
        is_end = (times == self._lengths[utterances] - 1)[:, None] & (found.tokens == BLANK_ID)
        gains = self._text.gains(state[1], np.where(is_end, self._text.end_id, found.tokens))
        return best_of(found.log_probs + gains, found.tokens, count)

    def advance(self, state: Any, rows: np.ndarray, tokens: np.ndarray) -> tuple[Any, Any]:
        return self._inner.advance(state[0], rows, tokens), self._text.advance(
            state[1], rows, tokens
        )
