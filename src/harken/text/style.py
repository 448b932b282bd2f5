"""Giving transcripts the letter case and punctuation that a model writes."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from harken.text.matching import match
from harken.text.normalisation import Style
from harken.text.scripts import ends_sentence
from harken.text.spoken import same_spoken_form, word_key

_SIGNS_AFTER = re.compile(r"[^\w']*$")


class Restyler:
    """Rewrites transcripts as a model would write them if it recognised every word correctly.

    Args:
        hypotheses: the model's own output, which shows how it capitalises names.
        lacking: the style that the model has and the transcripts do not.
    """

    def __init__(self, hypotheses: Iterable[str], lacking: Style, language: str) -> None:
        self._lacking, self._language = lacking, language
        forms: dict[str, Counter[str]] = defaultdict(Counter)
        for words in map(_words, hypotheses):
            for before, word in itertools.pairwise(words):
                if not ends_sentence(before):
                    forms[_bare(word).lower()][_bare(word)] += 1
        self._usual = {key: counts.most_common(1)[0][0] for key, counts in forms.items()}

    def __call__(self, text: str, hypothesis: str) -> str:
        ref_words, hyp_words = text.split(), [word for word in _words(hypothesis) if word_key(word)]
        words: list[str] = []
        keys = [word_key(word) or word for word in ref_words]
        for ref_range, hyp_range, _ in match(keys, list(map(word_key, hyp_words))):
            ref, hyp = [ref_words[i] for i in ref_range], [hyp_words[j] for j in hyp_range]
            words += self._restyled(ref, hyp, words[-1] if words else ".")
        if self._lacking.has_punctuation and words and not ends_sentence(words[-1]):
            ending = _signs(hyp_words[-1]) if hyp_words and ends_sentence(hyp_words[-1]) else "."
            words[-1] = _bare(words[-1]) + ending
        return " ".join(words)

    def _restyled(self, ref: Sequence[str], hyp: Sequence[str], before: str) -> list[str]:
        words, is_first = list(ref), ends_sentence(before)
        if self._lacking.has_case:
            words = [self._usual_case(_bare(word).lower()) + _signs(word) for word in ref]
        is_right = bool(ref and hyp) and self._is_right(ref, hyp)
        is_last = bool(ref and hyp) and ends_sentence(hyp[-1])
        if is_right and all(self._lacking):
            words = list(hyp)
        elif is_right and self._lacking.has_case and _bare(hyp[0])[:1].isupper():
            is_first = True
        elif self._lacking.has_punctuation and (is_right or is_last):
            words[-1] += _signs(hyp[-1])
        if words and is_first and self._lacking.has_case:
            words[0] = words[0][:1].upper() + words[0][1:]
        return words

    def _usual_case(self, word: str) -> str:
        return self._usual.get(word, word)

    def _is_right(self, ref: Sequence[str], hyp: Sequence[str]) -> bool:
        """Digits count as right for a number in words, or the model would unlearn writing them."""
        if [_bare(word).lower() for word in ref] == [_bare(word).lower() for word in hyp]:
            return True
        has_digits = any(map(str.isdecimal, "".join(hyp)))
        return has_digits and same_spoken_form(ref, hyp, self._language)


def _words(hypothesis: str) -> list[str]:
    """Split into words without quotation marks, since an error could remove one of a pair."""
    return re.sub('["“”„«»]', "", hypothesis).split()


def _signs(word: str) -> str:
    return word[len(_bare(word)) :]


def _bare(word: str) -> str:
    return _SIGNS_AFTER.sub("", word)
