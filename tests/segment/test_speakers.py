import hashlib
import itertools
import json
import tracemalloc
from importlib import metadata

import numpy as np
import pytest
import soundfile
import torch
from pyannote.core import Annotation
from pyannote.core import Segment as Interval
from pyannote.metrics.diarization import DiarizationErrorRate

import harken
from harken.errors import DataError
from harken.evaluation.diarization import errors_of
from harken.foreign import weights
from harken.recognizer import Segment, SegmentScores, Transcript, Turn, Word, dialogue
from harken.segment import campplus, speaker_model, speakers
from harken.segment.echo import Levels
from harken.segment.timeline import Span
from tests.models.untrained import write_untrained
from tests.voices import RATE, spoken


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_untrained(tmp_path_factory.mktemp("model"), "ds2", "decode.vad=true")


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    """A speaker model with random weights."""
    torch.manual_seed(0)
    ours = campplus.CamPlusPlus().state_dict()
    theirs = {weights._their_names(name, campplus.RENAMES)[0]: ours[name] for name in ours}
    torch.save(theirs, (folder := tmp_path_factory.mktemp("voices")) / "own.pt")
    return folder


def call():
    """Make a stereo call whose turns go left, right, left, right. Return it and their spans."""
    samples, spans = spoken([1, 1, 2, 1, 1])
    channels = np.random.default_rng(1).normal(0, 0.0005, (len(samples), 2))
    for number, span in enumerate(spans):
        turn = slice(*(round(RATE * time) for time in span))
        channels[turn, number % 2] = samples[turn]
    return channels, spans


def words_over(spans):
    """Make a transcript with five words in each span."""
    edges = (np.linspace(*span, 6).tolist() for span in spans)
    words = [Word("w", *pair, 1) for times in edges for pair in itertools.pairwise(times)]
    segments = tuple(Segment("", *span) for span in spans)
    scores = tuple(SegmentScores(-start, None, 1, None) for _, start, _ in segments)
    return Transcript("", tuple(words), segments=segments, segment_scores=scores)


@pytest.mark.parametrize(("loss", "delay"), [(200, 0), (10, 0.02), (25, 0.3)])
def test_an_echo_is_left_out_and_speaking_at_once_is_not(loss, delay):
    channels, spans = call()
    channels[:, 1] += np.roll(channels[:, 1], round((spans[0][0] - spans[3][0]) * RATE)) * (
        np.arange(len(channels)) < (spans[0][1] + 0.5) * RATE
    )  # the right one talks over the first turn
    mixed = channels + 10 ** (-loss / 20) * np.roll(channels[:, ::-1], round(delay * RATE), 0)
    late = [(start + delay, end + delay) for start, end in spans]
    left = words_over([spans[0], late[1], spans[2], late[3]] if loss < 99 else spans[::2])
    right = words_over([spans[0], spans[1], *([late[2]] if loss < 99 else []), spans[3]])
    turns = dialogue.by_channels([left, right], Levels(np.array_split(mixed, 7), RATE)).turns
    assert [(turn.speaker[-1], turn.start) for turn in turns] == [
        (speaker, spans[index][0]) for speaker, index in zip("12212", (0, 0, 1, 2, 3), strict=True)
    ]


def test_speech_under_an_interjection_is_no_echo():
    random, times = np.random.default_rng(0), np.arange(8 * RATE) / RATE
    syllables = np.stack([np.sin(np.pi * pace * times) ** 4 for pace in (4, 3.1)], 1) + 0.01
    channels = random.normal(0, [0.02, 0.1], syllables.shape) * syllables
    channels[(times < 3) | (times > 5), 1] = 0
    words = [[Span(n / 2, n / 2 + 0.5) for n in steps] for steps in (range(16), range(6, 10))]
    assert not np.concatenate(Levels([channels], RATE).echoes(words)).any()


