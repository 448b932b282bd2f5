"""Cutting by a loose transcript, with a model's words made up so that the truth is known."""

import numpy as np
import pytest

from harken.errors import UtteranceError
from harken.recognizer import Transcript, Word
from harken.recognizer.aligning import align_scores
from harken.recognizer.cutting import cut_recording
from harken.recognizer.word_matching import align_words
from harken.text import make_tokenizer
from harken.text.raw_transcripts import words_of


def spoken(text, confidence=0.9):
    """A word takes 0.3 s, and a pause follows a full stop or a comma."""
    words, time = [], 1.0
    for word in text.split():
        words.append(Word(word, time, time + 0.3, confidence))
        time += 0.3 + 0.5 * (word[-1] in ".,")
    return Transcript(text, tuple(words), duration=time + 1)


def prose(random, count):
    words = ["".join(random.choice(list("abcdefghijklmnop"), 6)) for _ in range(count)]
    return [word + random.choice(["", ",", "."], p=[0.8, 0.1, 0.1]) for word in words]


def cuts_of(written, hypothesis):
    return cut_recording(words_of([(written, None)]), spoken(hypothesis), "en")


def test_a_dialogue_keeps_its_own_writing_and_speakers():
    written = """Chapter One of our talks

    Ann: Dr. Nguyen paid $42 (in cash) today. (laughs) That was well-known to all.
    Bob: I never said any of this at all. We met in 1984 [door slams] at Smyth's house."""
    hypothesis = (
        "Doctor Nguyen paid forty two dollars in cash today. That was um well known to all. "
        "We met in nineteen eighty four at Smith's house. This is not written down."
    )
    cuts = cuts_of(written, hypothesis)
    assert [(cut.speaker, cut.text) for cut in cuts if not cut.reason] == [
        ("Ann", "Dr. Nguyen paid $42 (in cash) today."),
        ("Ann", "That was well-known to all."),
        ("Bob", "We met in 1984 at Smyth's house."),
    ]
    assert [cut.reason for cut in cuts if cut.reason] == [
        *["not heard"] * 2,
        "not in the transcript",
    ]
    assert cuts[1][:2] == (0.7, 3.95) and cuts[1].score == 1 and 0.9 < cuts[-2].score < 1


@pytest.mark.parametrize("seed", range(10))
def test_an_utterance_has_exactly_the_words_of_its_time_and_no_word_is_lost(seed):
    random = np.random.default_rng(seed)
    speech, written = [], []
    for _ in range(8):
        both, added, cut = (
            prose(random, random.integers(*bounds)) for bounds in [(60, 200), (40,), (40,)]
        )
        speech += both + cut * (seed % 3 > 0)
        written += both + added * (seed % 3 < 2)
    cuts, words = cuts_of(" ".join(written), " ".join(speech)), spoken(" ".join(speech)).words
    assert " ".join(cut.text for cut in cuts).split() == written
    assert " ".join(cut.heard for cut in cuts).split() == speech
    kept = [cut for cut in cuts if not cut.reason]
    for cut in kept:
        assert cut.text.split() == [
            w.text for w in words if w.end > cut.start and w.start < cut.end
        ]
        assert 0.5 <= cut.end - cut.start <= 30
    assert sum(len(cut.text.split()) for cut in kept) > 0.85 * len(set(speech) & set(written))


def test_speech_without_any_pause_is_cut_all_the_same():
    text = " ".join(f"w{'abcdefghij'[n % 10]}{'abcdefghij'[n // 10 % 10]}" for n in range(400))
    assert all(10 < cut.end - cut.start <= 30 and not cut.reason for cut in cuts_of(text, text))


@pytest.mark.parametrize("count", [5, 300])
def test_another_recordings_transcript_is_refused(count):
    random = np.random.default_rng(0)
    with pytest.raises(UtteranceError, match="in its language"):
        cuts_of(*(" ".join(prose(random, count)) for _ in "ab"))


