import gzip
import json
import tarfile
import tracemalloc

import numpy as np
import pytest
import webdataset

from harken import corpus
from harken import streamdata as sd
from harken.errors import DataError, ShardError, UtteranceError
from tests.archives import archive, keys_of, members, sound, write_shards


@pytest.fixture
def read(tmp_path):
    def read(data, *arguments, **options):
        (tmp_path / "a.tar").write_bytes(data)
        return list(sd.tarfile_samples([{"url": str(tmp_path / "a.tar")}], *arguments, **options))

    return read


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_header_form_gives_ids_with_dots_and_long_names_back(read, format, mode):
    keys = ["a", "a.b", "a.c", "1.5s.x", "with space", "50%25", "né/" + "deep/" * 25 + "x"]
    keys += [] if format == tarfile.USTAR_FORMAT else ["long" * 70]
    samples = read(archive(members(keys, "flac"), format, mode))
    assert keys_of(samples) == [sample["fname"] for sample in samples] == keys
    for number, sample in enumerate(samples):
        assert (sample["txt"], sample["sample_rate"], sample["wav"].shape) == (
            f"w{number}",
            8000,
            (1, 400),
        )
        assert (sample["wav"] == number / 32768).all()


def test_what_webdataset_writes_is_read_with_its_dotted_fields(tmp_path):
    fields = {"a.json": {"x": 1}, "cls": 3, "meta.npy": np.arange(2), "txt": "hi", "words.txt": "w"}
    fields |= {"flac": sound(5, "FLAC"), "note.txt.gz": "z"}
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for key in ("k1", "dir/k2"):
            writer.write({"__key__": key} | fields)
    samples = list(sd.WebDataset(tmp_path / "a.tar").decode())
    assert keys_of(samples) == ["k1", "dir/k2"]
    del fields["flac"]
    for sample in samples:
        np.testing.assert_equal({name: sample[name] for name in fields}, fields)


def test_macos_files_and_folders_are_not_samples(read):
    files = [(f"{prefix}{name}", data) for name, data in members("ab") for prefix in ("./._", "./")]
    samples = read(
        archive([(".DS_Store", b"x"), *files, ("__MACOSX/a.txt", b"x"), ("README", b"")])
    )
    assert [(each["__key__"], each["txt"], "wav" in each) for each in samples] == [
        ("a", "w0", True),
        ("b", "w1", True),
    ]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_shard_cut_at_any_byte_never_passes_and_gives_only_whole_samples(read, zipped):
    data = archive(
        [(f"{key}.{field}", b"x") for key in "ab" for field in ("bin", "txt")], tarfile.USTAR_FORMAT
    )
    data = data[: 10 * 512]  # to the end of the two zero blocks
    data = gzip.compress(data) if zipped else data
    assert keys_of(read(data)) == ["a", "b"]
    for length in range(len(data)):
        errors = []
        samples = read(data[:length], lambda error, errors=errors: errors.append(error) or True)
        assert len(errors) == 1 and isinstance(errors[0], ShardError) and "a.tar" in str(errors[0])
        assert all(sample["bin"] == b"x" and sample["txt"] == "x" for sample in samples)
        assert not samples or f"after {samples[-1]['__key__']!r}" in str(errors[0])


def test_any_damage_to_a_header_is_an_error_that_names_shard_and_key(read):
    data, header = archive(members("abc"), tarfile.USTAR_FORMAT), 2 * (1024 + 1536) + 1024
    for place in range(header, header + 512):
        damaged = bytearray(data)
        damaged[place] ^= 0x11
        if place != header + 155:  # the space after the checksum's end means nothing
            with pytest.raises(ShardError, match=r"a\.tar has a damaged header.*after 'b'"):
                read(damaged)
    for blocks in (1, 3):
        with pytest.raises(ShardError, match="wiped header"):
            read(data[: header - 1024] + bytes(512 * blocks) + data[header - 1024 + 512 * blocks :])


