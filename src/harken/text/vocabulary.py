"""Choosing units for a set of transcripts, and building their tokenizer."""

import io
from collections import Counter
from collections.abc import Iterable

import sentencepiece

from harken.errors import ConfigError
from harken.text.tokenizer import SPACE, SPECIAL_TOKENS, Tokenizer, Units

# The share of words that occur once estimates how many words of new speech will be unknown
# (Good-Turing). Below this share, whole words cost less than spelling them does.
_CLOSED_VOCABULARY_SHARE = 0.01
_MAX_WORDS = 1000
_EXAMPLES_PER_PIECE = 200
_MIN_PIECES, _MAX_PIECES = 300, 5000
_MAX_SENTENCES = 1_000_000


def count_words(texts: Iterable[str]) -> Counter[str]:
    return Counter(word for text in texts for word in text.split())


def _alphabet(words: Counter[str]) -> list[str]:
    return sorted({character for word in words for character in word})


def _piece_count(words: Counter[str]) -> int:
    """Return as many pieces as the text has examples for."""
    return min(words.total() // _EXAMPLES_PER_PIECE, _MAX_PIECES)


def choose_units(words: Counter[str]) -> Units:
    """Choose words for a small closed vocabulary, pieces for enough text, else characters."""
    seen_once = sum(count == 1 for count in words.values())
    if len(words) <= _MAX_WORDS and seen_once <= _CLOSED_VOCABULARY_SHARE * words.total():
        return "words"
    # With thousands of characters, as in Chinese, they are the right size already.
    enough = _piece_count(words) >= max(_MIN_PIECES, 3 * len(_alphabet(words)))
    return "sentencepiece" if enough else "characters"


def build_tokenizer(words: Counter[str], units: Units, pieces: int | None = None) -> Tokenizer:
    """Build a tokenizer that covers all of `words`, with at most `pieces` SentencePiece units."""
    if units == "bytes":
        raise ConfigError("Pieces of bytes come only with a hub model. Choose other data.units.")
    if units == "words":
        return Tokenizer(units, [*SPECIAL_TOKENS, *sorted(words.keys() - SPECIAL_TOKENS)])
    alphabet = _alphabet(words)
    if units == "characters":
        return Tokenizer(units, [*SPECIAL_TOKENS, SPACE, *alphabet])
    min_pieces = len(alphabet) + 2  # with the space and the unknown piece
    if pieces is not None and pieces < min_pieces:
        raise ConfigError(
            f"data.pieces is {pieces}, but the alphabet needs {min_pieces}. Raise it."
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        # Pieces never span words, so counts of words say all that the sentences would.
        sentence_iterator=(f"{word}\t{n}" for word, n in words.most_common(_MAX_SENTENCES)),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=pieces or max(_piece_count(words), 2 * min_pieces),
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=2**20,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    splitter = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    learnt = [splitter.id_to_piece(id) for id in range(1, splitter.vocab_size())]
    # Units of `pieces` mean a hub tokenizer, so newly trained ones count as `sentencepiece`.
    return Tokenizer("sentencepiece", [*SPECIAL_TOKENS, *learnt], model.getvalue())


def make_tokenizer(texts: Iterable[str], units: Units | None = None) -> Tokenizer:
    """Build a tokenizer that covers the transcripts. By default, its units are chosen to suit."""
    words = count_words(texts)
    return build_tokenizer(words, units or choose_units(words))
