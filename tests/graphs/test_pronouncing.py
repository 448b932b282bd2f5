import random
from pathlib import Path

import pytest

from harken.graphs import pronouncing
from harken.graphs.phones import Pronouncer
from harken.graphs.pronouncing import PronunciationModel
from harken.text.lexicon import in_case_of, read_lexicon, unstressed

CMUDICT = Path("/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict")
# Two letters for a phone, two phones for a letter, a silent letter, and one that looks ahead.
SYLLABLES = {"sha": "SH A", "xo": "K S O", "ci": "S I", "ca": "K A", "ho": "O", "ti": "T I"}


def test_it_learns_the_rules_of_a_made_up_spelling():
    generator = random.Random(0)
    words = {tuple(generator.choices(list(SYLLABLES), k=4)) for _ in range(400)}
    prons = {"".join(w): tuple(" ".join(map(SYLLABLES.get, w)).split()) for w in sorted(words)}
    held = {word: prons.pop(word) for word in list(prons)[::8]}
    model = PronunciationModel({word: {phones: 0} for word, phones in prons.items()})
    assert {word: model.guess(word.upper()) for word in held} == held
    assert model.guess("cá-ci!") == ("K", "A", "S", "I")
    assert [model.guess(each) for each in ("ca42", "да", "...", "ca" * 99)] == [None] * 4


@pytest.mark.parametrize("lexicon", [{}, {"<unk>": {("SPN",): 0}}, {"a": {("A", "B", "C"): 0}}])
def test_a_lexicon_with_nothing_to_learn_from_gives_no_guess(lexicon):
    assert PronunciationModel(lexicon).guess("a") is None


def test_an_entry_whose_probability_underflows_is_not_learnt_from(monkeypatch):
    monkeypatch.setattr(pronouncing, "_INITIAL_PROBS", (0.3, 1, 1e-9))
    lexicon = {word: {tuple(word.upper()): 0} for word in ("ab", "ba", "abb")}
    model = PronunciationModel(lexicon | {"b" * 59 + "c": {("Z",) * 120: 0}})
    assert model.guess("aaaaaaaa") == ("A",) * 8
    assert model.guess("abc") is None  # no other entry has that letter


@pytest.mark.full
@pytest.mark.skipif(not CMUDICT.exists(), reason="it needs Debian's pocketsphinx-en-us")
def test_it_says_most_unseen_english_words_as_cmudict_does():
    lexicon = read_lexicon(CMUDICT)
    held = {word: lexicon.pop(word) for word in random.Random(0).sample(sorted(lexicon), 3000)}
    model = PronunciationModel(lexicon)
    assert sum(model.guess(word) in held[word] for word in held) > 0.7 * len(held)


def test_stress_goes_and_tones_stay():
    lexicon = {"a": {("AH0",): 1, ("AH1",): 0.5, ("ˈ", "eɪ", "ˌt"): 0}, "ma": {("m", "a1"): 0}}
    expected = {"a": {("AH",): 0.5, ("eɪ", "t"): 0}, "ma": {("m", "a1"): 0}}
    assert unstressed(lexicon) == expected
    assert ("AH0",) in unstressed(lexicon, kept={"AH0"})["a"]


def test_a_lexicon_takes_the_texts_letter_case():
    lexicon = {"us": {("AH", "S"): 0}, "US": {("Y", "UW"): 0}, "<unk>": {("SPN",): 0}}
    assert in_case_of(["A", "B", "<unk>"], lexicon) == {
        "US": {("AH", "S"): 0, ("Y", "UW"): 0},
        "<unk>": {("SPN",): 0},
    }
    assert in_case_of(["The", "end"], lexicon) == lexicon
    assert Pronouncer({"the": {("DH",): 0}}).look_up('"The,') == {("DH",): 0}


def test_markers_are_not_said_as_words():
    pronouncer = Pronouncer({word: {tuple(word.upper()): 0} for word in ("noise", "unk", "sil")})
    markers = "<UNK>", "[noise]", "{noise}", "<sil>", "!SIL"
    prons = [pronouncer.look_up(word) or pronouncer.guess(word) for word in markers]
    assert prons == [{("SPN",): 0}] * 3 + [{("SIL",): 0}] * 2
