"""A bonus for listed phrases, found among the characters that tokens spell (Aho and Corasick)."""

import functools
import unicodedata
from collections.abc import Mapping

import numpy as np

from harken.text.scripts import is_unspaced
from harken.text.tokenizer import Tokenizer


def _ends_a_word(letter: str) -> bool:
    return unicodedata.category(letter).startswith("P") and letter not in "'’_"


class HotwordScorer:
    """A `TextScorer`. A bonus is lent letter by letter, and taken back if the phrase breaks off.

    A phrase matches whole words only, except in scripts that have no spaces. Punctuation
    ends a word too. A state is the longest end of the text that starts a phrase.
    """

    def __init__(self, bonuses: Mapping[str, float], tokenizer: Tokenizer) -> None:
        self.end_id, self._spellings = tokenizer.end_id, tokenizer.spellings
        self._earned: dict[str, float] = {}
        self._lent = {"": 0.0, " ": 0.0}
        for phrase, bonus in bonuses.items():
            lead, tail = (" " * (not is_unspaced(phrase[at])) for at in (0, -1))
            self._earned[lead + phrase + tail] = bonus
            for size in range(1, len(phrase + tail) + 1):
                share = size / len(phrase + tail) % 1
                start = lead + (phrase + tail)[:size]
                self._lent[start] = max(self._lent.get(start, 0), share * bonus)
        self._step = functools.lru_cache(2**16)(self._walk)

    def _walk(self, state: str, token: int) -> tuple[float, str]:
        gain, is_end = -self._loan(state), token == self.end_id
        for letter in " " if is_end else self._spellings[token]:
            if _ends_a_word(letter) and not self._goes_on(state + letter):
                letter = " "
            if letter == " " == state[-1:]:
                continue
            state += letter
            while state not in self._lent:
                state = state[1:]
            gain += sum(self._earned.get(state[at:], 0) for at in range(len(state)))
        return gain + (0 if is_end else self._loan(state)), state

    def _goes_on(self, text: str) -> bool:
        """Whether its last letter is in a phrase, as the full stops of "U.S." are."""
        return any(text[at:] in self._lent for at in range(len(text)))

    def _loan(self, state: str) -> float:
        return max(self._lent.get(state[at:], 0) for at in range(len(state) + 1))

    def init(self, rows: int) -> list[str]:
        return [" "] * rows

    def gains(self, state: list[str], tokens: np.ndarray) -> np.ndarray:
        pairs = zip(state, tokens.tolist(), strict=True)
        return np.array([[self._step(own, token)[0] for token in row] for own, row in pairs], float)

    def advance(self, state: list[str], rows: np.ndarray, tokens: np.ndarray) -> list[str]:
        pairs = zip(rows.tolist(), tokens.tolist(), strict=True)
        return [self._step(state[row], token)[1] for row, token in pairs]
