import json

import pytest
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from harken import text
from harken.errors import DataError
from harken.text.normalisation import normalized


@pytest.mark.parametrize(
    ("reference", "hypothesis", "rule", "wrong"),
    [
        ("IT'S LATE ANN", "It's late, Ann.", "both", 0),
        ("It's late, Ann.", "it's late ann", "both", 0),
        ("IT IS LATE", "it is late", "case", 0),
        ("It is late", "it is Late.", "punctuation", 2),
        ("It is late.", "it is Late!", "none", 2),
        ("IT IS WELL-KNOWN", "IT IS WELL KNOWN", "none", 2),
    ],
)
def test_by_default_only_what_both_sides_have_counts(reference, hypothesis, rule, wrong):
    score = text.score([reference], [hypothesis])
    assert (score.summary()["normalize"], score.words[0].total) == (rule, wrong)


@pytest.mark.parametrize(
    "sentence",
    ["Forty two dollars, um, isn't $42!", "Mr. Li's 3rd [noise] try: 1,000.5 %", "Won't"],
)
def test_english_is_whispers_normaliser(sentence):
    assert normalized(sentence, "english") == EnglishTextNormalizer({})(sentence).strip()
    assert text.score(["forty two dollars of colour"], ["$42 of color"], "english").wer == 0


@pytest.mark.parametrize(
    "line", ["{} = {}", "{}\t{}", "{},{}", '"{}";"{}";', "{} -> {}", "{}\t= {}\t # why", "{}\t\t{}"]
)
def test_replacements_hold_for_both_sides_and_are_named(line, tmp_path, harken_cli):
    pairs = [("Okay", "OK"), ("all right then", "fine"), ("all right", "alright"), ("er", "")]
    path = tmp_path / "mine.txt"
    path.write_text("# mine\n\n" + "".join(line.format(*pair) + "\n" for pair in pairs))
    (tmp_path / "ref").write_text("a OKAY ALRIGHT FINE TOKAY")
    (tmp_path / "hyp").write_text("a Er, OK. All right, all right then, tok.")
    words = "score", tmp_path / "ref", tmp_path / "hyp", "--replace", path
    summary = json.loads(harken_cli(*words, "--json").out)
    assert (summary["wer"], summary["replace"]) == (25, str(path))
    assert (
        f"ignoring case and punctuation, with the replacements of {path}" in harken_cli(*words).out
    )


@pytest.mark.parametrize("bad", ["a = b\nokay OK", "a = b\na = c", "a = b\n= c", "a,b\nc,d,e"])
def test_a_bad_replacement_is_named_by_its_line(bad, tmp_path):
    (tmp_path / "mine").write_text(bad)
    with pytest.raises(DataError, match="mine, line 2"):
        text.score(["a"], ["a"], replace=tmp_path / "mine")


def test_a_gain_on_one_speaker_alone_may_be_luck():
    texts, speakers = ["a b"] * 100, [f"s{n // 20}" for n in range(100)]
    right, wrong = text.score(texts, texts), text.score(texts, ["a c"] * 20 + texts[20:])
    assert wrong.compare(right)["p_value"] < 0.01
    # A draw of five leaves that speaker out with a chance of 0.8 ** 5.
    assert wrong.compare(right, speakers)["p_value"] == pytest.approx(2 * 0.8**5, abs=0.08)


@pytest.mark.parametrize("lines", ["a = b\nb = c", "a = b\nb = a\nc = a", "b = c\na = b\nc = a"])
def test_chains_and_circles_of_replacements_make_all_their_phrases_equal(lines, tmp_path):
    (tmp_path / "mine").write_text(lines)
    assert text.score(["a b c"], ["b c a"], replace=tmp_path / "mine").wer == 0