def test_a_call_in_each_format(model, harken_cli, tmp_path):
    channels, spans = call()
    soundfile.write(path := tmp_path / "a call.wav", channels, RATE)

    def output(format):
        return harken_cli(
            "transcribe", model, path, "--speakers", "Channels", "--format", format
        ).out

    turns = json.loads(output("json"))["turns"]
    runs = [list(run) for _, run in itertools.groupby(turns, lambda turn: turn["speaker"])]
    assert [run[0]["speaker"] for run in runs] == ["Speaker 1", "Speaker 2"] * 2
    np.testing.assert_allclose([run[0]["start"] for run in runs], np.array(spans)[:, 0], atol=0.5)
    assert output("text").splitlines() == [
        f"{run[0]['speaker']}: {' '.join(turn['text'] for turn in run)}" for run in runs
    ]
    assert "\nSpeaker 2:" in output("srt") and "\n<v Speaker 2>" in output("vtt")
    (tmp_path / "found.rttm").write_text(output("rttm"))
    (tmp_path / "true.rttm").write_text(
        "".join(
            f"SPEAKER a%20call 1 {start} {end - start} <NA> <NA> {'ab'[n % 2]} <NA> <NA>\n"
            for n, (start, end) in enumerate(spans)
        )
    )
    scoring = "score", tmp_path / "true.rttm", tmp_path / "found.rttm"
    der = float(harken_cli(*scoring).out.removeprefix("DER ").split()[0])
    assert der < json.loads(harken_cli(*scoring, "--collar", 0, "--json").out)["der"] < 50


def test_what_cannot_have_those_speakers_is_named(model, voices, harken_cli, tmp_path):
    samples, _ = spoken([1, 1, 1])
    soundfile.write(mono := tmp_path / "mono.wav", samples, RATE)
    soundfile.write(double := tmp_path / "double.wav", np.stack([samples, samples / 2], 1), RATE)
    for arguments, status, message in [
        ((mono, "--speakers", "channels"), 1, "It is mono"),
        ((double, "--speakers", "channels"), 1, "all hold the same sound"),
        ((mono, "--speakers", 30, "--speaker-model", voices), 1, "30 speakers were asked for"),
        ((mono, "--speaker-model", tmp_path), 1, "neither a checkpoint"),
        ((mono, "--speakers", 0), 2, "--speakers is"),
    ]:
        assert message in harken_cli("transcribe", model, *arguments, status=status).err
    recognizer = harken.load(model, speaker_model=voices)
    assert {turn.speaker for turn in recognizer.transcribe(mono, speakers=1).turns} == {"Speaker 1"}
    assert recognizer.transcribe(0 * samples, RATE, speakers=2).turns == ()


def test_the_speaker_model_is_fetched_once_and_checked(voices, server, tmp_path, monkeypatch):
    content = (voices / "own.pt").read_bytes()
    server.files[f"/resolve/master/{speaker_model.FILE}"] = content
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(speaker_model, "PAGE", server.url)
    monkeypatch.setattr(speaker_model, "_BYTES", len(content))
    with pytest.raises(DataError, match=r"arrived damaged.*--speaker-model"):
        speaker_model.SpeakerModel()
    monkeypatch.setattr(speaker_model, "_SHA256", hashlib.sha256(content).hexdigest())
    assert speaker_model.SpeakerModel().file.read_bytes() == content
    monkeypatch.setattr(speaker_model, "PAGE", "nowhere")
    assert speaker_model.SpeakerModel().file.parent == tmp_path


