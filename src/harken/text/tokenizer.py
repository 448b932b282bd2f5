"""Text to token ids and back."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import sentencepiece

from harken import files
from harken.errors import ConfigError, DataError, UtteranceError
from harken.text.hub_pieces import HubPieces
from harken.text.lexicon import Lexicon
from harken.text.normalisation import normalized

Units = Literal["characters", "words", "sentencepiece", "bytes", "pieces"]

BLANK, UNKNOWN, END, SPACE = "<blank>", "<unk>", "<sos/eos>", "<space>"
SPECIAL_TOKENS = (BLANK, UNKNOWN, END)
_PIECE_SPACE, _HAN = "▁", re.compile("([\u4e00-\u9fff])")
TOKENS_FILE = "tokenizer.json"
_PIECES_FILES = {
    "sentencepiece": "sentencepiece.model",
    "bytes": "hub_tokenizer.json",
    "pieces": "hub_tokenizer.json",
}


class Splitter:
    """Splits text into the pieces of a SentencePiece model, into words, or else into characters.

    Args:
        tokens: the model's vocabulary. If it has Han characters that the pieces lack, as in
            WeNet's bilingual models, every Han character becomes a token of its own.
    """

    def __init__(self, words: bool, pieces: bytes | None, tokens: Iterable[str] = ()) -> None:
        self._words = words
        self._model = model = (
            sentencepiece.SentencePieceProcessor(model_proto=pieces) if pieces else None
        )
        self._splits_han = model is not None and any(
            _HAN.fullmatch(token) and model.is_unknown(model.piece_to_id(token)) for token in tokens
        )

    def __call__(self, text: str) -> list[str]:
        if (model := self._model) is not None:
            parts = _HAN.split(text) if self._splits_han else [text]
            pieces: list[str] = []
            for index, part in enumerate(parts):  # the odd parts are the Han characters
                pieces += [part] if index % 2 else model.encode(part, out_type=str)
            return pieces
        if self._words:
            return text.split()
        return [SPACE if character == " " else character for character in text]


class Tokenizer:
    """Converts between text and token ids. Id 0 is the blank.

    Args:
        pieces: the bytes of a SentencePiece model, or for `bytes` and `pieces` of a hub tokenizer.
        lexicon: the pronunciations, if the tokens are words and the network outputs phones.
    """

    def __init__(
        self,
        units: Units,
        tokens: Sequence[str],
        pieces: bytes | None = None,
        lexicon: Lexicon | None = None,
    ) -> None:
        self.units, self.lexicon = units, lexicon
        self.tokens = list(tokens)
        hub = HubPieces(pieces or b"") if units in ("bytes", "pieces") else None
        self._bytes = hub if units == "bytes" else None
        self.split: Callable[[str], list[str]] = hub or Splitter(units == "words", pieces, tokens)
        # A transcript that holds the word "<blank>" must not yield that token.
        self.ids: Mapping[str, int] = {
            token: id for id, token in enumerate(tokens) if token not in (BLANK, END)
        }
        self.end_id = self.tokens.index(END)
        self.unknown_id = self.ids.get(UNKNOWN, self.end_id)  # an imported model may have none
        self._pieces = pieces

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        """Return a copy with these tokens appended."""
        return type(self)(self.units, [*self.tokens, *tokens], self._pieces, self.lexicon)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def identity(self) -> object:
        """A cache key, whose `repr` differs for any two tokenizers that split differently."""
        return self.units, self.tokens, self._pieces

    def encode(self, text: str) -> list[int]:
        """Split text into token ids. Anything outside the vocabulary gets the unknown id."""
        return [self.ids.get(token, self.unknown_id) for token in self.split(text)]

    def decode(self, ids: Iterable[int]) -> str:
        """Join token ids into text, leaving out the blank and the end token."""
        tokens = [self.tokens[id] for id in ids if id not in (0, self.end_id)]
        if self.units == "words":
            return " ".join(tokens)
        if self._bytes:
            text = self._bytes.join(tokens)
        elif self.units == "pieces":  # the hub's own readers leave the unknown token out
            text = "".join(each for each in tokens if each != UNKNOWN).replace(_PIECE_SPACE, " ")
        elif self.units == "sentencepiece":
            text = "".join(tokens).replace(_PIECE_SPACE, " ")
        else:
            text = "".join(" " if token == SPACE else token for token in tokens)
        return " ".join(text.split())

    def hub_id(self, piece: str) -> int | None:
        """Look up a piece in a `bytes` model's hub vocabulary, which has the special tokens too."""
        return self._bytes.id_of(piece) if self._bytes else None

    def output_units(self, text: str) -> Sequence[int | str]:
        """Return the shortest output of a network for the text: token ids, or else phones."""
        if not self.lexicon:
            return self.encode(text)
        entries = (self.lexicon[word] for word in text.split() if word in self.lexicon)
        return [phone for pronunciations in entries for phone in min(pronunciations, key=len)]

    def check_pronounceable(self, text: str) -> None:
        missing = self.lexicon and [word for word in text.split() if word not in self.lexicon]
        if missing:
            detail = f"it has {missing[0]!r}. Add that to data.lexicon, with the model's phones."
            raise UtteranceError("word not in the lexicon", detail)

    def can_spell(self, text: str) -> bool:
        return self.unknown_id not in self.encode(text)

    def spelling_of(self, word: str) -> str | None:
        """Find a form that can be encoded: as written, or else unpunctuated and in some case."""
        plain = normalized(word, "punctuation")
        return next(filter(self.can_spell, (word, plain, plain.upper(), plain.lower())), None)

    @functools.cached_property
    def spellings(self) -> list[str]:
        """The characters that each token adds to a text; for the unknown one, U+FFFD."""
        special = {BLANK: "", END: "", SPACE: " ", UNKNOWN: "\ufffd"}
        spellings = [special.get(token, token) for token in self.tokens]
        if self.units == "words":
            return [spelling and f"{spelling} " for spelling in spellings]
        if self._bytes:
            return [self._bytes.join([spelling]) for spelling in spellings]
        if self.units in ("sentencepiece", "pieces"):
            return [spelling.replace(_PIECE_SPACE, " ") for spelling in spellings]
        return spellings

    def save(self, folder: Path) -> None:
        if self._pieces:
            files.write_bytes(folder / _PIECES_FILES[self.units], self._pieces)
        stored: dict[str, object] = {"units": self.units, "tokens": self.tokens}
        if lexicon := self.lexicon:
            stored["lexicon"] = {
                word: {" ".join(phones): cost for phones, cost in lexicon[word].items()}
                for word in lexicon
            }
        files.write_text(folder / TOKENS_FILE, json.dumps(stored, ensure_ascii=False, indent=0))

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / TOKENS_FILE
        text = files.read_text(path)
        try:
            stored, pieces = json.loads(text), None
            if stored["units"] in _PIECES_FILES:
                path = folder / _PIECES_FILES[stored["units"]]
                pieces = path.read_bytes() or b"empty"
            lexicon = {
                word: {tuple(phones.split(" ")): float(costs[phones]) for phones in costs}
                for word, costs in stored.get("lexicon", {}).items()
            }
            return cls(stored["units"], stored["tokens"], pieces, lexicon or None)
        except ConfigError:
            raise
        except (ValueError, KeyError, AttributeError, TypeError, RuntimeError, OSError):
            raise DataError(f"{path} is missing or damaged. Copy the folder again.") from None
