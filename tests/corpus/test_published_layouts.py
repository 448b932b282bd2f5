"""Each layout as its publisher documents it, or as the publisher's own library writes it."""

import gzip
import json

import lhotse
import numpy as np
import pytest
import soundfile
from praatio import textgrid

from harken import corpus
from harken.corpus.clips import ClipLoader
from harken.errors import DataError
from tests.corpus.test_layouts import RAMP, reasons


def lay_out(root, recordings):
    for name in recordings:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / name, RAMP[:, 0], 8000, format="NIST" if "sph" in name else None)
    return root


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def listed(path, *fields, **options):
    found = corpus.read(path, on_problem=lambda _: None, **options)
    return [
        tuple(getattr(each, name) for name in fields or ("id", "speaker", "text")) for each in found
    ]


def test_librispeech(tmp_path):
    chapter = "LibriSpeech/dev-clean/84/121123/84-121123"
    lay_out(tmp_path, [f"{chapter}-000{n}.flac" for n in (0, 1, 3)])
    write(tmp_path / "LibriSpeech/SPEAKERS.TXT", "84 | F | dev-clean")
    write(tmp_path / f"{chapter}.trans.txt", *(f"84-121123-000{n} DON'T GO" for n in range(3)))
    for part in ("", "LibriSpeech/dev-clean", "LibriSpeech/dev-clean/84/121123"):
        assert listed(tmp_path / part) == [(f"84-121123-000{n}", "84", "DON'T GO") for n in (0, 1)]
    assert reasons(tmp_path) == [
        ("84-121123-0002", "missing audio"),
        ("84-121123-0003", "missing transcript"),
    ]


def test_aishell(tmp_path):
    root = tmp_path / "data_aishell"
    write(
        root / "transcript/aishell_transcript_v0.8.txt",
        "BAC009S0002W0122 今天 天气 好 ",
        "BAC009S0724W0121  你 好",
    )
    write(root / "wav/S0002.tar.gz")
    with pytest.raises(DataError, match="Unpack the archives"):
        listed(root)
    names = (
        "train/S0002/BAC009S0002W0122",
        "train/S0002/BAC009S0002W0123",
        "dev/S0724/BAC009S0724W0121",
    )
    lay_out(root / "wav", [f"{name}.wav" for name in names])
    expected = [("BAC009S0724W0121", "S0724", "你好"), ("BAC009S0002W0122", "S0002", "今天天气好")]
    assert listed(root) == listed(tmp_path) == expected
    assert listed(root / "wav/train") == expected[1:]
    assert reasons(root / "wav/train") == [("BAC009S0002W0123", "missing transcript")]


def test_common_voice_keeps_its_quotation_marks(tmp_path):
    sentences = '"Wait, she said.', 'So "be" it."', '"All of it."', '"He said ""no""."'
    lay_out(tmp_path / "clips", [f"common_voice_en_{n}.mp3" for n in range(4)])
    header = "client_id path sentence_id sentence sentence_domain up_votes down_votes age segment"
    rows = [
        f"c{n % 2}\tcommon_voice_en_{n}.mp3\tab{n}\t{text}\t\t2\t0\t\t"
        for n, text in enumerate(sentences)
    ]
    write(tmp_path / "validated.tsv", header.replace(" ", "\t"), *rows)
    write(tmp_path / "dev.tsv", header.replace(" ", "\t"), rows[1])
    assert listed(tmp_path / "validated.tsv", "text") == [
        (each,) for each in (*sentences[:3], 'He said "no".')
    ]
    assert listed(tmp_path / "dev.tsv") == [("common_voice_en_1", "c1", sentences[1])]


def test_ljspeech_gives_the_spoken_form_and_its_look_alikes_are_not_guessed(tmp_path):
    lay_out(tmp_path / "wavs", ["LJ001-0001.wav", "LJ001-0002.wav"])
    first = '"Printing, then|"Printing, then'
    write(
        tmp_path / "metadata.csv",
        f"LJ001-0001|{first}",
        "LJ001-0002|in the year of 2|in the year of two",
    )
    assert listed(tmp_path, "id", "text") == [
        ("LJ001-0001", '"Printing, then'),
        ("LJ001-0002", "in the year of two"),
    ]
    write(tmp_path / "metadata.csv", "LJ001-0001|one, two", "LJ001-0002|three")
    assert listed(tmp_path, "text") == [("one, two",), ("three",)]
    write(tmp_path / "metadata.csv", "LJ001-0001|one|ann", "LJ001-0002|two|bob")
    with pytest.raises(DataError, match="which column is the text: 2, 3"):
        listed(tmp_path / "metadata.csv")
    assert listed(tmp_path / "metadata.csv", columns={"text": "2", "speaker": "3"})[1] == (
        "LJ001-0002",
        "bob",
        "two",
    )


