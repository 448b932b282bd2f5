import hashlib
import json
import tarfile

import numpy as np
import pytest
import soundfile
import webdataset

from harken import corpus, files
from harken.corpus.clips import ClipLoader
from harken.errors import DataError
from tests.archives import archive, members
from tests.tones import read_manifest, say, write_corpus, write_manifest

AWKWARD_IDS = ["a.b.c", "a.b", "with space", "../up/over", "__meta__", "naïve%2E", "long" * 60]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def test_webdataset_reads_our_shards_and_ids_come_back_unchanged(tmp_path):
    manifest = write_corpus(tmp_path, len(AWKWARD_IDS))
    records = [
        each | {"id": id} for each, id in zip(read_manifest(manifest), AWKWARD_IDS, strict=True)
    ]
    corpus.prepare(write_manifest(manifest, records), tmp_path / "out", shard_size=3)
    shards = sorted(map(str, (tmp_path / "out").glob("*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=False)
    assert [
        (json.loads(each["json"])["id"], each["txt"].decode(), each["wav"]) for each in samples
    ] == [
        (each["id"], each["text"], (tmp_path / each["audio_filepath"]).read_bytes())
        for each in records
    ]
    assert [each.id for each in corpus.read(tmp_path / "out")] == AWKWARD_IDS
    for shard in shards:
        with tarfile.open(shard) as archive:
            assert not any("/" in name for name in archive.getnames())


def test_the_index_gives_true_places_and_checksums(tmp_path, tones):
    corpus.prepare(tones.dev, tmp_path, shard_size=5)
    index = json.loads((tmp_path / "index.json").read_text())
    assert (index["format"], [shard["utterances"] for shard in index["shards"]]) == (1, [5, 5, 2])
    for shard in index["shards"]:
        path = tmp_path / shard["name"]
        assert shard["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        with tarfile.open(path) as archive:
            for row in read_manifest(path.with_suffix(".harken.jsonl")):
                member = archive.getmember(row["id"] + ".wav")
                assert (row["offset"], row["size"]) == (member.offset_data, member.size)


def test_the_bytes_do_not_depend_on_the_jobs(tmp_path, tones):
    for jobs in (1, 3):
        corpus.prepare(tones.train, tmp_path / str(jobs), jobs=jobs, shard_size=7)
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


def test_too_many_faults_leave_no_index_and_a_second_try_works(tmp_path):
    manifest, out = write_corpus(tmp_path / "wav", 4), tmp_path / "out"
    (tmp_path / "wav/u2.wav").unlink()
    with pytest.raises(DataError, match=r"(?s)4 read = 3 used \+ 1 skipped.*u2"):
        corpus.prepare(manifest, out, shard_size=1)
    assert contents(out) == {}
    assert corpus.prepare(manifest, out, max_skipped=0.25).used == 3
    assert len(list(out.glob("*.tar"))) == 1
    assert [row["id"] for row in read_manifest(out / "skipped.jsonl")] == ["u2"]


def test_a_folder_with_anything_in_it_is_left_alone(tmp_path, tones):
    (tmp_path / "shard-000000.tar").write_text("precious")
    with pytest.raises(DataError, match="not empty"):
        corpus.prepare(tones.dev, tmp_path)
    assert contents(tmp_path) == {"shard-000000.tar": b"precious"}


def test_a_killed_try_is_cleared_but_not_what_was_put_there_since(tmp_path, tones):
    corpus.prepare(tones.dev, tmp_path, shard_size=5)
    (tmp_path / "index.json").rename(tmp_path / ".unfinished")
    assert corpus.prepare(tones.dev, tmp_path).used == 12
    assert len(list(tmp_path.glob("*.tar"))) == 1
    (tmp_path / "index.json").rename(tmp_path / ".unfinished")
    (tmp_path / "shard-000001.tar").write_bytes(theirs := archive(members("ab")))
    with pytest.raises(DataError, match="not empty"):
        corpus.prepare(tones.dev, tmp_path)
    assert contents(tmp_path)["shard-000001.tar"] == theirs


def test_a_killed_try_does_not_cost_the_shards_that_are_being_read(tmp_path, tones):
    corpus.prepare(tones.dev, tmp_path, shard_size=5)
    (tmp_path / "index.json").rename(tmp_path / ".unfinished")
    with pytest.raises(DataError, match="not empty"):
        corpus.prepare(f"{tmp_path}/*.tar", tmp_path, repack=True)
    assert corpus.prepare(tmp_path, tmp_path).used == 12


def test_half_a_corpus_does_not_pass_for_shards_without_an_index(tmp_path, tones):
    def look(_):
        with pytest.raises(DataError, match="not packed to the end"):
            corpus.prepare(tmp_path / "half", tmp_path / "index")

    corpus.prepare(tones.dev, tmp_path / "half", shard_size=5, jobs=1, on_progress=look)


def test_two_writers_cannot_share_a_folder(tmp_path, tones, monkeypatch):
    monkeypatch.setattr(files.locks, "LOCK_WAIT_SECONDS", 0)
    with files.locked(tmp_path), pytest.raises(DataError, match="Another process"):
        corpus.prepare(tones.dev, tmp_path)


def test_one_flipped_byte_costs_one_named_utterance(tmp_path, tones):
    corpus.prepare(tones.dev, tmp_path)
    data = bytearray((tmp_path / "shard-000000.tar").read_bytes())
    data[read_manifest(tmp_path / "shard-000000.harken.jsonl")[3]["offset"] + 500] ^= 1
    (tmp_path / "shard-000000.tar").write_bytes(data)
    facts = corpus.inspect(tmp_path)
    assert facts["utterances"] == 11
    assert [problem["id"] for problem in facts["problems"]] == ["u3", "shard-000000.tar"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("index.json", '{"format": 2}', "version is 2.*upgrade"),
        ("index.json", '{"format": 1, "sha', "damaged"),
        ("shard-000000.harken.jsonl", "", r"000000\.harken\.jsonl is damaged"),
    ],
)
def test_a_damaged_or_newer_index_is_refused(tmp_path, tones, name, text, message):
    corpus.prepare(tones.dev, tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        list(corpus.read(tmp_path))


def test_a_shard_has_the_bytes_that_tarfile_writes(tmp_path, tones):
    corpus.prepare(tones.dev, tmp_path)
    with tarfile.open(path := tmp_path / "shard-000000.tar") as ours:
        for member in ours:
            assert path.read_bytes()[member.offset : member.offset_data] == member.tobuf()


def test_flac_that_is_damaged_anywhere_is_packed_right_or_not_at_all(tmp_path):
    samples, random = (20000 * say("do re")).astype(np.int16), np.random.default_rng(0)
    soundfile.write(path := tmp_path / "a.flac", samples, 8000)
    good, refused = path.read_bytes(), 0
    for at in [None, *random.integers(42, len(good), 40)]:
        path.write_bytes(good if at is None else good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :])
        clip = ClipLoader().load(corpus.Utterance(id="a", text="", source=path))
        refused += isinstance(clip, corpus.Problem)
        assert isinstance(clip, corpus.Problem) or np.array_equal(clip.samples[:, 0], samples)
    assert 30 < refused < 41
