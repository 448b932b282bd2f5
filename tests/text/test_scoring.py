import json
import random
import re
import shutil
import subprocess

import jiwer
import numpy as np
import pytest

from harken.text import make_tokenizer, score
from harken.text.scoring import align, count_errors, sum_errors


def random_pairs(seed, count=200):
    draw, words = random.Random(seed), ["a", "bb", "cat", "dö", "e"]
    return [
        [" ".join(draw.choices(words, k=draw.randint(min_words, 9))) for _ in range(count)]
        for min_words in (1, 0)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_rates_equal_jiwers(seed):
    references, hypotheses = random_pairs(seed)
    result = score(references, hypotheses)
    assert result.wer == pytest.approx(100 * jiwer.wer(references, hypotheses))
    joined = [[text.replace(" ", "") for text in texts] for texts in (references, hypotheses)]
    assert result.cer == pytest.approx(100 * jiwer.cer(*joined))


def test_an_alignment_holds_both_sides_and_the_counted_errors():
    for reference, hypothesis in zip(*random_pairs(0), strict=True):
        ref, hyp = reference.split(), hypothesis.split()
        pairs = align(ref, hyp)
        assert ([a for a, _ in pairs if a], [b for _, b in pairs if b]) == (ref, hyp)
        kinds = [(bool(a), bool(b)) for a, b in pairs if a != b]
        counts = [kinds.count(kind) for kind in [(True, True), (True, False), (False, True)]]
        assert (len(ref), *counts) == count_errors(ref, hyp)


def test_a_tie_goes_to_the_alignment_with_more_right_words():
    assert count_errors(["a", "b"], ["b", "c"]) == (2, 0, 1, 1)


def test_the_interval_covers_the_true_rate_about_95_times_in_100():
    covered = 0
    for seed in range(200):
        # Errors come in bursts: an utterance is all wrong or all right.
        wrong = np.random.default_rng(seed).random(150) < 0.2
        hypotheses = ["x x x x" if each else "a a a a" for each in wrong]
        low, high = score(["a a a a"] * 150, hypotheses).summary()["wer_interval"]
        covered += low <= 20 <= high
    assert 180 <= covered <= 198


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("sctk"), reason="needs sclite, from Debian's sctk")
@pytest.mark.parametrize("characters", [False, True])
def test_counts_equal_sclites_on_real_hypotheses(outside_data, tmp_path, characters):
    lines = (outside_data / "data/an4/test.jsonl").read_text().splitlines()
    references = {record["id"]: record["text"] for record in map(json.loads, lines)}
    decoding = json.loads((outside_data / "fixtures/wenet/an4-u2pp/decoding.json").read_text())
    for method, hypotheses in decoding["hypotheses"].items():
        for name, texts in (("ref", references), ("hyp", hypotheses)):
            rows = (f"{texts[id]} (s_{number})\n" for number, id in enumerate(references))
            (tmp_path / name).write_text("".join(rows))
        command = "sctk sclite -s -r ref trn -h hyp trn -i rm -o rsum stdout" + " -c" * characters
        table = subprocess.check_output(command.split(), cwd=tmp_path, text=True)
        _, length, _, *kinds, total, _ = map(int, re.findall(r"\d+", re.search("Sum .*", table)[0]))
        result = score(references.values(), [hypotheses[id] for id in references])
        ours = sum_errors(result.characters if characters else result.words)
        if characters and method == "attention":
            # At 59 % CER, sclite's weights once prefer an alignment with one error more.
            assert (ours.length, ours.total) == (length, total - 1)
        else:
            assert ours == (length, *kinds)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "errors", "words"),
    [
        ("今天 天气 好", "今天天器好", 1, 5),
        ("我用 iPhone 打call", "我用iphone打 call", 1, 5),
        ("東京へ行く", "東京 に 行く", 1, 5),
        ("สวัสดี ครับ", "สวัสดีครบ", 1, 10),
        ("안녕 하세요", "안녕 하세용", 1, 2),
    ],
)
def test_each_character_is_a_word_where_none_are_spaced(reference, hypothesis, errors, words):
    assert score([reference], [hypothesis], "none").wer == pytest.approx(100 * errors / words)
    tokenizer = make_tokenizer([reference])
    assert tokenizer.units == "characters"
    assert tokenizer.decode(tokenizer.encode(reference)) == reference


@pytest.mark.parametrize("seed", range(12))
def test_a_long_talk_has_jiwers_count_and_an_alignment_that_shows_it(seed):
    draw = random.Random(seed)
    ref = [str(draw.randrange(draw.choice([3, 500]))) for _ in range(draw.randrange(300, 3000))]
    hyp = list(ref)
    for _ in range(draw.randrange(200)):
        start, max_size = draw.randrange(len(hyp) + 1), draw.choice([2, 2, 2, 2, 2, 400])
        hyp[start : start + draw.randrange(max_size)] = draw.choices(
            ["0", "x", "y"], k=draw.randrange(max_size)
        )
    errors, theirs = count_errors(ref, hyp), jiwer.process_words(" ".join(ref), " ".join(hyp))
    assert errors.total == theirs.substitutions + theirs.deletions + theirs.insertions
    pairs = align(ref, hyp)
    assert [[word for word in side if word] for side in zip(*pairs, strict=True)] == [ref, hyp]
    assert sum(bool(one and other and one != other) for one, other in pairs) == errors.substitutions
    assert sum(one != other for one, other in pairs) == errors.total
