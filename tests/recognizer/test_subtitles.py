import itertools
import re

import numpy as np
import pytest
from rich.cells import cell_len

from harken.recognizer import Segment, SubtitleLimits, Transcript, Turn, Word, formats
from harken.recognizer.subtitles import cues_of


def transcript_of(text, pace=0.3):
    """A `|` stands for a pause of half a second."""
    words, time = [], 0
    for each in text.split():
        if each != "|":
            words.append(Word(each, time, time + pace, 1))
        time += 0.5 if each == "|" else pace
    return Transcript(text, tuple(words))


def lines_of(transcript, **limits):
    return [list(cue.lines) for cue in cues_of(transcript, SubtitleLimits(**limits))]


@pytest.mark.parametrize("seed", range(20))
def test_cues_keep_every_word_and_every_limit(seed):
    random, words, time = np.random.default_rng(seed), [], 0
    for _ in range(150):
        text = "x" * random.integers(1, 12) + random.choice(["", ",", "."], p=[0.8, 0.1, 0.1])
        time += random.choice([0, 0.4, 10], p=[0.85, 0.1, 0.05])
        words.append(Word(text, time, time := time + random.uniform(0.1, 0.6), 1))
    limits = SubtitleLimits(
        line_width=random.integers(14, 60), lines=random.integers(1, 4), cue_seconds=3 + seed % 5
    )
    cues = cues_of(Transcript("", tuple(words), duration=time), limits)
    assert " ".join(cue.text for cue in cues).split() == [word.text for word in words]
    assert all(a.end <= b.start for a, b in itertools.pairwise(cues))
    assert cues[-1].end <= time + 0.3
    remaining = iter(words)
    for before, cue in zip([None, *cues], cues, strict=False):
        cue_words = list(itertools.islice(remaining, len(cue.text.split())))
        assert len(cue.lines) <= limits.lines and max(map(len, cue.lines)) <= limits.line_width
        assert 0 < cue.end - cue.start <= limits.cue_seconds + 1e-3
        assert -1e-3 < cue.start - cue_words[0].start < 0.41
        if before and cue.start < min(cue_words[0].start + 0.39, time - 1.01):
            assert before.end - before.start > 0.99
        assert all(b.start - a.end < 1 for a, b in itertools.pairwise(cue_words))


def test_a_sentences_end_is_the_best_break_then_a_clauses_then_a_pause():
    text = "we went down{} to the river{} and there{} we found a little boat"
    for marks, first in [
        ((" |", ",", "."), "we went down to the river, and there."),
        ((" |", ",", ""), "we went down to the river,"),
        (("", "", " |"), "we went down to the river and there"),
    ]:
        assert lines_of(transcript_of(text.format(*marks)), lines=1)[0] == [first]


def test_lines_are_balanced_and_no_word_is_left_over():
    assert lines_of(transcript_of("Mr. Smith walked slowly towards the station yesterday.")) == [
        ["Mr. Smith walked slowly", "towards the station yesterday."]
    ]
    assert min(len(" ".join(cue).split()) for cue in lines_of(transcript_of("word " * 17))) > 5


def test_scripts_without_spaces_and_from_the_right():
    chinese = "今天天气很好，我们一起去公园散步吧。然后再去吃饭，好不好？你想吃什么都可以。"
    lines = [
        *itertools.chain(
            *lines_of(Transcript("", segments=(Segment(chinese, 0, 9),)), line_width=24)
        )
    ]
    assert "".join(lines) == chinese and max(map(cell_len, lines)) <= 24
    assert all(line[-1] in "，。？" for line in lines)
    assert formats.as_srt(transcript_of("שלום עולם.")).splitlines()[2] == "\u200fשלום עולם.\u200f"


def test_each_cue_has_one_speaker_even_where_two_speak_at_once():
    words = [*transcript_of("I will read it to you now.").words, Word("Yes.", 0.7, 1, 1)]
    words.sort(key=lambda word: word.start)
    speakers = tuple("B <i>" if word.text == "Yes." else "A" for word in words)
    turns = Turn("A", 0, 2.1, "I will read it to you now."), Turn("B <i>", 0.7, 1, "Yes.")
    dialogue = Transcript("", tuple(words), turns=turns, word_speakers=speakers)
    assert formats.as_vtt(dialogue) == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.300\n<v A>I will read it to you now.\n\n"
        "00:00:01.300 --> 00:00:02.300\n<v B &lt;i&gt;>Yes.\n\n"
    )
    assert formats.as_srt(dialogue).splitlines()[2] == "A: I will read it to you now."
    assert Transcript.from_dict(dialogue.as_dict()) == dialogue


@pytest.mark.parametrize(("start", "count"), [(4, 3), (6.1, 8), (2, 30)])
def test_cues_of_people_who_speak_at_once_are_named_and_on_time(start, count):
    words = [Word(f"A{n}", 0.4 * n, 0.4 * n + 0.4, 1) for n in range(40)]
    words += [Word(f"B{n}", start + 0.4 * n, start + 0.4 * n + 0.4, 1) for n in range(count)]
    words.sort(key=lambda word: word.start)
    speakers, times = tuple(word.text[0] for word in words), {w.text: w.start for w in words}
    name, shown = None, []
    for cue in cues_of(Transcript("", tuple(words), word_speakers=speakers), with_names=True):
        for text in cue.text.split():
            if text.endswith(":"):
                name = text[0]
            else:
                assert text[0] == name and cue.start - 1.5 < times[text] < cue.end + 1.5
                shown.append(text)
    assert sorted(shown) == sorted(times)


def test_text_stays_text():
    odd = Transcript("", segments=(Segment("<b>a</b> & {\\an8} --> c", 3599.9996, 3601.5),))
    assert formats.as_vtt(odd) == (
        "WEBVTT\n\n01:00:00.000 --> 01:00:01.750\n&lt;b&gt;a&lt;/b&gt; &amp; {\\an8} --&gt; c\n\n"
    )
    text = formats.as_srt(odd).splitlines()[2]
    assert text.replace("\u2060", "") == odd.segments[0].text
    assert not re.search(r"<[\w/]|\{\\|-->", text)
