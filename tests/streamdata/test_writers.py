import io
import subprocess
import sys
import tarfile
import time

import numpy as np
import pytest
import soundfile
import torch
import webdataset

from harken import streamdata as sd
from harken.errors import DataError
from tests.archives import keys_of, write_shards

SAMPLE = {"__key__": "k", "txt": "é", "cls": 3, "json": {"a": [1]}, "npy": np.eye(2), "_note": "x"}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_webdataset_reads_what_is_written_and_the_bytes_never_vary(tmp_path, name, monkeypatch):
    written = []
    for now in (1e9, 2e9):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        with sd.TarWriter(tmp_path / name) as writer:
            size = writer.write(SAMPLE | {"npz": {"a": np.arange(3)}})
        written.append((tmp_path / name).read_bytes())
    assert written[0] == written[1] and written[0].startswith(b"\x1f\x8b") == name.endswith("gz")
    (sample,) = webdataset.WebDataset(str(tmp_path / name), shardshuffle=False).decode()
    np.testing.assert_equal(sample | SAMPLE, sample | {"_note": "x"})
    with tarfile.open(tmp_path / name) as tar:
        assert tar.getnames() == ["k.cls", "k.json", "k.npy", "k.npz", "k.txt"]
        assert {(each.uname, each.gname, each.mode) for each in tar} == {
            ("bigdata", "bigdata", 0o444)
        }
        assert sum(each.size for each in tar) == size


def test_samples_can_be_written_as_they_were_read(tmp_path):
    samples = list(sd.WebDataset(write_shards(tmp_path, [4])[0]))
    keys = ["a", "a.b", "dir/with space", "é" * 200]
    with sd.TarWriter(tmp_path / "copy.tar") as writer:
        for key, sample in zip(keys, samples, strict=True):
            writer.write(sample | {"__key__": key, "fname": key})
    copies = list(sd.WebDataset(tmp_path / "copy.tar"))
    assert keys_of(copies) == keys
    assert all(torch.equal(a["wav"], b["wav"]) for a, b in zip(samples, copies, strict=True))


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"txt": "a"}, "__key__"),
        ({"__key__": "._a", "txt": "a"}, r"'\._a' would not come back"),
        ({"__key__": "first", "txt": "a"}, "same key"),
        ({"__key__": "a", "txt": "a", "odd": 1.5}, "'a'.*'odd'"),
        ({"__key__": "a", "wav": np.zeros(3)}, "sample_rate"),
    ],
)
def test_a_bad_sample_is_refused_by_name_and_no_shard_appears(tmp_path, sample, message):
    with pytest.raises(DataError, match=message), sd.TarWriter(tmp_path / "a.tar") as writer:
        writer.write({"__key__": "first", "txt": "a"})
        writer.write(sample)
    assert not list(tmp_path.iterdir())


def test_an_open_file_stays_open_and_encoders_can_be_given():
    stream = io.BytesIO()
    with sd.TarWriter(
        stream, encoder={"odd": lambda value: b"%f" % value}, keep_meta=True
    ) as writer:
        writer.write({"__key__": "a", "odd": 1.5, "_note": "x"})
    with tarfile.open(fileobj=io.BytesIO(stream.getvalue())) as tar:
        assert {each.name: tar.extractfile(each).read() for each in tar} == {
            "a._note": b"x",
            "a.odd": b"1.500000",
        }


@pytest.mark.parametrize("limit", [{"maxcount": 2}, {"maxsize": 10}])
def test_shards_are_whole_before_post_and_unseen_until_then(tmp_path, limit):
    finished = {}

    def post(path):
        finished[path[-5:]] = keys_of(sd.WebDataset(path))

    with sd.ShardWriter(tmp_path / "%d.tar", post=post, start_shard=3, **limit) as writer:
        for key in "abcde":
            writer.write({"__key__": key, "txt": "12345"})
            assert len(list(tmp_path.glob("[!.]*"))) == len(finished)
    assert finished == {"3.tar": ["a", "b"], "4.tar": ["c", "d"], "5.tar": ["e"]}


def test_dots_in_keys_and_fields_come_back_exactly(tmp_path):
    samples = [{"__key__": key, "txt": key} for key in ("a", "a.1", "a.2")]
    samples.append({"__key__": "b", "in.bin": b"1", "out.bin": b"2"})
    with sd.TarWriter(tmp_path / "a.tar") as writer:
        for sample in samples:
            writer.write(sample)
    with webdataset.TarWriter(str(tmp_path / "theirs.tar")) as writer:
        writer.write(samples[-1])
    read_back = [
        *sd.WebDataset(tmp_path / "a.tar"),
        *sd.WebDataset(tmp_path / "theirs.tar", first_dot=True),
    ]
    for each in read_back:
        del each["fname"], each["__url__"]
    assert read_back == [*samples, samples[-1]]


def test_loud_audio_is_not_clipped(tmp_path):
    with sd.TarWriter(tmp_path / "a.tar") as writer:
        writer.write({"__key__": "a", "wav": np.full((50, 1), 1.5), "sample_rate": 8000})
    with tarfile.open(tmp_path / "a.tar") as tar:
        assert soundfile.read(tar.extractfile("a.wav"))[0].tolist() == [1.5] * 50


def test_a_writer_that_is_never_closed_keeps_its_last_shard(tmp_path):
    code = """
from harken import streamdata as sd
shards = sd.ShardWriter("%d.tar", maxcount=2, post=print)
for key in "abc":
    shards.write({"__key__": key, "txt": "hi"})
sd.TarWriter("dropped.tgz").write({"__key__": "d", "txt": "hi"})
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == ["0.tar", "1.tar"]
    assert keys_of(sd.WebDataset(sorted(tmp_path.iterdir()))) == list("abcd")
    crashing = code.replace('"abc"', '"xyz"').replace(
        'sd.TarWriter("dropped.tgz")', "1 / 0; shards"
    )
    subprocess.run([sys.executable, "-c", crashing], cwd=tmp_path, capture_output=True)
    assert keys_of(sd.WebDataset(sorted(tmp_path.iterdir()))) == list("xycd")
