import random

import pytest

from harken import corpus
from harken.corpus import Utterance
from harken.corpus.splitting import assign, shares_of
from harken.errors import DataError
from tests.corpus.test_packing import contents
from tests.tones import write_corpus


@pytest.mark.parametrize("seed", range(20))
def test_every_part_gets_whole_speakers_near_its_share_in_any_order(seed):
    draw, shares = random.Random(seed), shares_of([80, 10, 10])
    sizes = [draw.choice([1, 5, 40]) for _ in range(draw.choice([3, 4, 200]))]
    items = [
        Utterance(id=f"{n}-{at}", text="a", source=None, speaker=f"s{n}")
        for n, size in enumerate(sizes)
        for at in range(size)
    ]
    parts = [*map(assign(items, shares, "it"), items)]
    assert parts == [*map(assign(items[::-1], shares, "it"), items)]
    assert len({(each.speaker, part) for each, part in zip(items, parts, strict=True)}) == len(
        sizes
    )
    for part, share in shares.items():
        assert part in parts
        assert len(sizes) < 200 or parts.count(part) / len(parts) == pytest.approx(share, abs=0.02)


def test_the_command_writes_three_corpora_and_can_be_repeated(tones, harken_cli, tmp_path):
    command = "prepare", tones.train, tmp_path, "--split", "80,10,10"
    assert "120 read = 120 used" in harken_cli(*command).out
    speakers = [
        {each.speaker for each in corpus.read(tmp_path / part)} for part in ("train", "dev", "test")
    ]
    assert [*map(len, speakers), len(set.union(*speakers))] == [10, 1, 1, 12]
    before = contents(tmp_path / "dev")
    assert "120 read = 120 used" in harken_cli(*command).out
    assert "prepared already" in harken_cli(*command[:-1], "50,25,25", status=1).err
    assert "Give the shares" in harken_cli(*command[:-1], "9,1", status=1).err
    assert (
        "too few"
        in harken_cli("prepare", tmp_path / "dev", tmp_path / "x", "--split", "1,1,0", status=1).err
    )
    assert contents(tmp_path / "dev") == before


def test_the_share_of_faults_is_that_of_the_whole_and_no_part_is_added_later(tmp_path):
    manifest = write_corpus(tmp_path / "wav", 60)
    corpus.prepare(manifest, tmp_path / "first", split=(90, 0, 10))
    with pytest.raises(DataError, match="prepared already"):
        corpus.prepare(manifest, tmp_path / "first", split=(90, 5, 5))
    assert not (tmp_path / "first/dev").exists()
    for each in list(corpus.read(tmp_path / "first/test"))[:3]:
        (tmp_path / f"wav/{each.id}.wav").unlink()
    assert corpus.prepare(manifest, tmp_path / "second", split=(90, 0, 10)).used == 57
