import multiprocessing
import os
import shutil
import time
from urllib.parse import quote

import boto3
import pytest
import s3fs
from moto.server import ThreadedMotoServer

import harken
from harken import corpus
from harken import streamdata as sd
from harken.corpus import packing
from harken.errors import ConfigError, DataError, ShardError, UnreachableError
from harken.shards import storage
from tests.archives import archive, keys_of, members, write_shards
from tests.tones import TINY

KEYS = list("abcdefgh")
SHARD = archive(members(KEYS))
FBANK = [sd.audio_compute_fbank(23)]


@pytest.fixture
def url(server):
    server.files["/a.tar"] = SHARD
    return f"{server.url}/a.tar"


def ids_of(loader):
    return sorted(id for batch in filter(None, loader) for id in batch.ids)


def eventually(condition):
    for _ in range(1000):
        if condition():
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_link_that_always_drops_goes_on_at_the_very_byte(server, url, mode):
    data = server.files["/a.tar"] = archive(members(KEYS), mode=mode)
    server.always = ("drop", 199)
    assert keys_of(sd.WebDataset(url)) == KEYS
    assert [start for _, start in server.requests] == list(range(0, len(data), 199))


def test_stalls_passing_errors_and_a_server_without_ranges_are_overcome(server, url, monkeypatch):
    monkeypatch.setenv("HARKEN_TIMEOUT", "0.5")
    server.faults, server.ranges = [503, ("stall", 5000), 429, ("drop", 9000)], False
    assert keys_of(sd.WebDataset(url)) == KEYS


@pytest.mark.parametrize(
    ("faults", "always", "message", "requests"),
    [
        ([("drop", 12000)], ("stall", 0), r"a\.tar: .*timed out.*after 'b'", 3),
        ([("drop", 12000)], 500, r"a\.tar: .*500.*3 tries.*after 'b'", 3),
        ([], 404, r"a\.tar does not exist", 1),
        ([], 403, r"a\.tar: .*403", 1),
        ([("replace", 12000)], None, "changed while it was being read", 2),
    ],
)
def test_a_lasting_fault_ends_in_an_error_not_a_hang(
    server, url, monkeypatch, faults, always, message, requests
):
    monkeypatch.setenv("HARKEN_TIMEOUT", "0.3")
    server.faults, server.always = faults, always
    with pytest.raises(ShardError, match=message):
        list(sd.WebDataset(url))
    assert len(server.requests) == requests


def test_a_drop_that_http_cannot_see_is_caught_and_a_signature_is_not_shown(server):
    server.files["/a.tar?sig=secret"], server.lengths, server.always = SHARD, False, ("drop", 8192)
    with pytest.raises(ShardError, match="cut short") as error:
        list(sd.WebDataset(f"{server.url}/a.tar?sig=secret"))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("cache_size", [0, -1])
def test_the_next_shard_is_fetched_ahead_and_no_further(server, tmp_path, cache_size):
    server.files = {f"/{number}.tar": SHARD for number in range(3)}
    samples = iter(
        sd.WebDataset(server.url + "/{0..2}.tar", cache_size=cache_size, cache_dir=tmp_path)
    )
    next(samples)
    assert eventually(lambda: sorted(server.requests) == [("/0.tar", 0), ("/1.tar", 0)])
    assert len(list(samples)) == 23


def cached(urls, folder, **options):
    return keys_of(sd.cached_tarfile_samples(sd.SimpleShardList(urls), cache_dir=folder, **options))


def test_the_cache_is_keyed_by_the_whole_url(server, tmp_path):
    paths = ["/x/a.tar", "/y/a.tar", "/x/a.tar?v=2"]
    server.files = {path: archive(members([key])) for path, key in zip(paths, "abc", strict=True)}
    pattern, keys = write_shards(tmp_path / "local", [1, 1])
    urls = [*(server.url + path for path in paths), f"pipe:cat {pattern}"]
    assert cached(urls, tmp_path / "c") == cached(urls, tmp_path / "c") == [*"abc", *keys]
    assert len(server.requests) == 3


def test_the_cache_keeps_no_bad_download_and_serves_no_damaged_entry(server, url, tmp_path):
    server.files["/a.tar"] = SHARD[:9000]
    with pytest.raises(ShardError, match="cut short"):
        cached(url, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".locks"]
    server.files["/a.tar"] = SHARD
    cached(url, tmp_path)
    (entry,) = tmp_path.glob("*.shard")
    entry.write_bytes(SHARD.replace(b"w3", b"w9"))
    assert cached(url, tmp_path) == KEYS and entry.read_bytes() == SHARD


def test_the_cache_evicts_what_was_used_longest_ago_and_only_its_own(server, tmp_path):
    server.files = {f"/{number}.tar": SHARD for number in range(3)}
    (tmp_path / "mine.tar").write_text("not a tar file")
    with pytest.raises(ShardError):
        cached(tmp_path / "mine.tar", tmp_path, always=True)
    for number in (0, 1, 0, 2, 0, 1):
        cached(f"{server.url}/{number}.tar", tmp_path, cache_size=2.5 * len(SHARD))
        time.sleep(0.02)  # files' times are coarse
    assert [path for path, _ in server.requests] == ["/0.tar", "/1.tar", "/2.tar", "/1.tar"]
    assert len(list(tmp_path.glob("*.shard"))) == 2 and (tmp_path / "mine.tar").exists()


