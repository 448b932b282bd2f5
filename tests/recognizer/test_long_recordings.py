import gzip
import io
import itertools
import json
import re
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest
import soundfile

import harken
from harken.recognizer import Transcript, Word
from harken.recognizer.stitching import stitch
from harken.recognizer.transcript import Segment, joined
from harken.segment.pauses import Piece, cut_at_pauses
from tests.tones import PITCHES, say, write_manifest


@pytest.fixture(scope="module")
def recognizer(trained_run):
    return harken.load(trained_run)


def talk(count, gap, rate=8000):
    """Utterances with `gap` seconds between them; their words; and where each word's clip is."""
    random, parts, words, spans = np.random.default_rng(0), [], [], []
    for seed in range(count):
        phrase = random.choice(list(PITCHES), random.integers(1, 5)).tolist()
        start = sum(map(len, parts)) / rate
        parts += [say(" ".join(phrase), rate, seed), random.normal(0, 0.003, int(gap * rate))]
        words += phrase
        spans += [(start, start + len(parts[-2]) / rate)] * len(phrase)
    return np.concatenate(parts).astype(np.float32), words, spans


def with_pause(text):
    """One second."""
    return np.concatenate([say(text), np.random.default_rng(0).normal(0, 0.003, 8000)])[:8000]


@pytest.mark.parametrize("gap", [0.5, 0])
def test_no_word_is_lost_or_doubled_with_pauses_or_without(gap, recognizer, harken_cli, tmp_path):
    samples, words, spans = talk(60, gap, 16000)
    soundfile.write(path := tmp_path / "talk.flac", samples, 16000)
    pieces = [piece for piece, _ in recognizer.pieces([samples], 16000)]
    assert len(pieces) > 20 and any(piece.cut < piece.end for piece in pieces) == (not gap)
    transcript = recognizer.transcribe(path)
    assert harken.text.score([" ".join(words)], [transcript.text]).wer < 3
    assert [word.text for word in transcript.words] == transcript.text.split()
    assert all(a.start < a.end <= b.end for a, b in itertools.pairwise(transcript.words))
    corpus = write_manifest(
        tmp_path / "talk.jsonl", [{"audio_filepath": path.name, "text": transcript.text}]
    )
    assert json.loads(harken_cli("test", recognizer.spec.folder, corpus, "--json").out)["wer"] == 0
    aligned = recognizer.align(path, " ".join(words)).words
    inside = [a - 0.05 <= word.start < b for word, (a, b) in zip(aligned, spans, strict=True)]
    assert np.mean(inside) >= 0.95


@pytest.mark.parametrize("seed", range(5))
def test_pieces_cover_a_recording_whatever_its_blocks(seed):
    random = np.random.default_rng(seed)
    samples = random.normal(0, 1, 40_000) * random.choice([0, 0.001, 1], 200).repeat(200)
    blocks = np.split(samples, np.sort(random.integers(0, len(samples), 30)))
    pieces, whole = (list(cut_at_pauses(each, 1000, 3, 6, True)) for each in (blocks, [samples]))
    assert [piece[1:] for piece in pieces] == [piece[1:] for piece in whole]
    assert (pieces[0].start, pieces[-1].end) == (0, 40)
    for piece, following in itertools.pairwise(pieces):
        assert following.start <= piece.cut <= piece.end <= piece.start + 3
        np.testing.assert_array_equal(
            piece.samples, samples[round(1000 * piece.start) : round(1000 * piece.end)]
        )
    assert len(list(cut_at_pauses([samples[:6000]], 1000, 3, 6, True))) == 1


@pytest.mark.parametrize("jitter", [-0.12, 0.12])
def test_a_word_on_the_cut_comes_once_though_the_pieces_time_it_differently(jitter):
    def transcript_of(start, **times):
        return Transcript(
            " ".join(times),
            tuple(Word(w, t - start, t - start + 0.04, 1) for w, t in times.items()),
        )

    pieces = [
        (Piece(None, 0, 5, 6), transcript_of(0, a=4.1, b=5 - jitter, scrap=5.9)),
        (Piece(None, 4, 9, 9), transcript_of(4, bit=4.0, b=5 + jitter, c=5.8)),
    ]
    assert joined(stitch(pieces)).text == "a b c"


def test_memory_does_not_grow_with_the_length(recognizer, tmp_path, monkeypatch):
    monkeypatch.setattr("harken.recognizer.batches._WINDOW_SECONDS", 60)  # two are held at once
    samples, peaks = with_pause("do"), []
    for seconds in (400, 1200):
        soundfile.write(tmp_path / "long.flac", np.resize(samples, 8000 * seconds), 8000)
        tracemalloc.start()
        count = len(recognizer.transcribe(tmp_path / "long.flac").words)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert count == pytest.approx(8000 * seconds / len(samples), rel=0.02)
    assert peaks[1] < 1.2 * peaks[0]


