import random

import pytest

from harken.errors import ConfigError
from harken.text import Tokenizer, clean
from harken.text.vocabulary import build_tokenizer, choose_units, count_words

TEXTS = ["Straße und STRASSE", "ﬁn ２ İstanbul ılık", "你好 世界", "it's 5 o'clock, <noise> ok?"]


@pytest.mark.parametrize("units", ["characters", "words", "sentencepiece", "pieces"])
def test_text_survives_encoding_saving_and_loading(tmp_path, units):
    build_tokenizer(count_words(TEXTS), units).save(tmp_path)
    tokenizer = Tokenizer.load(tmp_path)
    for text in TEXTS:
        assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.unknown_id in tokenizer.encode("Ω")


def test_a_transcript_cannot_hold_the_blank_or_the_end():
    tokenizer = build_tokenizer(count_words(["a <blank> <sos/eos> <unk>"]), "words")
    assert tokenizer.encode("<blank> <sos/eos> <unk>") == [tokenizer.unknown_id] * 3


def test_too_few_pieces_are_refused():
    with pytest.raises(ConfigError, match="alphabet needs"):
        build_tokenizer(count_words(TEXTS), "sentencepiece", pieces=5)


def test_units_suit_the_text():
    draw = random.Random(0)

    def words(count, alphabet, length):
        return count_words("".join(draw.choices(alphabet, k=length)) for _ in range(count))

    assert choose_units(words(500, "0123456789", 1)) == "words"
    assert choose_units(words(3000, "abcdefghij", 4)) == "characters"
    assert choose_units(words(100_000, "abcdefghij", 4)) == "sentencepiece"
    hanzi = [chr(0x4E00 + number) for number in range(3000)]
    assert choose_units(words(100_000, hanzi, 8)) == "characters"


def test_cleaning_follows_its_one_rule():
    assert clean("\ufeff Cafe\u0301\u00a0au\u3000lait\u200b,\tS\u00adVP\r\n") == "Café au lait, SVP"
    assert clean("می\u200cخواهم") == "می\u200cخواهم"