def test_hugging_face_audio_folders(tmp_path):
    lay_out(tmp_path, ["train/data/a.flac", "test/a.flac"])
    write(tmp_path / "train/metadata.csv", "file_name,transcription", 'data/a.flac,"do, re"')
    write(
        tmp_path / "test/metadata.jsonl",
        json.dumps({"file_name": "a.flac", "sentence": "mi", "speaker_id": 3}),
    )
    assert listed(tmp_path) == [("test/a", "3", "mi"), ("train/data/a", None, "do, re")]
    assert listed(tmp_path / "test") == [("a", "3", "mi")]


def test_sphinx(tmp_path):
    lay_out(
        tmp_path / "wav", ["clstk/fash/an251.sph", "clstk/mblb/an253.wav", "test/fcaw/an406.wav"]
    )
    write(
        tmp_path / "etc/an4_train.fileids", "clstk/fash/an251", "clstk/mblb/an253", "clstk/mblb/x"
    )
    words = write(
        tmp_path / "etc/an4_train.transcription",
        "<s> GO(2) ++UM++ ON </s> (an253)",
        "<s> YES </s> (an251)",
    )
    write(tmp_path / "etc/an4_test.fileids", "test/fcaw/an406")
    write(tmp_path / "etc/an4_test.transcription", "NO (an406)")
    expected = [("clstk/fash/an251", "fash", "YES"), ("clstk/mblb/an253", "mblb", "GO ON")]
    assert listed(words) == listed(words.with_suffix(".fileids")) == expected
    assert listed(tmp_path) == [("test/fcaw/an406", "fcaw", "NO"), *expected]
    assert reasons(words) == [("clstk/mblb/x", "missing transcript")]


def test_nemo(tmp_path):
    path = lay_out(tmp_path, ["a.wav"]) / "a.wav"
    line = {"audio_filepath": str(path), "duration": 3.02, "text": "do", "lang": "en"}
    write(
        tmp_path / "train_manifest.json",
        json.dumps(line),
        json.dumps(line | {"offset": 1, "duration": 0.5}),
    )
    clips = [ClipLoader().load(each) for each in corpus.read(tmp_path)]
    assert [(each.samples[0, 0], each.duration) for each in clips] == [(0, 3), (8000, 0.5)]


def test_lhotses_cuts_and_pairs_give_the_samples_that_lhotse_loads(tmp_path):
    soundfile.write(tmp_path / "call.wav", RAMP, 8000)
    recordings = lhotse.RecordingSet.from_recordings(
        [lhotse.Recording.from_file(tmp_path / "call.wav")]
    )
    segments = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(f"s{n}", "call", 0.5 + n, 0.75, n, text="do", speaker=f"p{n}")
        for n in range(2)
    )
    recordings.to_file(tmp_path / "x_recordings_dev.jsonl.gz")
    segments.to_file(tmp_path / "x_supervisions_dev.jsonl.gz")
    whole = lhotse.CutSet.from_manifests(recordings, segments)
    cuts = whole.trim_to_supervisions(keep_overlapping=False).to_eager()
    expected = [(cut.supervisions[0].speaker, cut.load_audio()[0]) for cut in cuts]
    sets = {
        "whole": whole,
        "cuts": cuts,
        "late": whole.truncate(2.8, "end"),
        "fast": cuts.perturb_speed(1.1),
    }
    (tmp_path / "cuts").mkdir()
    for name, each in sets.items():
        each.to_file(tmp_path / f"cuts/{name}.jsonl.gz")
    for name in (
        "",
        "x_recordings_dev.jsonl.gz",
        *(f"cuts/{each}.jsonl.gz" for each in [*sets][:3]),
    ):
        found = [
            (each.speaker, ClipLoader().load(each).samples[:, 0] / 32768)
            for each in corpus.read(tmp_path / name)
        ]
        np.testing.assert_equal(found, expected)
    assert {reason for _, reason in reasons(tmp_path / "cuts/fast.jsonl.gz")} == {
        "unreadable audio"
    }
    with gzip.open(tmp_path / "cuts/cuts.jsonl.gz", "at") as stream:
        stream.write('{"id": "x", "supervisions": 5}\n')
    assert [reason for _, reason in reasons(tmp_path / "cuts/cuts.jsonl.gz")] == ["malformed line"]


