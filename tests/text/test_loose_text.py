"""Spoken forms, matching, transcripts as people write them, and their style."""

import numpy as np
import pytest
from rapidfuzz.distance import LCSseq

from harken.text.matching import anchors, match
from harken.text.normalisation import Style
from harken.text.raw_transcripts import text_of, words_of
from harken.text.spoken import same_spoken_form, spoken_forms
from harken.text.style import Restyler


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("$42", "forty two dollars"),
        ("$1", "one dollar"),
        ("£3.50,", "three pounds fifty"),
        ("1984.", "nineteen eighty four"),
        ("1,204", "one thousand two hundred and four"),
        ("3.14", "three point one four"),
        ("21st", "twenty first"),
        ("1990s", "nineteen nineties"),
        ("10:05", "ten oh five"),
        ("15%", "fifteen percent"),
        ("5km", "five kilometers"),
        ("Mr.", "mister"),
        ("911", "nine one one"),
        ("-5", "minus five"),
        ("42€", "forty two euros"),
        ("5-10", "five to ten"),
        ("3/4", "three quarters"),
        ("105", "one oh five"),
        ("£0.50", "fifty pence"),
        ("B12", "b twelve"),
    ],
)
def test_what_is_written_has_its_spoken_form(written, spoken):
    assert spoken in spoken_forms(written, "en")
    assert same_spoken_form([written], spoken.upper().split(), "en")
    assert not same_spoken_form([written], [*spoken.split(), "seven"], "en")


def test_numbers_of_other_languages_and_odd_ones():
    assert spoken_forms("1.200", "de")[0] == "eintausendzweihundert"
    assert spoken_forms("42", "a language without rules") == ["42"]
    assert spoken_forms("$3", "en", after="million")[0] == "three"
    assert spoken_forms("million.", "en", before="$3")[0] == "million dollars"
    assert not any(
        same_spoken_form([a], [b], "en")
        for a, b in [("1.5", "15"), ("$42", "€42"), ("3:05", "three")]
    )
    assert len(spoken_forms("9" * 5000, "en")[0].split()) == 5000


@pytest.mark.parametrize("seed", range(20))
def test_anchors_are_a_longest_common_subsequence_of_phrases(seed):
    one, other = np.random.default_rng(seed).integers(0, 4, (2, 60)).tolist()
    phrases = [[hash(tuple(side[n : n + 2])) for n in range(59)] for side in (one, other)]
    pairs = anchors(one, other, 2)
    assert len(pairs) == LCSseq.similarity(*phrases) and (np.diff(pairs, axis=0) > 0).all()
    assert all(one[a : a + 2] == other[b : b + 2] for a, b in pairs)


@pytest.mark.parametrize("seed", range(5))
def test_a_short_passage_is_found_between_two_long_gaps(seed):
    random = np.random.default_rng(seed)
    start, added, short, cut, end = (
        [f"w{each % 3000}" for each in random.zipf(1.2, size)] for size in (50, 2000, 30, 2000, 50)
    )
    reference, hypothesis = start + added + short + end, start + short + cut + end
    stretches = list(match(reference, hypothesis))
    assert [n for each in stretches for n in each.reference] == list(range(len(reference)))
    assert [n for each in stretches for n in each.hypothesis] == list(range(len(hypothesis)))
    equal = {(each.reference[0], each.hypothesis[0]) for each in stretches if each.is_equal}
    assert all(reference[a] == hypothesis[b] for a, b in equal)
    if len(anchors(added, cut, 3)) < 20:  # or else chance matches form the longer chain
        assert len(equal & {(2050 + n, 50 + n) for n in range(30)}) >= 26


@pytest.mark.parametrize(
    "label", ["{}: ", "**{}:** ", "[00:01:02] {}: ", "{} (01:02): ", "{}  1:02\n", "- {}:\r\n"]
)
def test_a_dialogue_has_its_speakers(label):
    lines = [("Ann Lee", "Hello — there. (laughs)\nHe said: no."), ("SPEAKER 2", "“At 10:30.”")]
    words = words_of([("Title\n\n" + "\n".join(label.format(a) + b for a, b in lines), None)])
    assert text_of(words) == "Title Hello — there. (laughs) He said: no. “At 10:30.”"
    assert [each.speaker for each in words] == [None, *["Ann Lee"] * 6, *["SPEAKER 2"] * 2]
    assert [each.text for each in words if each.is_in_brackets] == [" (laughs)"]


def test_a_colon_in_prose_makes_no_speaker_and_chinese_keeps_its_spacing():
    text = "Note: it is late.\n你好，世界。OK"
    words = words_of([(text, "s")])
    assert text_of(words) == text.replace("\n", " ") and {each.speaker for each in words} == {"s"}


@pytest.mark.parametrize(
    ("lacking", "text", "hyp", "expected"),
    [
        ((1, 1), "BILLY LIKES BLUE", "Really likes glue?", "Billy likes blue?"),
        ((1, 1), "YES I SAW ANN IN PARIS", "Yes, a saw an in Paris.", "Yes, I saw Ann in Paris."),
        ((1, 1), "pay forty two dollars now", "Pay $42. Now!", "Pay $42. Now!"),
        ((1, 1), "GOOD MORNING", "", "Good morning."),
        ((1, 1), "I SAW HIM THEN WE LEFT", "I saw them. Then we left.", "I saw him. Then we left."),
        ((1, 1), "HE SAID GO", 'He said, "No."', "He said, go."),
        ((1, 0), "WE SAW NASA.", "We saw NASA.", "We saw NASA."),
        ((0, 1), "Call McAdam now", "Call mcadam, now.", "Call McAdam, now."),
        ((1, 0), "WELL; ANN CAME", "Well, Ann came.", "Well; Ann came"),
    ],
)
def test_a_transcript_keeps_its_words_and_takes_the_models_style(lacking, text, hyp, expected):
    restyle = Restyler(["So I met Ann.", hyp], Style(*map(bool, lacking)), "en")
    assert restyle(text, hyp) == expected