def encode(path, samples, codec, with_video=False):
    with av.open(path, "w") as file:
        video = file.add_stream("mpeg4", 5, width=16, height=16) if with_video else None
        sound = file.add_stream(codec, 48000, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([samples, samples]), "fltp", "stereo")
        frame.rate, frame.pts = 48000, 0
        file.mux([*sound.encode(frame), *sound.encode()])
        if video:
            file.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode()])
    return path


@pytest.mark.parametrize(
    ("name", "codec", "with_video"),
    [
        ("a.m4a", "aac", False),
        ("a.webm", "libopus", False),
        ("a.mp4", "aac", True),
        ("a.aac", "aac", False),
    ],
)
def test_containers_give_the_words(name, codec, with_video, recognizer, tmp_path):
    path = encode(tmp_path / name, say("mi do fa", 48000), codec, with_video)
    assert recognizer.transcribe(path).text == "mi do fa"
    assert (
        recognizer.transcribe(*harken.audio.read(path.read_bytes(), channel=1)).text == "mi do fa"
    )
    with pytest.raises(harken.HarkenError, match=r"no sound|convert it"):
        recognizer.transcribe(path.read_bytes()[:40])


def test_folders_channels_and_a_bad_file(trained_run, harken_cli, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    left, right = (with_pause(text) for text in ("do re", "fa"))
    soundfile.write(tmp_path / "in/deep/call.1.wav", np.stack([left, right], 1), 8000)
    soundfile.write(tmp_path / "in/b.wav", left, 8000)
    (tmp_path / "in/a.wav").write_text("no audio")
    command = "transcribe", trained_run, tmp_path / "in", "--channel", "each"
    done = harken_cli(*command, status=1)
    assert [line.split("\t")[1:] for line in done.out.splitlines()] == [["0", "do re"]] * 2 + [
        ["1", "fa"]
    ]
    assert "a.wav is damaged" in done.err
    assert "need --out" in harken_cli(*command, "--format", "srt", status=2).err
    harken_cli(*command, "--format", "srt", "--out", tmp_path / "out", status=1)
    cue = (tmp_path / "out/deep/call.1.1.srt").read_text()
    assert re.fullmatch(r"1\n00:00:00,\d{3} --> 00:00:01,000\nfa\n\n", cue)
    assert [
        line.split()[1:5:3]
        for line in harken_cli(*command, "--format", "ctm", status=1).out.splitlines()
    ][-1] == ["2", "fa"]
    soundfile.write(tmp_path / "in/b.flac", left, 8000)
    assert "would both write" in harken_cli(*command, "--out", tmp_path / "out", status=1).err


def test_outputs_that_exist_are_kept_and_a_fault_stops_nothing(trained_run, harken_cli, tmp_path):
    for name in ("a.caf", "b.au", "c.wav"):
        soundfile.write(tmp_path / name, say("do fa"), 8000)
    (tmp_path / "empty").mkdir()
    harken_cli("transcribe", trained_run, tmp_path / "a.caf", "--out", tmp_path)
    (tmp_path / "a.txt").write_text("corrected")
    command = "transcribe", trained_run, tmp_path / "empty", tmp_path, "--out", tmp_path
    done = harken_cli(*command, status=1)
    assert "holds no recordings" in done.err and "has 1 of the files already" in done.err
    assert "a.txt" in harken_cli(*command, "--overwrite", status=1).err
    written = [(tmp_path / f"{name}.txt").read_text() for name in "abc"]
    assert written == ["corrected", "do fa\n", "do fa\n"]


def test_any_open_file_will_do(recognizer, tmp_path):
    soundfile.write(tmp_path / "a.wav", say("re mi"), 8000)
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "a.wav").read_bytes()))
    with gzip.open(tmp_path / "a.gz") as packed, (tmp_path / "a.wav").open("rb") as plain:
        assert [recognizer.transcribe(each).text for each in (packed, plain)] == ["re mi"] * 2
    with subprocess.Popen(["cat", tmp_path / "a.wav"], stdout=subprocess.PIPE) as cat:
        assert recognizer.transcribe(cat.stdout).text == "re mi"


def test_standard_input(trained_run):
    soundfile.write(stream := io.BytesIO(), say("re mi"), 8000, format="FLAC")
    command = [sys.executable, "-m", "harken", "transcribe", trained_run, "-", "--format", "json"]
    transcript = json.loads(subprocess.check_output(command, input=stream.getvalue()))
    assert [word["text"] for word in transcript["words"]] == ["re", "mi"]


def test_a_recording_has_the_language_that_is_spoken_longest():
    spans = [("de", 0, 1), ("fr", 1, 6), ("de", 6, 8)]
    parts = [
        harken.Transcript("a", segments=(Segment("a", start, end),), language=language)
        for language, start, end in spans
    ]
    assert joined(parts).language == "fr"
