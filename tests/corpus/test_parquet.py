import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import harken
from harken.corpus.clips import ClipLoader
from harken.errors import DataError
from tests.tones import TINY, read_manifest


def write(path, manifest, audio="struct", text="text", rows=slice(None), **options):
    records = read_manifest(manifest)[rows]
    paths = [manifest.parent / each["audio_filepath"] for each in records]
    column = {
        "struct": [{"bytes": own.read_bytes(), "path": "audio.wav"} for own in paths],
        "bytes": [own.read_bytes() for own in paths],
        "paths": list(map(str, paths)),
        "mixed": [
            {"bytes": own.read_bytes() if n % 2 else None, "path": str(own)}
            for n, own in enumerate(paths)
        ],
    }[audio]
    table = {
        "file": ["/gone/a.flac"] * len(paths),
        "audio": column,
        text: [each["text"] for each in records],
        "speaker_id": [int(each["speaker"][1:]) for each in records],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table).drop_columns(["file"] * (audio == "paths")), path, 5, **options)
    return path


def contents(corpus, **options):
    loader = ClipLoader()
    return [
        (each.text, loader.load(each).samples.tobytes())
        for each in harken.corpus.read(corpus, **options)
    ]


@pytest.mark.parametrize("audio", ["struct", "bytes", "paths", "mixed"])
@pytest.mark.parametrize("has_statistics", [True, False])
def test_it_gives_what_the_manifest_gives(tones, tmp_path, audio, has_statistics):
    path = write(
        tmp_path / "a.parquet", tones.test, audio, "Sentence", write_statistics=has_statistics
    )
    assert contents(path) == contents(tmp_path) == contents(tones.test)
    assert [each.speaker for each in harken.corpus.read(path)][:2] == ["0", "1"]


@pytest.mark.parametrize(
    "layout",
    ["data/{}-0000{}-of-00002.parquet", "en/{}/000{}.parquet", "all/{}.other.500/{}.parquet"],
)
def test_a_split_is_chosen_by_its_name_and_never_mixed_with_another(tones, tmp_path, layout):
    for split, manifest in {"train": tones.dev, "test": tones.test}.items():
        for part, rows in enumerate([slice(7), slice(7, None)]):
            write(tmp_path / layout.format(split, part), manifest, rows=rows)
    with pytest.raises(DataError, match=r"Name one: .*/test, .*/train"):
        contents(tmp_path)
    with pytest.raises(DataError, match="Name one"):
        contents(tmp_path / "dev")
    pattern = tmp_path / layout.format("train", "*")
    assert contents(tmp_path / "train") == contents(pattern) == contents(tones.dev)
    assert contents(tmp_path / "test") == contents(tones.test)


def test_damage_costs_only_its_own_rows(tones, tmp_path):
    path = write(tmp_path / "a.parquet", tones.test)
    start = pq.read_metadata(path).row_group(1).column(1).dictionary_page_offset
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 40 + data[start + 40 :])
    (tmp_path / "b.parquet").write_bytes(data[:-100])
    pq.write_table(pa.table({"text": ["do"]}), tmp_path / "c.parquet")
    problems = []
    assert len(contents(tmp_path, on_problem=problems.append)) == 15
    reasons = ["damaged row group"] * 5 + ["damaged Parquet file", "no column of audio"]
    assert [each.reason for each in problems] == reasons
    places = "a.parquet, row group 2", "b.parquet", "c.parquet has no audio"
    assert all(place in each.detail for place, each in zip(places, problems[4:], strict=True))


def test_every_command_takes_its_columns(tones, trained_run, harken_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "set/test-0.parquet", tones.test, text="Satz")
    assert "--column text=NAME" in harken_cli("test", trained_run, "set/test", status=1).err
    for words in (
        ("inspect", "set/test", "--jobs", 1),
        ("prepare", "set", "shards", "--jobs", 2, "--shard-size", 4),
        ("train", "u2-small", "--train", "set/test", "--out", "run", *TINY, "train.max_steps=1"),
        ("transcribe", trained_run, "set/test"),
        ("align", trained_run, "set/test", "--out", "aligned"),
        ("segment", trained_run, "set/test", "--out", "cut"),
        ("features", "set/test", "ark:feats.ark", "--jobs", 1),
        ("lm", "set/test", "lm.arpa"),
    ):
        harken_cli(*words, "--column", "text=satz")
    tests = (
        harken_cli("test", trained_run, *own, "--json").out
        for own in ([tones.test], ["shards"], ["set/test", "--column", "text=3"])
    )
    assert len({(each["wer"], each["words"]) for each in map(json.loads, tests)}) == 1


def test_a_row_with_a_start_and_an_end_is_that_part_of_its_recording(tones, tmp_path):
    row = {"audio": str(tones.test.with_name("u0.wav")), "text": "do", "start": 0.1, "end": 0.25}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    (utterance,) = harken.corpus.read(tmp_path / "a.parquet")
    assert (utterance.start, utterance.duration) == (0.1, 0.15)
