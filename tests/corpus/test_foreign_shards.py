import gzip
import shutil

import pytest

from harken import corpus
from harken import streamdata as sd
from harken.errors import ShardError
from tests.archives import archive, members, sound, write_shards


def levels(folder):
    """Each id with the level of its samples, as the loader delivers them."""
    batches = sd.ShardLoader(folder, [], collate=sd.placeholder())
    return {each["fname"]: int(each["wav"][0, 0] * 32768) for batch in batches for each in batch}


@pytest.mark.parametrize("given", ["folder", "pattern", "glob", "list"])
def test_foreign_shards_are_indexed_where_they_are_and_move_with_the_index(tmp_path, given):
    folder = tmp_path / "here/tars"
    folder.parent.mkdir()
    pattern, keys = write_shards(folder, [3, 2])
    (folder / "1.tar").write_bytes(gzip.compress((folder / "1.tar").read_bytes()))
    (tmp_path / "here/data.list").write_bytes(b"tars/0.tar\r\n\r\ntars/1.tar\r\n")
    before = [path.read_bytes() for path in sorted(folder.iterdir())]
    source = {
        "folder": folder,
        "pattern": pattern,
        "glob": f"{folder}/*.tar",
        "list": tmp_path / "here/data.list",
    }[given]
    assert corpus.prepare(source, tmp_path / "here/index").used == 5
    assert not list((tmp_path / "here/index").glob("*.tar"))
    assert [path.read_bytes() for path in sorted(folder.iterdir())] == before
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert levels(tmp_path / "there/index") == dict(zip(keys, [0, 1, 2, 0, 1], strict=True))
    assert corpus.inspect(tmp_path / "there/index")["problems"] == []


def test_a_failed_try_in_place_never_deletes_the_shards(tmp_path):
    good, shard = archive(members("abc")), tmp_path / "shard-000000.tar"
    shard.write_bytes(good[:9000])
    with pytest.raises(ShardError, match="after 'a'"):
        corpus.prepare(tmp_path, tmp_path)
    shard.write_bytes(good)
    assert corpus.prepare(tmp_path, tmp_path).used == 3
    assert shard.read_bytes() == good and levels(tmp_path) == {"a": 0, "b": 1, "c": 2}


@pytest.mark.parametrize("repack", [False, True])
def test_bad_samples_and_ids_repeated_across_shards_are_named(tmp_path, repack):
    bad = [("mute.wav", sound(1)), ("lost.txt", b"x"), ("cut.txt", b"x"), ("cut.wav", b"RIFF")]
    told = [("j.json", b'{"text": "hi", "speaker": 4}'), ("j.wav", sound(9))]
    (tmp_path / "0.tar").write_bytes(archive([*members("ab"), *bad]))
    (tmp_path / "1.tar").write_bytes(archive([*members("ca"), *told]))
    tally = corpus.prepare(tmp_path, tmp_path / "out", max_skipped=1, repack=repack)
    assert {id: reason for id, reason, _ in tally.problems} == {
        "mute": "missing transcript",
        "lost": "missing audio",
        "cut": "damaged audio",
        "a": "duplicate id",
    }
    assert levels(tmp_path / "out") == {"a": 0, "b": 1, "c": 0, "j": 9}
    assert (tmp_path / "out/shard-000000.tar").exists() == repack


def test_inspect_goes_on_after_a_cut_shard(tmp_path):
    write_shards(tmp_path, [3, 2])
    (tmp_path / "0.tar").write_bytes((tmp_path / "0.tar").read_bytes()[:9000])
    facts = corpus.inspect(tmp_path)
    assert facts["utterances"] == 3 and "after 's0u0'" in facts["problems"][0]["detail"]


def test_an_index_goes_beside_a_list_and_other_files(tmp_path):
    write_shards(tmp_path, [2])
    (tmp_path / "data.list").write_text("0.tar")
    (tmp_path / "shard-000000.jsonl").write_text("mine")
    assert corpus.prepare(tmp_path / "data.list", tmp_path).used == 2
    assert (tmp_path / "shard-000000.jsonl").read_text() == "mine"


def test_an_archive_does_not_hide_the_recordings_beside_it(tmp_path, harken_cli):
    write_shards(tmp_path, [3])
    (tmp_path / "a.wav").write_bytes(sound(1))
    (tmp_path / "a.txt").write_text("hi")
    done = harken_cli("inspect", tmp_path)
    assert "1 usable of 1" in done.out and "0.tar" in done.err


def test_audio_in_a_dotted_field_finds_its_transcript(tmp_path):
    files = [
        ("a.audio.flac", sound(3, "FLAC")),
        ("a.txt", b"x"),
        ("b.txt", b"x"),
        ("b.z.wav", sound(4)),
    ]
    (tmp_path / "0.tar").write_bytes(archive([*files, *members("c"), ("c.d.wav", sound(5))]))
    tally = corpus.prepare(tmp_path, tmp_path, max_skipped=1)
    assert levels(tmp_path) == {"a": 3, "b": 4, "c": 0}
    assert [problem[:2] for problem in tally.problems] == [("c.d", "missing transcript")]
