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
    """A `TextScorer` that pays a bonus ahead, letter by letter, and retracts it on a mismatch.

    A phrase matches whole words only, except in scripts that have no spaces. Punctuation
    ends a word too. A state is the longest suffix of the text that is a prefix of a phrase.
    """

    def __init__(self, bonuses: Mapping[str, float], tokenizer: Tokenizer) -> None:
        self.end_id, self._spellings = tokenizer.end_id, tokenizer.spellings
        self._bonuses: dict[str, float] = {}
        self._prefixes = {"": 0.0, " ": 0.0}  # each with its look-ahead bonus
        for phrase, bonus in bonuses.items():
            lead, tail = ("" if is_unspaced(letter) else " " for letter in (phrase[0], phrase[-1]))
            self._bonuses[lead + phrase + tail] = bonus
            for size in range(1, len(phrase + tail) + 1):
                share = size / len(phrase + tail) % 1  # a whole phrase earns its bonus instead
                prefix = lead + (phrase + tail)[:size]
                self._prefixes[prefix] = max(self._prefixes.get(prefix, 0), share * bonus)
        self._step = functools.lru_cache(2**16)(self._walk)

    def _walk(self, state: str, token: int) -> tuple[float, str]:
        gain, is_end = -self._lookahead(state), token == self.end_id
        for letter in " " if is_end else self._spellings[token]:
            if _ends_a_word(letter) and not self._continues_phrase(state + letter):
                letter = " "
            if letter == " " == state[-1:]:
                continue
            state += letter
            while state not in self._prefixes:
                state = state[1:]
            gain += sum(self._bonuses.get(state[i:], 0) for i in range(len(state)))
        return gain + (0 if is_end else self._lookahead(state)), state

    def _continues_phrase(self, text: str) -> bool:
        """Whether the last letter is part of a phrase, as the full stops of "U.S." are."""
        return any(text[i:] in self._prefixes for i in range(len(text)))

    def _lookahead(self, state: str) -> float:
        return max(self._prefixes.get(state[i:], 0) for i in range(len(state) + 1))

    def init(self, rows: int) -> list[str]:
        return [" "] * rows

    def gains(self, state: list[str], tokens: np.ndarray) -> np.ndarray:
        pairs = zip(state, tokens.tolist(), strict=True)
        return np.array([[self._step(text, id)[0] for id in ids] for text, ids in pairs], float)

    def advance(self, state: list[str], rows: np.ndarray, tokens: np.ndarray) -> list[str]:
        pairs = zip(rows.tolist(), tokens.tolist(), strict=True)
        return [self._step(state[row], token)[1] for row, token in pairs]
