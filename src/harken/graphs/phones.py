"""The phones of any word: looked up in a lexicon, or guessed by a model trained on it."""

import functools
import logging
from collections.abc import Iterable, Sequence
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


def is_graphemic(lexicon: Lexicon) -> bool:
    """Whether the lexicon's units are just its words' letters."""
    return all(list(prons) == [tuple(word)] for word, prons in lexicon.items())


def within_phones(lexicon: Lexicon, phones: Iterable[str]) -> Lexicon:
    """The lexicon without the pronunciations that use other phones, and words left with none."""
    is_known = set(phones).issuperset
    kept = {word: {p: prons[p] for p in prons if is_known(p)} for word, prons in lexicon.items()}
    return {word: prons for word, prons in kept.items() if prons}


def with_phone_ids(lexicon: Lexicon, phones: Sequence[str]) -> dict[str, Pronunciations]:
    """The part of the lexicon that is `within_phones`, with each phone replaced by its index."""
    ids = {phone: id for id, phone in enumerate(phones)}
    return {
        word: {tuple(ids[phone] for phone in pron): cost for pron, cost in prons.items()}
        for word, prons in within_phones(lexicon, phones).items()
    }


class Pronouncer:
    """Looks words up in a lexicon leniently, and guesses the pronunciations that it lacks."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon, self._is_graphemic = lexicon, is_graphemic(lexicon)

    @functools.cached_property
    def _casefolded(self) -> Lexicon:
        return {word.casefold(): prons for word, prons in self._lexicon.items()}

    @functools.cached_property
    def _model(self) -> PronunciationModel:
        kept = {word: prons for word, prons in self._lexicon.items() if (GARBAGE,) not in prons}
        return PronunciationModel(kept)

    def look_up(self, word: str) -> dict[tuple[str, ...], float] | None:
        """Find the word as written, or else in any case and without surrounding punctuation."""
        if self._is_graphemic:
            return {tuple(word): 0}
        bare = normalized(word, "punctuation").casefold()
        if is_marker(word) and bare.strip("<>") == SILENCE_NAME.casefold():
            return self._lexicon.get(word) or {(SILENCE_NAME,): 0}
        forms = [word.casefold()] if is_marker(word) else [word.casefold(), bare]
        matches = filter(None, map(self._casefolded.get, forms))
        return self._lexicon.get(word) or next(matches, None)

    def guess(self, word: str) -> dict[tuple[str, ...], float] | None:
        if is_marker(word):
            return {(GARBAGE,): 0}
        return {phones: 0} if (phones := self._model.guess(word)) else None


class PhoneSpeller:
    """A `Speller` for phones. The entries of the file `added` override the lexicon's."""

    def __init__(self, model: PhoneModel, lexicon: Lexicon, added: Path | None = None) -> None:
        self._phones, self._pronouncer = model.phones, Pronouncer(lexicon)
        self._added = _read_added(added, lexicon, model.phones) if added else {}
        words = (word for word in (*lexicon, *self._added) if not is_marker(word))
        self._letters = set("".join(words))
        self.transducer, self.columns_and_roles = model.transducer, model.columns_and_roles
        self.identity: object = model.phones, model.biphones.tolist(), lexicon, self._added
        self.fault = "have no pronunciation, and none can be learnt for them"

    def can_write(self, word: str) -> bool:
        return self._letters.issuperset(word)

    def spell(self, words: Sequence[str]) -> Spellings:
        listed = {word: self._added.get(word) or self._pronouncer.look_up(word) for word in words}
        guessed = {word: self._pronouncer.guess(word) for word in listed if not listed[word]}
        if len(learnt := [word for word in guessed if guessed[word]]) > _MANY_WORDS:
            message = "%d words that the lexicon lacks got a learnt pronunciation, such as %s"
            log.info(message, len(learnt), ", ".join(learnt[:5]))
        # A word with the garbage phone would match any noise, so only markers may have it.
        kept = {
            word: prons
            for word, prons in (listed | guessed).items()
            if prons and ((GARBAGE,) not in prons or is_marker(word))
        }
        return with_phone_ids(kept, self._phones)


def _read_added(path: Path, lexicon: Lexicon, phones: Sequence[str]) -> Lexicon:
    added = in_case_of(lexicon, unstressed(read_lexicon(path), phones))
    fits = within_phones(added, phones).__contains__
    words = usable(list(added), fits, str(path), "have phones that the model lacks")
    return {word: added[word] for word in words}
