import json
import re

import numpy as np
import pytest
from praatio import textgrid

import harken
from harken import tasks
from harken.evaluation.alignments import as_textgrid
from harken.recognizer.aligning import align_scores
from harken.recognizer.timing import timed_words
from harken.recognizer.word_matching import align_words
from harken.search.alignment import TokenAlignment
from harken.text import Tokenizer, make_tokenizer
from tests.tones import read_manifest, write_manifest

pytestmark = pytest.mark.usefixtures("hears_tones")


def test_wrong_transcripts_score_worst_and_each_format_has_the_same_times(
    trained_run, tones, harken_cli, tmp_path
):
    records = [
        each | {"audio_filepath": str(tones.test.parent / each["audio_filepath"])}
        for each in read_manifest(tones.test)
    ]
    records[0]["text"], records[1]["text"] = records[1]["text"], records[0]["text"]
    records[2] |= {"id": "../a b", "text": '"' + records[2]["text"].title() + '!"'}
    records[3]["text"] = "do re " * 40
    corpus, out = write_manifest(tmp_path / "corpus.jsonl", records), tmp_path / "out"
    done = harken_cli("align", trained_run, corpus, "--out", out)
    assert {line.split()[1] for line in done.out.splitlines()[1:3]} == {"u0", "u1"}
    assert "20 read = 19 used + 1 skipped" in done.err and "transcript too long" in done.err
    assert "exists already" in harken_cli("align", trained_run, corpus, "--out", out, status=1).err
    arguments = tasks.RunArguments(output=trained_run, test=corpus, result_file=tmp_path / "all")
    tasks.Tester(tasks.Recipe.load("u2-small"), arguments).run_align()
    assert (tmp_path / "all/words.ctm").read_text() == (out / "words.ctm").read_text()
    stored = read_manifest(tmp_path / "all/alignments.jsonl")[2]
    words = [(each["start"], each["end"], each["text"]) for each in stored["words"]]
    assert [text for *_, text in words] == records[2]["text"].split() and stored["score"] > -0.1
    grid = textgrid.openTextgrid(tmp_path / "all/%2E.%2Fa b.TextGrid", False)
    assert list(map(tuple, grid.getTier("words").entries)) == words
    labels = [entry.label for entry in grid.getTier("tokens").entries]
    assert labels == records[2]["text"].lower().strip('"!').split()
    ctm = [line.split() for line in (out / "words.ctm").read_text().splitlines() if "%20" in line]
    assert [(float(each[2]), each[4]) for each in ctm] == [
        (start, text) for start, _, text in words
    ]
    assert json.dumps(
        harken.load(trained_run).align(records[2]["audio_filepath"], records[2]["text"]).as_dict()
    ) == json.dumps({key: stored[key] for key in stored if key != "id"})


def test_letters_make_words_and_one_that_cannot_be_spelt_takes_what_is_there():
    tokenizer = make_tokenizer(["ab ba"], "characters")
    path = [0, *tokenizer.encode("ab bab a"), 0]
    scores = np.where(np.eye(len(tokenizer))[path], 0, -20).astype(np.float32)
    result = align_scores("AB, 7 — a", tokenizer, [(scores, np.arange(10.0), 10)], 1)
    assert [word[:3] for word in result.words] == [("AB,", 1, 3), ("7—", 4, 7), ("a", 8, 9)]
    assert result.unspelt == ("7—",)
    assert [token.text for token in result.tokens] == ["a", "b", "7—", "a"]


def test_spaces_that_the_model_adds_cost_nothing():
    tokenizer = make_tokenizer(["ab ba"], "characters")
    a, space, b = tokenizer.encode("a b")
    scores = np.where(np.eye(len(tokenizer))[[space, a, space, 0, space, b, space]], 0, -20.0)
    assert align_scores("a b", tokenizer, [(scores, np.arange(7.0), 7)], 1).score == 0


@pytest.mark.parametrize("units", ["characters", "words", "sentencepiece"])
def test_tokens_of_any_units_are_grouped_into_the_words_of_the_text(units):
    tokenizer = make_tokenizer([text := "hello low hello world"], units)
    frames = np.arange(len(tokens := tokenizer.encode(text)))
    words = timed_words(
        tokens, TokenAlignment(frames, frames + 1, 1 / (1 + frames), 0), tokenizer, 1
    )
    assert [word.text for word in words] == text.split()
    assert words[-1][2:] == (len(tokens), pytest.approx(1 / len(tokens)))


def test_a_stray_token_does_not_stretch_its_word_but_a_number_may_be_slow():
    tokenizer = Tokenizer("characters", ["<blank>", "<unk>", "<sos/eos>", "a", "1"])
    alignment = TokenAlignment(np.array([0, 50, 52]), np.array([1, 51, 53]), np.ones(3), 0)
    assert timed_words([3, 3, 3], alignment, tokenizer, 0.1)[0][1:3] == (5, 5.3)
    assert timed_words([4, 4, 4], alignment, tokenizer, 0.1)[0][1:3] == (0, 5.3)


def test_a_textgrid_ends_with_its_recording_however_times_are_rounded():
    tokenizer, recognized = make_tokenizer(["hello world"]), [harken.Word("hello", 0.1, 0.5, 1)]
    for samples in range(32000, 32100):
        alignment = align_words("hello world", recognized, samples / 16000, tokenizer)
        ends = re.findall(r"xmax = (\S+)", as_textgrid(alignment))
        assert max(map(float, ends)) == alignment.duration


def test_the_command_checks_its_language_against_the_model(
    trained_run, tones, harken_cli, tmp_path
):
    command = "align", trained_run, tones.dev, "--out", tmp_path / "out", "--language", "French"
    assert "has no setting for the language 'French'" in harken_cli(*command, status=1).err