@pytest.mark.parametrize("size", [-1, 1])
def test_processes_share_the_cache_even_while_it_evicts(server, tmp_path, size):
    server.files = {f"/{number}.tar": SHARD for number in range(4)}
    with multiprocessing.get_context("fork").Pool(4) as pool:
        arguments = (server.url + "/{0..3}.tar", tmp_path), {"cache_size": size}
        results = [pool.apply_async(cached, *arguments) for _ in range(8)]
        assert [result.get(60) for result in results] == [KEYS * 4] * 8
    assert len(server.requests) == 4 if size < 0 else len(list(tmp_path.glob("*.shard"))) <= 1


def test_lru_cleanup_deletes_the_oldest_of_its_own_until_the_rest_fit(tmp_path):
    names = ["mine.shard", *(f"{digit * 32}-{digit * 16}.shard" for digit in "bca")]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (age, age))
    sd.lru_cleanup(tmp_path, 19, os.path.getmtime)
    assert {path.name for path in tmp_path.iterdir()} == {names[0], names[-1]}
    assert sd.pipe_cleaner("pipe:curl -s 'https://h/a.tar' | cat") == "https://h/a.tar"
    assert sd.pipe_cleaner("a.tar") == "a.tar"


@pytest.mark.parametrize("workers", [0, 2])
def test_indexed_shards_go_to_a_server_and_come_back_once_each(server, tones, own_cache, workers):
    folder = f"{server.url}/set"
    corpus.prepare(tones.test, folder, shard_size=4, jobs=1)
    with pytest.raises(DataError, match="prepared already"):
        corpus.prepare(tones.dev, folder)
    server.requests.clear()
    loader = sd.ShardLoader(folder, FBANK, window_shards=2, workers=workers)
    assert ids_of(loader) == sorted(f"u{number}" for number in range(20))
    for entry in own_cache.glob("*.shard"):
        entry.write_bytes(entry.read_bytes().replace(b"WAVE", b"EVAW"))
    assert sum(path.endswith(".tar") for path, _ in server.requests) == 5
    assert len(ids_of(loader)) == 20


def test_a_wrong_remote_shard_is_skipped_by_name_and_a_dead_server_stops(
    server, tones, monkeypatch
):
    corpus.prepare(tones.test, server.url, shard_size=10, jobs=1)
    server.files["/shard-000001.tar"] = server.files["/shard-000000.tar"]
    with pytest.raises(DataError, match=r"More than 20% .* max_skipped"):
        list(sd.ShardLoader(server.url, FBANK))
    loader = sd.ShardLoader(server.url, FBANK, max_skipped=0.5)
    assert len(ids_of(loader)) == len(loader.tally.problems) == 10
    assert "shard-000001.tar differs from its index" in loader.tally.problems[0].detail
    assert corpus.inspect(server.url, jobs=1)["problems"][-1]["id"] == "shard-000001.tar"
    monkeypatch.setenv("HARKEN_CACHE_SIZE", "1000")
    with pytest.raises(ConfigError, match="HARKEN_CACHE_SIZE"):
        list(loader)
    monkeypatch.delenv("HARKEN_CACHE_SIZE")
    corpus.prepare(tones.dev, f"{server.url}/other", jobs=1)
    loader = sd.ShardLoader(f"{server.url}/other", FBANK, workers=1)
    server.files["/other/shard-000000.tar"] = 503
    with pytest.raises(UnreachableError, match=r"^http://.*/other/shard-000000\.tar: .*tries"):
        list(loader)
    loader.stop_workers()


def test_packing_to_a_server_replaces_only_its_own_failed_try(server, tones):
    server.files["/shard-000001.tar"] = SHARD
    for _ in range(2):
        with pytest.raises(DataError, match="not empty"):
            corpus.prepare(tones.dev, server.url, shard_size=5, jobs=1)
    assert server.files.pop("/shard-000001.tar") == SHARD
    assert corpus.prepare(tones.dev, server.url, shard_size=5, jobs=1).used == 12


def test_an_upload_is_tried_again(server):
    server.faults = [503]
    with sd.TarWriter(f"{server.url}/up.tgz") as writer:
        writer.write({"__key__": "a", "txt": "hi"})
    assert keys_of(sd.WebDataset(f"{server.url}/up.tgz")) == ["a"]


def test_preparing_to_a_server_goes_on_where_it_stopped(server, tones, monkeypatch):
    written, write = [], packing._pack

    def pack(url, items):
        written.append(url[-5])
        if written == list("0123"):
            raise KeyboardInterrupt
        return write(url, items)

    monkeypatch.setattr(packing, "_pack", pack)
    with pytest.raises(KeyboardInterrupt):
        harken.corpus.prepare(tones.test, f"{server.url}/set", shard_size=4, jobs=1)
    del server.files["/set/shard-000000.tar"]
    server.files["/set/shard-000001.tar"] = server.files["/set/shard-000002.tar"]
    harken.corpus.prepare(tones.test, f"{server.url}/set", shard_size=4, jobs=1)
    facts = harken.corpus.inspect(f"{server.url}/set", jobs=1)
    assert written[4:] == list("0134") and (facts["utterances"], facts["problems"]) == (20, [])


