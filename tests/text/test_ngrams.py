import gzip
import math
from collections import Counter, defaultdict

import arpa
import numpy as np
import pytest

from harken.errors import DataError
from harken.text import estimate_ngrams, read_arpa, write_arpa

SMALL = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-0.7\t</s>
-0.4\ta\t-0.2
-0.6\tb

\\2-grams:
-0.1\t<s> a
-0.3\ta b

\\end\\
"""


def sentences(seed, count, words):
    random = np.random.default_rng(seed)
    return [
        " ".join(f"w{n % words}" for n in random.zipf(1.3, random.integers(1, 9)))
        for _ in range(count)
    ]


def textbook(lines, order):
    """Chen and Goodman's formulas, with dictionaries."""
    counts, before = Counter(), defaultdict(set)
    for words in (("<s>", *line.split(), "</s>") for line in lines):
        for end in range(2, len(words) + 1):
            for start in range(max(0, end - order), end):
                counts[words[start:end]] += 1
                before[words[start:end]].add(words[start - 1])
    counts = {
        g: n if len(g) == order or g[0] == "<s>" else len(before[g]) for g, n in counts.items()
    }
    followers, discounts = defaultdict(list), {}
    for gram, count in counts.items():
        followers[gram[:-1]].append(count)
    for size in range(1, order + 1):
        t = Counter(n for gram, n in counts.items() if len(gram) == size)
        estimates = [0]
        if all(t[k] for k in (1, 2, 3, 4)):
            estimates = [
                k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)
            ]
        discounts[size] = [0, *(estimates if min(estimates) > 0 else (0.5, 1, 1.5))]

    def probability(history, word):
        lower = probability(history[1:], word) if history else 1 / (len(followers[()]) + 1)
        if not (seen := followers[history]):
            return lower
        count, discount = counts.get((*history, word), 0), discounts[len(history) + 1]
        return (
            count - discount[min(count, 3)] + lower * sum(discount[min(n, 3)] for n in seen)
        ) / sum(seen)

    return probability


@pytest.mark.parametrize(
    ("count", "order"), [(1, 1), (1, 5), (3, 10), (30, 2), (1500, 3), (1500, 4)]
)
def test_kneser_ney_follows_the_textbook_and_sums_to_one(count, order):
    lines = sentences(count, count, 900)
    model, probability = estimate_ngrams(lines, order), textbook(lines, order)
    assert np.exp(model.log_probs[1 : model.ends[1]]).sum() == pytest.approx(1, abs=1e-4)
    for line in lines[:5] + sentences(0, 20, 1000):
        words = ("<s>", *line.split(), "</s>")
        steps = [(words[max(0, n - order + 1) : n], words[n]) for n in range(1, len(words))]
        expected = sum(math.log(probability(*step)) for step in steps)
        assert model.log_prob(line.split()) == pytest.approx(expected, abs=1e-4)
    assert sum(
        probability(steps[0][0], word) for word in model.words if word != "<s>"
    ) == pytest.approx(1)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_scores_equal_those_of_another_reader(order, tmp_path):
    model = estimate_ngrams(sentences(1, 300, 50), order)
    write_arpa(model, tmp_path / "lm.arpa")
    write_arpa(model, tmp_path / "lm.arpa.gz")
    theirs, ours = arpa.loadf(tmp_path / "lm.arpa")[0], read_arpa(tmp_path / "lm.arpa.gz")
    for words in map(str.split, sentences(2, 60, 60)):
        whole = ("<s>", *words, "</s>")
        steps = [whole[max(0, n - order) : n] for n in range(2, len(whole) + 1)]
        expected = math.log(10) * sum(map(theirs.log_p, steps))
        assert [ours.log_prob(words), model.log_prob(words)] == pytest.approx(
            [expected] * 2, abs=1e-3
        )


def test_a_pruned_model_may_lack_a_suffix_or_a_prefix(tmp_path):
    text = SMALL.replace("2=2", "2=2\nngram 3=2").replace(
        "\\end", "\\3-grams:\n-0.05 <s> a a\n-0.01 b a b\n\\end"
    )
    (tmp_path / "lm").write_text(text)
    assert read_arpa(tmp_path / "lm").log_prob("aab") / math.log(10) == pytest.approx(-1.15)


@pytest.mark.parametrize(
    "data",
    [
        f"Made by a tool.\nSee \\data\\ below.\n\n{SMALL}".encode(),
        SMALL.replace("\n", "\r\n").encode("utf-16"),
        SMALL.replace("\t", "  ").replace("ngram 1=", "ngram  1 =  ").rstrip().encode("utf-8-sig"),
        SMALL.replace("2=2", "2=2\nngram 3=0").replace("-99", "-inf").encode(),
        gzip.compress(SMALL.encode()),
    ],
)
def test_files_as_tools_write_them(data, tmp_path):
    (tmp_path / "lm").write_bytes(data)
    model = read_arpa(tmp_path / "lm")
    assert model.log_prob("ab") / math.log(10) == pytest.approx(-1.1)
    assert model.log_prob("x") / math.log(10) == pytest.approx(-0.5 - 1.7 - 0.7)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.3\ta b", "-0.3\ta", "line 13: expected a number, 2 words"),
        ("-0.3\ta b", "x\ta b", "line 13: expected a number"),
        ("-0.3\ta b", "-0.3\ta b 0 0", "line 13: expected a number"),
        ("-0.3\ta b", "nan\ta b", "line 13: a number is out of range"),
        ("-0.3\ta b", "-0.3\ta c", "line 13: the word 'c' is not among"),
        ("-0.3\ta b", "-0.3\t<s> a", "line 13: this n-gram is there already"),
        ("-0.6\tb", "-0.6\tb\n-1\tc", "promises 4 1-grams, and there are 5"),
        ("\\end\\", "", "ends here"),
        ("\\data\\", "", "harken lm"),
        ("\\data\\", "mmap lm http", "binary form"),
        ("ngram 1=4\n", "", "line 2: expected `ngram 1=COUNT`"),
    ],
)
def test_a_malformed_line_is_named(old, new, message, tmp_path):
    (tmp_path / "lm").write_text(SMALL.replace(old, new))
    with pytest.raises(DataError, match=message):
        read_arpa(tmp_path / "lm")


def test_damage_anywhere_gives_only_our_error(tmp_path):
    random, path, refused = np.random.default_rng(0), tmp_path / "lm", 0
    for turn in range(600):
        data = bytearray(gzip.compress(SMALL.encode()) if turn % 4 == 0 else SMALL.encode())
        place = random.integers(len(data))
        data[place : place + random.integers(12)] = random.choice([b"", b"\n", b"9", b"\\", b" a"])
        path.write_bytes(data)
        try:
            assert math.isfinite(read_arpa(path).log_prob("abx"))
        except DataError:
            refused += 1
    assert refused > 400
