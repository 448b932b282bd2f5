"""A hub model's pieces of text or of UTF-8 bytes, through the `tokenizers` package."""

import itertools
from collections.abc import Sequence


def is_control(piece: str) -> bool:
    return piece.startswith("<|") and piece.endswith("|>")


class HubPieces:
    """A tokenizer loaded from the bytes of a hub model's `tokenizer.json`."""

    def __init__(self, stored: bytes) -> None:
        import tokenizers

        self._stored = stored
        try:
            self._model = tokenizers.Tokenizer.from_buffer(stored)
        except Exception as error:  # it raises nothing narrower
            raise ValueError(error) from None
        self._model.no_padding()
        self._model.no_truncation()
        added = [each.content for each in self._model.get_added_tokens_decoder().values()]
        # "<|en|>" in a transcript is text. So is "<|0.00|>", which the hub does not call special.
        self._model.add_special_tokens([each for each in added if is_control(each)])
        self._model.encode_special_tokens = True
        self._added = set(added)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return HubPieces, (self._stored,)

    def __call__(self, text: str) -> list[str]:
        """Split text into pieces. Every word, even the first, starts with its leading space."""
        return list(self._model.encode(f" {text}", add_special_tokens=False).tokens) if text else []

    def join(self, pieces: Sequence[str]) -> str:
        """Join byte-level pieces into text. Added tokens are stored as text, and not as bytes."""
        runs = itertools.groupby(pieces, self._added.__contains__)
        decode = self._model.decoder.decode
        return "".join("".join(run) if is_added else decode(list(run)) for is_added, run in runs)

    def id_of(self, piece: str) -> int | None:
        id: int | None = self._model.token_to_id(piece)
        return id

    def pieces(self, count: int) -> list[str]:
        return [self._model.id_to_token(id) or "" for id in range(count)]
