import json
import shutil

import numpy as np
import pytest
import soundfile

from harken import corpus
from harken.corpus.clips import ClipLoader
from harken.corpus.kaldi_commands import parse_conversion
from harken.errors import DataError, UtteranceError
from tests.tones import read_manifest, say, write_corpus, write_manifest

RAMP = np.stack([np.arange(24000), -np.arange(24000)], 1).astype(np.int16)


def reasons(path, **options):
    problems = corpus.inspect(path, **options)["problems"]
    return sorted((problem["id"], problem["reason"]) for problem in problems)


def kaldi_folder(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in tables.items():
        (folder / name.replace("_", ".")).write_text("".join(f"{line}\n" for line in lines))
    return folder


def test_every_layout_of_one_corpus_reads_alike(tmp_path):
    manifest = write_corpus(tmp_path / "wav", 5)
    records = read_manifest(manifest)
    kaldi = kaldi_folder(
        tmp_path / "data/train",
        wav_scp=[f"{each['id']}\twav/{each['audio_filepath']}" for each in records],
        text=[f"{each['id']} {each['text']}" for each in reversed(records)],
        utt2spk=[f"{each['id']} {each['speaker']}" for each in records],
    )
    for each in records:
        (tmp_path / "wav" / f"{each['id']}.txt").write_text(each["text"] + "\n")
    corpus.prepare(manifest, tmp_path / "shards")
    expected = [
        (
            each["id"],
            each["text"],
            soundfile.info(tmp_path / "wav" / each["audio_filepath"]).duration,
        )
        for each in records
    ]
    for layout in (manifest, kaldi, tmp_path / "wav", tmp_path / "shards"):
        assert [(each.id, each.text, each.duration) for each in corpus.read(layout)] == expected
    for layout in (manifest, kaldi, tmp_path / "shards"):
        assert [each.speaker for each in corpus.read(layout)] == ["s0", "s1", "s2", "s3", "s4"]


def test_each_fault_of_a_manifest_is_named_once(tmp_path):
    manifest = write_corpus(tmp_path, 2)
    (tmp_path / "cut.wav").write_bytes((tmp_path / "u0.wav").read_bytes()[:900])
    soundfile.write(tmp_path / "none.wav", np.zeros(0), 8000)
    faults = {
        ("gone", "missing audio"): {"audio_filepath": "gone.wav"},
        ("cut", "damaged audio"): {"audio_filepath": "cut.wav"},
        ("none", "empty audio"): {"audio_filepath": "none.wav"},
        ("folder", "unreadable audio"): {"audio_filepath": "."},
        ("blank", "empty transcript"): {"text": " \u200b"},
        ("u1", "duplicate id"): {},
        ("wordy", "transcript too long"): {"text": "do " * 100},
        ("slow", "wrong duration"): {"duration": 9},
        ("late", "segment outside its recording"): {"offset": 9, "duration": 1},
        ("left", "no such channel"): {"channel": 1},
        ("odd", "malformed line"): {"duration": "long"},
    }
    good = read_manifest(manifest)
    bad = [good[0] | {"id": id} | change for (id, _), change in faults.items()]
    write_manifest(manifest, [*good, *bad, {"id": "mute", "audio_filepath": "u0.wav"}])
    manifest.write_text(manifest.read_text() + '{"id": "half\n')
    others = [("mute", "missing transcript"), (f"{manifest}, line 15", "malformed line")]
    assert reasons(manifest) == sorted([*faults, *others])
    assert corpus.inspect(manifest)["utterances"] == 2
    with pytest.raises(UtteranceError, match=r"'gone'.*gone\.wav"):
        list(corpus.read(manifest))


def test_segments_get_their_own_samples_and_channel(tmp_path):
    soundfile.write(tmp_path / "call.wav", RAMP, 8000)
    segments = ["a r 0.5 1.25 0", "b r 2 3.02 1", "c r 2.5 -1 0", "d r 2 4", "e r 2 1", "f x 0 1"]
    kaldi_folder(
        tmp_path,
        wav_scp=["r call.wav"],
        segments=[*segments, "h r 0 1"],
        text=[f"{id} do" for id in "abcdefg"],
    )
    tally = corpus.prepare(tmp_path, tmp_path / "shards", max_skipped=1)
    clips = {each.id: ClipLoader().load(each).samples for each in corpus.read(tmp_path / "shards")}
    np.testing.assert_equal(
        clips, {"a": RAMP[4000:10000, :1], "b": RAMP[16000:, 1:], "c": RAMP[20000:, :1]}
    )
    assert {id: reason for id, reason, _ in tally.problems} == {
        "d": "segment outside its recording",
        "e": "malformed line",
        "f": "missing audio",
        "g": "missing audio",
        "h": "missing transcript",
    }


def test_a_kaldi_id_with_two_transcripts_is_not_guessed(tmp_path):
    write_corpus(tmp_path, 1)
    kaldi_folder(tmp_path, wav_scp=["a u0.wav", "b u0.wav"], text=["a do", "a re", "b mi", "b mi"])
    assert [each.id for each in corpus.read(tmp_path, on_problem=lambda _: None)] == ["b"]
    assert reasons(tmp_path) == [("a", "duplicate id")] * 2 + [("b", "duplicate id")]


def test_commands_run_only_when_allowed(tmp_path):
    write_corpus(tmp_path, 1)
    witness, wav = tmp_path / "ran", tmp_path / "u0.wav"
    lines = [f"a touch {witness}; echo warning >&2; cat {wav} |", "b echo broken >&2; exit 3 |"]
    kaldi_folder(tmp_path, wav_scp=[*lines, f"c cat {wav} |"], text=["a do", "b do", "c do"])
    assert reasons(tmp_path) == [("a", "command not allowed"), ("b", "command not allowed")]
    assert not witness.exists()
    (problem,) = corpus.inspect(tmp_path, allow_commands=True)["problems"]
    assert problem["id"] == "b" and "status 3: broken" in problem["detail"]
    assert witness.exists()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("flac -c -d -s /a/b.flac", ("/a/b.flac", None)),
        ("/kaldi/tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2  x.sph", ("x.sph", 1)),
        ("sox 'my  file.mp3' -t wav -r 16k -b 16 -e signed -", ("my  file.mp3", None)),
        ("sox -t wav a.wav -t wav - remix 1", ("a.wav", 0)),
        ("ffmpeg -v 8 -i a.mp3 -f wav -acodec pcm_s16le -ar 16000 -ac 1 -", ("a.mp3", None)),
        ("sox a.wav -t wav - speed 0.9", None),
        ("sox -r 8000 a.wav -t wav -", None),
        ("ffmpeg -i a.mp3 -ss 3 -f wav -", None),
        ("flac -cds a.flac | sox - -t wav - vol 2", None),
    ],
)
def test_only_plain_conversions_are_understood(line, expected):
    assert parse_conversion(line) == expected


