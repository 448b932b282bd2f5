import itertools
import json

import numpy as np
import pytest

from harken import text
from harken.text.normalisation import normalized
from tests.tones import read_manifest, write_manifest


@pytest.mark.parametrize(
    ("written", "rule", "expected"),
    [
        ("He said: “Don’t—stop!”", "both", "he said don't stop"),
        ("He said: “Stop!”", "case", "he said: “stop!”"),
        ("'Tis ill-disposed, Mr. X...", "punctuation", "Tis ill disposed Mr X"),
        ("3.5 % of 1,000 at 10:30, $5.", "both", "3.5 % of 1,000 at 10:30 $5"),
        ("¿STRASSE Straße İyi?", "both", "strasse strasse iyi"),
        ("你好，世界。 नमस्ते। <unk>", "both", "你好 世界 नमस्ते <unk>"),
        ("-5 to 3-4, 'a' ते'ते", "both", "-5 to 3 4 a ते'ते"),
        ("A, b", "none", "A, b"),
    ],
)
def test_the_stated_rule(written, rule, expected):
    assert normalized(written, rule) == expected == normalized(expected, rule)


def test_the_paired_bootstrap_is_near_the_exact_one():
    references = ["a b", "a b c", "a", "a b c d", "a b"]
    first = text.score(references, ["a", "a", "a", "a b", "a b"])
    second = text.score(references, ["a b", "a b", "x", "a b c d", "a b"])
    gaps = np.array([a.total - b.total for a, b in zip(first.words, second.words, strict=True)])
    sums = gaps[list(itertools.product(range(5), repeat=5))].sum(1)
    comparison = first.compare(second)
    assert comparison["difference"] == pytest.approx(100 * 3 / 12)
    assert comparison["p_value"] == pytest.approx(2 * (sums <= 0).mean(), abs=0.06)
    assert first.compare(first) == {"difference": 0, "difference_interval": (0, 0), "p_value": 1}


def test_pairing_finds_a_small_steady_gain_that_the_intervals_hide(harken_cli, tmp_path):
    wrong = np.random.default_rng(0).integers(1, 20, 30)
    for name, counts in {"ref": 0 * wrong, "old": wrong, "new": wrong - 1}.items():
        lines = (f"u{id} {'x ' * count}{'A. ' * (20 - count)}\n" for id, count in enumerate(counts))
        (tmp_path / name).write_text("".join(lines).replace("A.", "a" if name == "ref" else "A."))
    command = "score", tmp_path / "ref", tmp_path / "new", "--against", tmp_path / "old"
    assert "with --normalize both, WER is" in harken_cli(*command, "--normalize", "none").out
    assert "that may be luck" in harken_cli(*command, "--normalize", "none").out
    assert "new is better" in harken_cli(*command, "--normalize", "both").out
    summary = json.loads(harken_cli(*command, "--normalize", "both", "--json").out)
    assert summary["wer_interval"][1] > summary["against"]["wer_interval"][0]
    assert summary["against"]["difference_interval"] == pytest.approx([-5, -5])


def test_the_report_records_the_rule(trained_run, tones, harken_cli, tmp_path):
    records = read_manifest(tones.test)
    for record in records:
        record["audio_filepath"] = str(tones.test.parent / record["audio_filepath"])
        record["text"] = record["text"].title() + "."
    corpus = write_manifest(tmp_path / "test.jsonl", records)
    plain = json.loads(harken_cli("test", trained_run, tones.test, "--json").out)
    command = "test", trained_run, corpus, "--json", "--out", tmp_path / "report"
    strict = json.loads(harken_cli(*command, "--normalize", "none").out)
    assert (strict["wer"], strict["normalized_wer"]) == (pytest.approx(100, abs=10), plain["wer"])
    summary = json.loads(harken_cli(*command, "--overwrite").out)
    assert (summary["wer"], summary["normalize"]) == (plain["wer"], "both")
    assert "ignoring case and punctuation" in (tmp_path / "report/report.html").read_text()
    assert records[0]["text"] in (tmp_path / "report/ref.txt").read_text()