def test_without_a_transcript_the_models_confident_words_serve():
    text = "One two three four five six. Seven eight."
    cuts = cut_recording([], spoken(text), "en", "Ann")
    assert [cut[2:] for cut in cuts][1] == ("Seven eight.", "Seven eight.", "Ann", 0.9, None)
    assert {cut.reason for cut in cut_recording([], spoken(text, 0.5), "en")} == {"low score"}


def by_ctc(written, speech):
    """Each letter has a frame and then a blank one, of 20 ms."""
    tokenizer = make_tokenizer(["abcdefghijklmnopqrstuvwxyz '"], "characters")
    scores = np.full((2 * len(speech), len(tokenizer)), -9, np.float32)
    scores[np.arange(0, len(scores), 2), tokenizer.encode(speech)], scores[1::2, 0] = 0, 0
    piece = scores, 0.02 * np.arange(len(scores)), 0.02 * len(scores)
    return align_scores(written, tokenizer, [piece], 0.02)


@pytest.mark.parametrize(
    ("number", "speech"),
    [
        ("$1,204", "one thousand two hundred and four dollars"),
        ("911", "nine one one"),
        ("Mr.", "mister"),
    ],
)
def test_a_number_covers_the_time_in_which_it_is_said(number, speech):
    result = by_ctc(f"pay {number} now", f"pay {speech} now")
    assert result.words[1][:3] == pytest.approx((number, 0.16, 0.14 + 0.04 * len(speech)))
    assert (result.score, result.unspelt) == (0, ())


def test_no_gap_makes_an_alignment_lose_its_way():
    random = np.random.default_rng(0)
    a, added, b, cut, c = ([w[:6] for w in prose(random, n)] for n in (300, 900, 40, 900, 300))
    written, speech = " ".join(a + added + b + c), a + b + cut + c
    tokenizer, hypothesis = make_tokenizer([written]), spoken(" ".join(speech))
    for result, seconds, first in (
        (by_ctc(written, " ".join(speech)), 0.28, 0),
        (align_words(written, hypothesis.words, hypothesis.duration, tokenizer), 0.3, 1),
    ):
        truth = {word: first + index * seconds for index, word in enumerate(speech)}
        errors = [abs(word.start - truth[word.text]) for word in result.words if word.text in truth]
        assert len(errors) == 640 and sum(each > 0.05 for each in errors) <= 6
        assert (np.diff([word.start for word in result.words]) >= 0).all()


SENTENCES = "We went down to the river.", "The water was far too cold.", "So nobody swam that day."


@pytest.mark.parametrize(
    ("layout", "speaker"),
    [
        ("{text}\n\nChapter {n}\n", None),
        ("{text}\n=====\n♪ ♪", None),
        (">> {text}", None),
        ("{n}. {text}", None),
        ("{text} 00:0{n}", None),
        ("{text} #00:00:0{n}-2#", None),
        ("[00:00:0{n}.000 --> 00:00:04.000] {text}", None),
        ("Ann\n{text}", None),
        ("[Ann Lee] 10:00:0{n}\n{text}", "Ann Lee"),
        ("[SPEAKER_00]: {text}", "SPEAKER_00"),
        ("Jan van Dijk (guest): {text}\nNote: check", "Jan van Dijk"),
        ("Lee, Ann: {text}", "Lee, Ann"),
    ],
)
def test_layout_costs_no_word(layout, speaker):
    lines = (layout.format(n=n, text=text) for n, text in enumerate(SENTENCES, 1))
    cuts = cuts_of("Date: 3 May\nPlace: Leeds\n" + "\n".join(lines), " ".join(SENTENCES))
    assert [(cut.text, cut.speaker) for cut in cuts if not cut.reason] == [
        (each, speaker) for each in SENTENCES
    ]


def test_notes_and_fillers_leave_the_text_whole_and_another_number_does_not_pass():
    written = (
        "We went um down there (laughs). It was (for Smyth) too cold. We took 1.5 grams of it."
    )
    hypothesis = "We went down there. It was for Smith too cold. We took 15 grams of it."
    kept = " ".join(cut.text for cut in cuts_of(written, hypothesis) if not cut.reason)
    assert kept == "We went um down there. It was (for Smyth) too cold."
