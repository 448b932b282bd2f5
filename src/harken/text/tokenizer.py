"""Text to token ids and back."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import sentencepiece

from harken import files
from harken.errors import DataError, UtteranceError
from harken.text.lexicon import Lexicon

Units = Literal["characters", "words", "sentencepiece"]

BLANK, UNKNOWN, END, SPACE = "<blank>", "<unk>", "<sos/eos>", "<space>"
SPECIAL_TOKENS = (BLANK, UNKNOWN, END)
_PIECE_SPACE = "▁"
TOKENS_FILE, _PIECES_FILE = "tokenizer.json", "sentencepiece.model"


class Splitter:
    """Splits text into the pieces of a SentencePiece model, into words, or else into characters."""

    def __init__(self, words: bool, pieces: bytes | None) -> None:
        self._words = words
        self._model = sentencepiece.SentencePieceProcessor(model_proto=pieces) if pieces else None

    def __call__(self, text: str) -> list[str]:
        if self._model is not None:
            return list(self._model.encode(text, out_type=str))
        if self._words:
            return text.split()
        return [SPACE if character == " " else character for character in text]


class Tokenizer:
    """A list of tokens, with the blank first, and a way to split text into them.

    Args:
        pieces: the bytes of a SentencePiece model, for those units.
        lexicon: how each token is said, where the tokens are words and the network learns phones.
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
        self.split: Callable[[str], list[str]] = Splitter(units == "words", pieces)
        # A transcript that holds the word "<blank>" must not yield that token.
        self.ids: Mapping[str, int] = {
            token: id for id, token in enumerate(tokens) if token not in (BLANK, END)
        }
        self.unknown_id = self.tokens.index(UNKNOWN)
        self.end_id = self.tokens.index(END)
        self._pieces = pieces

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(token, self.unknown_id) for token in self.split(text)]

    def decode(self, ids: Iterable[int]) -> str:
        tokens = [self.tokens[id] for id in ids if id not in (0, self.end_id)]
        if self.units == "words":
            return " ".join(tokens)
        if self.units == "sentencepiece":
            text = "".join(tokens).replace(_PIECE_SPACE, " ")
        else:
            text = "".join(" " if token == SPACE else token for token in tokens)
        return " ".join(text.split())

    def sounds(self, text: str) -> Sequence[int | str]:
        """The fewest units that a network must give for the text: its tokens, or their phones."""
        if not self.lexicon:
            return self.encode(text)
        said = (self.lexicon[word] for word in text.split() if word in self.lexicon)
        return [phone for own in said for phone in min(own, key=len)]

    def check_pronounceable(self, text: str) -> None:
        if self.lexicon and (lacking := [each for each in text.split() if each not in self.lexicon]):
            detail = f"it has {lacking[0]!r}. Add that to data.lexicon, with the model's phones."
            raise UtteranceError("word not in the lexicon", detail)

    def can_spell(self, text: str) -> bool:
        return self.unknown_id not in self.encode(text)

    def spellings(self) -> list[str]:
        """The characters that each token adds to a text; for the unknown one, U+FFFD."""
        special = {BLANK: "", END: "", SPACE: " ", UNKNOWN: "\ufffd"}
        spellings = [special.get(token, token) for token in self.tokens]
        if self.units == "words":
            return [spelling and f"{spelling} " for spelling in spellings]
        if self.units == "sentencepiece":
            return [spelling.replace(_PIECE_SPACE, " ") for spelling in spellings]
        return spellings

    def save(self, folder: Path) -> None:
        if self._pieces:
            files.write_bytes(folder / _PIECES_FILE, self._pieces)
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
            if stored["units"] == "sentencepiece":
                path = folder / _PIECES_FILE
                pieces = path.read_bytes() or b"empty"
            lexicon = {
                word: {tuple(phones.split(" ")): float(own[phones]) for phones in own}
                for word, own in stored.get("lexicon", {}).items()
            }
            return cls(stored["units"], stored["tokens"], pieces, lexicon or None)
        except (ValueError, KeyError, AttributeError, TypeError, RuntimeError, OSError):
            raise DataError(f"{path} is missing or damaged. Copy the folder again.") from None