def test_random_damage_gives_samples_or_our_errors(read):
    random, data = np.random.default_rng(0), archive(members(["a", "é" * 99, "c"]))
    for _ in range(300):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(0, 14000, 4)] = random.integers(0, 256, 4)
        tally = corpus.Tally()
        samples = read(damaged.tobytes(), tally.skip)
        assert len(samples) >= 3 or tally.problems


def test_one_bad_member_costs_one_sample(read):
    files = dict(members("abcde", "flac")) | {"b.flac": sound(1, "FLAC")[:60], "d.txt": b"\xff"}
    data, tally = archive(files.items()), corpus.Tally()
    assert keys_of(read(data, tally.skip)) == ["a", "c", "e"]
    assert [problem[:2] for problem in tally.problems] == [
        ("b", "damaged audio"),
        ("d", "unreadable transcript"),
    ]
    assert keys_of(read(data, sd.ignore_and_stop)) == ["a"]
    with pytest.warns(UserWarning, match=r"'b'.*a\.tar"):
        assert keys_of(read(data, sd.warn_and_stop)) == ["a"]
    with pytest.warns(UserWarning):
        assert len(read(data, sd.warn_and_continue)) == 3
    with pytest.raises(UtteranceError, match=r"'b'.*a\.tar"):
        read(data)


def test_a_missing_transcript_is_named_where_one_is_needed(read):
    samples = read(archive([("a.wav", sound(1))]))
    with pytest.raises(UtteranceError, match=r"'a'.*a\.tar has no 'txt'"):
        list(sd.audio_tokenize({})(samples))


def test_a_member_past_the_limit_is_refused_unread(read):
    huge = tarfile.TarInfo("big.wav")
    huge.size = 2**40
    with pytest.raises(UtteranceError, match=r"'big'.*the limit is 1,073,741,824"):
        read(huge.tobuf(tarfile.GNU_FORMAT))
    data = archive([*members("a"), ("b.bin", bytes(30_000_000)), *members("bc")], mode="w:gz")
    read(archive(members("a")))  # loads the kernels, which take memory of their own
    tracemalloc.start()
    samples = read(data, sd.ignore_and_continue, max_member_bytes=10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert keys_of(samples) == ["a", "c"] and peak < 8_000_000


def test_pipes_give_the_same_samples_without_a_shell(tmp_path):
    pattern, keys = write_shards(tmp_path, [3, 2])
    assert keys_of(sd.WebDataset(f"pipe:cat {pattern} | gzip")) == keys
    with pytest.raises(ShardError, match="status 3: oops"):
        list(sd.WebDataset(f"pipe:sh -c 'cat {tmp_path}/0.tar; echo oops >&2; exit 3'"))
    with pytest.raises(ShardError, match="needs a shell"):
        list(sd.WebDataset(f"pipe:cat {tmp_path}/0.tar; touch {tmp_path}/ran"))
    (tmp_path / "0.tar").rename(tmp_path / "$(touch ran).tar")
    assert len(list(sd.WebDataset(tmp_path / "$(touch ran).tar"))) == 3
    assert not (tmp_path / "ran").exists()


def test_a_command_in_a_list_runs_only_when_allowed(tmp_path):
    write_shards(tmp_path, [2])
    command = f"pipe:cat {tmp_path}/0.tar"
    (tmp_path / "data.list").write_text(command)
    (tmp_path / "mix.yaml").write_text(json.dumps({"datasets": [{"shards": command}]}))
    with pytest.raises(DataError, match="allow-commands"):
        sd.WebDataset(tmp_path / "mix.yaml")
    with pytest.raises(DataError, match="allow-commands"):
        corpus.prepare(tmp_path / "data.list", tmp_path / "out")
    assert (
        len(list(sd.WebDataset(sd.MultiShardSample(tmp_path / "mix.yaml", allow_commands=True))))
        == 2
    )
    assert corpus.prepare(tmp_path / "data.list", tmp_path / "out", allow_commands=True).used == 2
    assert "pipe" not in (tmp_path / "out/index.json").read_text()
