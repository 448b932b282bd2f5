"""A hub model's pieces of text or of UTF-8 bytes, through the `tokenizers` package."""

from collections.abc import Sequence


class HubPieces:
    """From the bytes of a hub model's `tokenizer.json`."""

    def __init__(self, stored: bytes) -> None:
        import tokenizers

        self._stored = stored
        try:
            self._model = tokenizers.Tokenizer.from_buffer(stored)
        except Exception as error:  # it raises nothing narrower
            raise ValueError(error) from None
        self._model.no_padding()
        self._model.no_truncation()
        self._model.encode_special_tokens = True  # "<|en|>" in a transcript is text

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return HubPieces, (self._stored,)

    def __call__(self, text: str) -> list[str]:
        """A word's first piece holds the space before it, the first word's too."""
        return list(self._model.encode(f" {text}", add_special_tokens=False).tokens) if text else []

    def join(self, pieces: Sequence[str]) -> str:
        return str(self._model.decoder.decode(pieces))

    def pieces(self, count: int) -> list[str]:
        return [self._model.id_to_token(id) or "" for id in range(count)]
