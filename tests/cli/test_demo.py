import re
from importlib import resources

import pytest

from harken import corpus

CORPUS = resources.files("harken") / "demo_corpus"


def test_the_demo_corpus_is_small_and_shares_no_voice_between_sets():
    assert sum(path.stat().st_size for path in CORPUS.iterdir()) <= 3_000_000
    sets = [
        {each.speaker for each in corpus.read(CORPUS / f"{name}.jsonl")}
        for name in ("train", "dev", "test")
    ]
    assert len(set.union(*sets)) == sum(map(len, sets)) > 20


@pytest.mark.full
def test_the_demo_ends_under_ten_per_cent(harken_cli, tmp_path):
    printed = harken_cli("demo", "--out", tmp_path).out
    assert float(re.search(r"WER ([\d.]+) %", printed)[1]) < 10
    assert "train u2-small" in printed and (tmp_path / "test/report.html").exists()
