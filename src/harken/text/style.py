"""Letter case and punctuation: which a set of texts has, and giving a text another's."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from harken.text.matching import match
from harken.text.normalisation import Style
from harken.text.scripts import ends_sentence
from harken.text.spoken import are_said_alike, plain

_SIGNS_AFTER = re.compile(r"[^\w']*$")


class Restyler:
    """Writes transcripts as a model would have, had it heard every word right.

    Args:
        heard: the model's own transcripts, which show how it writes names.
        lacking: what the model has and the transcripts do not.
    """

    def __init__(self, heard: Iterable[str], lacking: Style, language: str) -> None:
        self._lacking, self._language = lacking, language
        forms: dict[str, Counter[str]] = defaultdict(Counter)
        for words in map(_words, heard):
            for before, word in itertools.pairwise(words):
                if not ends_sentence(before):
                    forms[_bare(word).lower()][_bare(word)] += 1
        self._usual = {key: own.most_common(1)[0][0] for key, own in forms.items()}

    def __call__(self, text: str, heard: str) -> str:
        written, found = text.split(), [word for word in _words(heard) if plain(word)]
        words: list[str] = []
        keys = [plain(word) or word for word in written]
        for stretch in match(keys, list(map(plain, found))):
            ours, theirs = (
                [written[at] for at in stretch.written],
                [found[at] for at in stretch.heard],
            )
            words += self._restyled(ours, theirs, words[-1] if words else ".")
        if self._lacking.has_punctuation and words and not ends_sentence(words[-1]):
            ending = _signs(found[-1]) if found and ends_sentence(found[-1]) else "."
            words[-1] = _bare(words[-1]) + ending
        return " ".join(words)

    def _restyled(self, ours: Sequence[str], theirs: Sequence[str], before: str) -> list[str]:
        words, is_first = list(ours), ends_sentence(before)
        if self._lacking.has_case:
            words = [
                self._usual.get(own := _bare(word).lower(), own) + _signs(word) for word in ours
            ]
        is_right = bool(ours and theirs) and self._is_right(ours, theirs)
        if is_right and all(self._lacking):
            words = list(theirs)
        elif is_right and self._lacking.has_case and _bare(theirs[0])[:1].isupper():
            is_first = True
        elif (
            ours
            and theirs
            and self._lacking.has_punctuation
            and (is_right or ends_sentence(theirs[-1]))
        ):
            words[-1] += _signs(theirs[-1])
        if words and is_first and self._lacking.has_case:
            words[0] = words[0][:1].upper() + words[0][1:]
        return words

    def _is_right(self, ours: Sequence[str], theirs: Sequence[str]) -> bool:
        """Digits for a number in words count too, or the model would lose those."""
        if [_bare(word).lower() for word in ours] == [_bare(word).lower() for word in theirs]:
            return True
        has_digits = any(map(str.isdecimal, "".join(theirs)))
        return has_digits and are_said_alike(ours, theirs, self._language)


def _words(heard: str) -> list[str]:
    """Without quotation marks, of which a misheard word could take one of a pair away."""
    return re.sub('["“”„«»]', "", heard).split()


def _signs(word: str) -> str:
    return word[len(_bare(word)) :]


def _bare(word: str) -> str:
    return _SIGNS_AFTER.sub("", word)
