"""The phones of any word: from a lexicon, or else learnt from that."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

from harken.graphs.chain import PhoneModel
from harken.graphs.pronouncing import PronunciationModel
from harken.graphs.tree import Pronunciations, Spellings
from harken.text.lexicon import Lexicon, in_case_of, is_marker, read_lexicon, unstressed
from harken.text.normalisation import normalized
from harken.text.phrases import usable

log = logging.getLogger(__name__)

GARBAGE = "SPN"  # Kaldi's phone for spoken noise, and for words that cannot be pronounced
SILENCE_NAME = "SIL"
_MANY_WORDS = 20


def is_spelt(lexicon: Lexicon) -> bool:
    """Whether its units are just the words' letters."""
    return all(list(own) == [tuple(word)] for word, own in lexicon.items())


def numbered(lexicon: Lexicon, phones: Sequence[str]) -> dict[str, Pronunciations]:
    """Without the pronunciations, and the words, that have other phones."""
    ids = {phone: id for id, phone in enumerate(phones)}
    spellings = {
        word: {
            tuple(ids[phone] for phone in each): own[each]
            for each in own
            if ids.keys() >= set(each)
        }
        for word, own in lexicon.items()
    }
    return {word: own for word, own in spellings.items() if own}


class Pronouncer:
    """For the words that a lexicon lacks."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon, self._is_spelt = lexicon, is_spelt(lexicon)

    @functools.cached_property
    def _in_any_case(self) -> Lexicon:
        return {word.casefold(): own for word, own in self._lexicon.items()}

    @functools.cached_property
    def _model(self) -> PronunciationModel:
        said = {word: own for word, own in self._lexicon.items() if (GARBAGE,) not in own}
        return PronunciationModel(said)

    def look_up(self, word: str) -> dict[tuple[str, ...], float] | None:
        """As it is, or else in any letter case and without the punctuation around it."""
        if self._is_spelt:
            return {tuple(word): 0}
        bare = normalized(word, "punctuation").casefold()
        if is_marker(word) and bare.strip("<>") == SILENCE_NAME.casefold():
            return self._lexicon.get(word) or {(SILENCE_NAME,): 0}
        forms = [word.casefold()] if is_marker(word) else [word.casefold(), bare]
        return self._lexicon.get(word) or next(
            filter(None, map(self._in_any_case.get, forms)), None
        )

    def guess(self, word: str) -> dict[tuple[str, ...], float] | None:
        if is_marker(word):
            return {(GARBAGE,): 0}
        return {phones: 0} if (phones := self._model.guess(word)) else None


class PhoneSpeller:
    """A `Speller`. The words of `added` take the place of the lexicon's own."""

    def __init__(self, model: PhoneModel, lexicon: Lexicon, added: Path | None = None) -> None:
        self._phones, self._pronouncer = model.phones, Pronouncer(lexicon)
        self._added = _read(added, lexicon, model.phones) if added else {}
        self._letters = set(
            "".join(word for word in (*lexicon, *self._added) if not is_marker(word))
        )
        self.transducer, self.columns_and_roles = model.transducer, model.columns_and_roles
        self.identity: object = model.phones, model.sounds.tolist(), lexicon, self._added
        self.fault = "have no pronunciation, and none can be learnt for them"

    def can_write(self, word: str) -> bool:
        return self._letters.issuperset(word)

    def spell(self, words: Sequence[str]) -> Spellings:
        found = {word: self._added.get(word) or self._pronouncer.look_up(word) for word in words}
        guessed = {word: self._pronouncer.guess(word) for word in found if not found[word]}
        if len(named := [word for word in guessed if guessed[word]]) > _MANY_WORDS:
            message = "%d words that the lexicon lacks got a learnt pronunciation, such as %s"
            log.info(message, len(named), ", ".join(named[:5]))
        # Any noise would come out as a word that is only garbage.
        said = {
            word: own
            for word, own in (found | guessed).items()
            if own and ((GARBAGE,) not in own or is_marker(word))
        }
        return numbered(said, self._phones)


def _read(path: Path, lexicon: Lexicon, phones: Sequence[str]) -> Lexicon:
    added = in_case_of(lexicon, unstressed(read_lexicon(path), phones))
    fits = numbered(added, phones).__contains__
    return {
        word: added[word]
        for word in usable(list(added), fits, str(path), "have phones that the model lacks")
    }