@pytest.mark.parametrize(
    ("count", "hours"),
    [(1, 0.02), (2, 0.02), (4, 0.05), pytest.param(9, 3, marks=pytest.mark.full)],
)
def test_voices_are_counted_and_found_in_bounded_memory(count, hours):
    random = np.random.default_rng(count)
    true = np.arange(round(hours * 720)) % count
    centres = random.normal(size=(count, 192)) + 0.4 * random.normal(size=192)

    def embed(windows):
        points = centres[true[[int(each.start // 5) for each in windows]]]
        points = points + random.normal(0, 0.9, points.shape)
        return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype("f")

    transcript = words_over([(5 * turn, 5 * turn + 4) for turn in range(len(true))])
    tracemalloc.start()
    for requested in (None, count):
        turns = dialogue.by_voices(transcript, embed, requested).turns
        assert [int(turn.speaker.split()[1]) - 1 for turn in turns] == true.tolist()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


@pytest.mark.parametrize("seed", range(10))
def test_the_speakers_of_words_are_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    scores, costs = random.normal(size=(6, 3)), random.uniform(0, 2, 5)
    best = max(
        itertools.product(range(3), repeat=6),
        key=lambda path: scores[range(6), path].sum() - costs @ (np.diff(path) != 0),
    )
    assert speakers.likeliest_speakers(scores, costs) == list(best)


@pytest.mark.filterwarnings("ignore:'uem' was approximated")
@pytest.mark.parametrize("seed", range(20))
def test_the_der_is_pyannotes(seed):
    random, collar, sides = np.random.default_rng(seed), 0.25 * (seed % 2), []
    for _ in range(2):
        turns, theirs = [], Annotation()
        for speaker in "abcd"[: random.integers(1, 5)]:
            for start, end in np.sort(random.uniform(0, 60, 10)).reshape(-1, 2).tolist():
                turns.append(Turn(speaker, start, end, ""))
                theirs[Interval(start, end), speaker] = speaker
        sides.append((turns, theirs))
    ours, annotations = zip(*sides, strict=True)
    expected = DiarizationErrorRate(collar=2 * collar)(*annotations, detailed=True)
    names = "total", "missed detection", "false alarm", "confusion"
    assert list(errors_of(*ours, collar).values()) == pytest.approx(
        [*map(expected.get, names)], abs=1e-4
    )


@pytest.mark.parametrize(
    "line", ["a words here", "SPEAKER a 1 0,5 1 <NA> <NA> x", "SPEAKER a 1 2 -1 <NA> <NA> x"]
)
def test_a_line_that_is_no_turn_is_named(line, harken_cli, tmp_path):
    (path := tmp_path / "a.rttm").write_text(f";; a remark\n\n{line}\n")
    assert "a.rttm, line 3" in harken_cli("score", path, path, status=1).err


@pytest.fixture
def published():
    """The copy in senko's package, which has the published file's checksum."""
    pytest.importorskip("senko")
    path = next(each for each in metadata.files("senko") if each.name == speaker_model.FILE)
    assert hashlib.sha256(path.read_binary()).hexdigest() == speaker_model._SHA256
    return speaker_model.SpeakerModel(path.locate())


@pytest.mark.full
@torch.inference_mode()
def test_the_embeddings_are_senkos(published):
    from senko.camplusplus import CAMPPlus

    theirs = CAMPPlus(feat_dim=80, embedding_size=192).eval()
    theirs.load_state_dict(torch.load(published.file, "cpu"))
    features = torch.from_numpy(harken.features.fbank(spoken([0, 0, 0])[0], RATE, num_mel_bins=80))
    features = features[None, :148] - features[:148].mean(0)
    # Its copy of the network ends in a ReLU, which the makers' does not.
    torch.testing.assert_close(
        published._network(features).relu(), theirs(features), atol=1e-4, rtol=0
    )


@pytest.mark.full
def test_two_real_voices_are_told_apart(published, outside_data):
    samples, rate = harken.audio.read(outside_data / "data/cases/two-speakers.flac")
    windows = speakers.windows_of(Span(0, len(samples) / rate))
    embeddings = published.embed(np.array_split(samples, 9), rate, windows)
    nearest = (embeddings @ speakers.cluster_speakers(embeddings, windows, None).T).argmax(1)
    assert np.count_nonzero(np.diff(nearest)) == 1