SRT = """1
00:00:00,500 --> 00:00:01,250 X1:40 X2:600
<i>- Count to</i>
{\\an8}3

2
00:00:01,300 --> 00:00:01,400
[Music]

3
00:00:01,500 --> 00:00:02,500
1984

4
00:00:02,500 -> 00:00:0x
lost
"""
VTT = """WEBVTT - a talk

STYLE
::cue { color: red }

intro
00:00.500 --> 00:01.250 align:start
<v.loud Ann Lee>Count to <b>3</b>

NOTE 1 is not
spoken

00:00:01.500 --> 00:00:02.500
1984
"""
ROLLING = """WEBVTT
Kind: captions

00:00:00.500 --> 00:00:01.250
\x20
Count<00:00:00.700><c> to</c><00:00:01.000><c> 3</c>

00:00:01.250 --> 00:00:01.260
Count to 3
\x20

00:00:01.500 --> 00:00:02.500
Count to 3
1984
"""
SPANS = [("Count to 3", 0.5, 0.75), ("1984", 1.5, 1)]


@pytest.mark.parametrize(
    ("name", "text"), [("talk.srt", SRT), ("Talk.en.vtt", VTT), ("talk.VTT", ROLLING)]
)
def test_subtitles_cut_a_long_recording(name, text, tmp_path):
    write(lay_out(tmp_path, ["talk.wav"]) / name, text)
    for path in (tmp_path, tmp_path / name):
        assert listed(path, "text", "start", "duration") == SPANS
    assert listed(tmp_path)[0][:2] == ("talk-0001", "Ann Lee" if text == VTT else None)
    assert reasons(tmp_path) == [("talk-0003", "malformed line")] * (text == SRT)
    write(tmp_path / "talk.txt", "my own")
    assert listed(tmp_path, "text") == [("my own",)]


def test_a_real_repetition_stays_and_a_sound_on_two_lines_goes(tmp_path):
    cues = (
        "00:01 -> 00:01.5",
        "no <00:01.200>way",
        "",
        "00:02 --> 00:03",
        "no<br>way [door",
        "slams]",
    )
    write(lay_out(tmp_path, ["a.wav"]) / "a.vtt", "WEBVTT", "", *cues)
    assert listed(tmp_path, "text") == [("no way",)] * 2


def test_subtitles_in_two_languages_are_not_guessed(tmp_path):
    for language in ("en", "fr"):
        write(lay_out(tmp_path, ["talk.wav"]) / f"talk.{language}.vtt", VTT)
    assert reasons(tmp_path) == [("talk", "several transcripts")]
    assert len(listed(tmp_path / "talk.fr.vtt")) == 2


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_textgrids_as_praat_writes_them(form, tmp_path):
    def save(**tiers):
        grid = textgrid.Textgrid()
        grid.addTier(textgrid.PointTier("bell", [(0.1, "ding")], 0, 3))
        for name, entries in tiers.items():
            grid.addTier(textgrid.IntervalTier(name, entries, 0, 3))
        grid.save(str(path := lay_out(tmp_path, ["a.wav"]) / "a.TextGrid"), form, True)
        path.write_bytes(path.read_text().encode("utf-16"))
        return path

    first, second = (0.5, 1.25, 'Say "é" = 3 !'), (1.5, 2.5, "no")
    assert listed(
        save(Ann=[first], Bob=[second], comments=[second]), "speaker", "text", "start"
    ) == [
        ("Ann", first[2], 0.5),
        ("Bob", "no", 1.5),
    ]
    words = [(0.1, 0.3, "a"), (0.3, 0.5, "b"), (0.5, 2, "sil"), (2, 2.5, "c")]
    assert listed(save(words=words, phones=words), "text", "duration") == [("a b", 0.4), ("c", 0.5)]
    path = save(Hausa=[first], English=[(*first[:2], "gloss")])
    assert reasons(path) == [("a", "unreadable transcript")]
    assert listed(path, "text", columns={"text": "english"}) == [("gloss",)]
    path.write_bytes(path.read_bytes()[:-40])
    assert "cut short" in corpus.inspect(path)["problems"][0]["detail"]


def test_recordings_without_transcripts_serve_features_and_transcribe(
    trained_run, tones, harken_cli, tmp_path
):
    (tmp_path / "list.csv").write_text(f"file\n{tones.test.parent}/u0.wav\n")
    assert "1 used" in harken_cli("features", tmp_path / "list.csv", tmp_path / "data").err
    said = next(corpus.read(tones.test)).text
    for name in ("list.csv", "data"):
        assert harken_cli("transcribe", trained_run, tmp_path / name).out.endswith(f"u0 {said}\n")


def test_a_tier_of_words_without_pauses_is_cut_before_twenty_seconds(tmp_path):
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("words", [(n, n + 1, "a") for n in range(45)], 0, 45))
    grid.save(str(lay_out(tmp_path, ["a.wav"]) / "a.TextGrid"), "long_textgrid", True)
    assert listed(tmp_path, "start", "duration") == [(0, 19), (19, 19), (38, 7)]