def test_an_upload_follows_a_307_and_is_not_lost_to_a_303(server):
    server.faults, server.fault_headers = [307], {"Location": "/there"}
    storage.write_bytes(f"{server.url}/here", SHARD)
    assert server.files == {"/there": SHARD}
    server.faults = [303]
    with pytest.raises(ShardError, match="nothing was stored"):
        storage.write_bytes(f"{server.url}/here", b"other")


def test_retry_after_is_obeyed(server, url, monkeypatch):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    server.faults, server.fault_headers = [429], {"Retry-After": "7"}
    assert storage.read_bytes(url) == SHARD and 7 in pauses


@pytest.mark.parametrize("count", [3000, len(SHARD)])
def test_a_chunked_download_goes_on_where_it_broke(server, url, count):
    server.chunks, server.always = True, ("drop", count)
    assert storage.read_bytes(url) == SHARD
    assert server.requests[1] == ("/a.tar", count)


def test_the_names_in_an_index_are_percent_encoded(server, tones, tmp_path):
    corpus.prepare(tones.dev, tmp_path / "ours", jobs=1)
    (folder := tmp_path / "theirs").mkdir()
    (tmp_path / "ours/shard-000000.tar").rename(folder / "é #1? 100%.tar")
    corpus.prepare(folder, folder, jobs=1)
    server.files = {quote(f"/my set/{each.name}"): each.read_bytes() for each in folder.iterdir()}
    assert len(ids_of(sd.ShardLoader(f"{server.url}/my set", FBANK))) == 12


def test_403_may_mean_missing_when_writing_but_never_means_bad_data(server, tones):
    server.missing = 403  # as S3 answers whoever may not list the bucket
    assert corpus.prepare(tones.dev, f"{server.url}/set", shard_size=2, jobs=1).used == 12
    server.files["/set/shard-000003.tar"] = 403
    with pytest.raises(UnreachableError, match="credentials"):
        list(sd.ShardLoader(f"{server.url}/set", FBANK))
    with pytest.raises(UnreachableError, match="credentials"):
        list(corpus.read(f"{server.url}/absent"))
    before, server.always = server.files["/set/shard-000000.tar"], 403
    with pytest.raises(UnreachableError):
        corpus.prepare(tones.test, f"{server.url}/set", jobs=1)
    assert server.files["/set/shard-000000.tar"] == before


@pytest.mark.parametrize("name", ["set", "set/shard-00000{0..2}.tar"])
def test_a_run_whose_signature_expired_resumes_with_a_new_one(
    name, server, tones, harken_cli, tmp_path, own_cache
):
    def train(signature, steps, status=0):
        shutil.rmtree(own_cache, ignore_errors=True)
        corpora = "--train", f"{server.url}/{name}?sig={signature}", "--dev", tones.dev
        settings = *TINY, f"train.max_steps={steps}"
        return harken_cli(
            "train", "u2-small", *corpora, "--out", tmp_path, *settings, status=status
        )

    corpus.prepare(tones.test, f"{server.url}/set", shard_size=7, jobs=1)
    server.wants_query = "sig=old"
    train("old", 1)
    server.wants_query = "sig=new"
    assert "Renew your credentials" in train("old", 3, status=1).err
    assert "Resuming after step 1" in train("new", 3).err


@pytest.fixture
def bucket(monkeypatch):
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{moto.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    boto3.client("s3").create_bucket(Bucket="speech")
    yield "s3://speech"
    moto.stop()


def test_s3_serves_preparing_streaming_training_and_testing(bucket, tones, tmp_path, harken_cli):
    harken_cli("prepare", tones.test, f"{bucket}/set", "--shard-size", 7, "--jobs", 2)
    pattern = bucket + "/set/shard-00000{0..2}.tar"
    loader = sd.WebLoader(sd.WebDataset(pattern), batch_size=None, num_workers=2)
    assert sorted(keys_of(loader)) == sorted(f"u{number}" for number in range(20))
    corpora = ["--train", f"{bucket}/set", "--dev", pattern, "data.duplicates=keep"]
    done = harken_cli(
        "train", "u2-small", *corpora, "--out", tmp_path, *TINY, "train.epochs=2", "data.workers=2"
    )
    assert done.err.count("20 read = 20 used") == 4
    assert "20 utterances" in harken_cli("test", tmp_path, f"{bucket}/set").out
    assert "does not exist" in harken_cli("inspect", f"{bucket}/absent.tar").out
    with sd.ShardWriter(bucket + "/own-%d.tar", maxcount=1) as writer:
        writer.write({"__key__": "a", "txt": "hi"})
    assert keys_of(sd.WebDataset(f"{bucket}/own-0.tar")) == ["a"]