def test_a_folder_pairs_files_and_names_the_unpaired(tmp_path):
    (tmp_path / "ann").mkdir()
    for name in ("ann/take 1.2.WAV", "ann/mute.flac", "latin.wav", "twice.wav", "twice.flac"):
        soundfile.write(tmp_path / name, say("do"), 8000)
    for name in ("ann/take 1.2.TXT", "lost.txt", "README.txt", "twice.txt", "._twice.wav"):
        (tmp_path / name).write_text("do\nre")
    (tmp_path / "phone.m4a").write_bytes(b"\0\0\0 ftypM4A ")
    (tmp_path / "latin.txt").write_bytes("ré".encode("latin-1"))
    (tmp_path / "ann/loop").symlink_to(tmp_path)
    found = corpus.read(tmp_path, on_problem=lambda _: None)
    assert [(each.id, each.speaker, each.text) for each in found] == [
        ("twice", None, "do re"),
        ("ann/take 1.2", "ann", "do re"),
    ]
    assert reasons(tmp_path) == [
        ("ann/mute", "missing transcript"),
        ("latin", "unreadable transcript"),
        ("lost", "missing audio"),
        ("phone", "missing transcript"),
        ("twice", "duplicate id"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_manifest_saved_on_windows_reads_the_same(tmp_path, encoding):
    write_corpus(tmp_path / "wav", 1)
    record = {"audio_filepath": "wav\\u0.wav", "text": "ré\u2028mi", "id": 7, "speaker": 1}
    text = "\r\n" + json.dumps(record, ensure_ascii=False) + "\r\n\r\n"
    (tmp_path / "m.jsonl").write_bytes(text.encode(encoding))
    (found,) = corpus.read(tmp_path / "m.jsonl")
    assert (found.id, found.text, found.speaker) == ("7", "ré mi", "1")


def test_what_is_no_corpus_says_what_to_give(tmp_path):
    write_corpus(tmp_path / "wav", 1)
    shutil.copy(tmp_path / "wav/manifest.jsonl", tmp_path / "wav/other.jsonl")
    (tmp_path / "notes").write_text("Dear all\n")
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "table.csv").write_text("file,text\n")
    (tmp_path / "long.jsonl").write_text("{" * 2_000_000)
    shutil.copy(tmp_path / "wav/u0.wav", tmp_path / "binary.jsonl")
    for name, message in {
        "absent": "does not exist",
        "empty.jsonl": "lists no utterances",
        "wav": r"several lists. Name one: .*manifest\.jsonl",
        "wav/u0.wav": "Give its folder",
        "table.csv": "lists no utterances",
        "notes": "neither a manifest",
        "long.jsonl": "line 1: longer than",
        "binary.jsonl": "line 1: not UTF-8",
    }.items():
        with pytest.raises(DataError, match=message):
            list(corpus.read(tmp_path / name))


@pytest.mark.parametrize(
    ("true", "listed", "is_wrong"),
    [(2, 2.4, False), (2, 2.6, True), (40, 41.9, False), (40, 42.2, True)],
)
def test_a_listed_duration_may_be_off_by_half_a_second_or_a_twentieth(
    true, listed, is_wrong, tmp_path
):
    soundfile.write(tmp_path / "a.wav", np.resize(RAMP[:, 0], 8000 * true), 8000)
    record = {"audio_filepath": "a.wav", "text": "a", "duration": listed}
    problems = reasons(write_manifest(tmp_path / "m.jsonl", [record]))
    assert problems == ([("a", "wrong duration")] if is_wrong else [])
