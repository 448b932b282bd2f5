import itertools
import math
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import harken
from harken.recognizer import Segment, Transcript, Word
from harken.recognizer.recording_times import in_recording
from harken.segment import silero
from harken.segment.pieces import PieceLimits, speech_pieces
from harken.segment.timeline import Span, Timeline
from harken.segment.voice_activity import SpeechFilter, VoiceDetector
from tests.importers.hub_models import write_ctc, write_parakeet, write_whisper
from tests.models.untrained import write_untrained
from tests.recognizer.test_stream import assert_same, streamed
from tests.tones import read_manifest, write_manifest
from tests.voices import RATE, spoken

PAUSES = 3, 0.6, 10, 2, 0.5


def test_the_probabilities_are_those_of_sileros_own_program():
    path = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
    samples = spoken([1, 1, 1])[0][: 120 * silero.FRAME]
    theirs = torch.jit.load(str(path)).audio_forward(torch.from_numpy(samples)[None], RATE)[0]
    network, parts = silero.Silero(), np.split(samples.reshape(-1, silero.FRAME), [1, 50])
    ours = np.concatenate([network.probabilities(each) for each in parts])
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-4)
    assert ours.min() < 0.1 and ours.max() > 0.9


@pytest.mark.parametrize(("pause", "noise"), [(0.25, 0.001), (1.5, 0), (math.inf, 0.001)])
def test_any_split_keeps_the_same_samples_and_knows_where_they_were(pause, noise):
    (samples, spans), utterances = spoken(PAUSES, noise), []
    for count in (0, 300):
        cuts, speech = np.sort(np.random.default_rng(0).integers(0, len(samples), count)), []
        speech_filter = SpeechFilter(RATE, pause)
        kept = [*itertools.chain(*map(speech_filter.accept, np.split(samples, cuts)))]
        kept += speech_filter.accept(samples[:0], is_last=True)
        for timeline, parts in itertools.groupby(kept, lambda each: each.timeline):
            utterances.append(whole := np.concatenate([each.samples for each in parts]))
            speech += timeline.speech
            for n in np.flatnonzero(abs(whole) > 0.01)[::97]:
                assert samples[round(timeline.in_recording((n + 0.1) / RATE) * RATE)] == whole[n]
        np.testing.assert_allclose(speech, spans, atol=0.25)
    assert len(utterances) == 2 * (1 + sum(each > pause for each in PAUSES[1:-1]))
    for one, other in zip(utterances, utterances[len(utterances) // 2 :], strict=False):
        np.testing.assert_array_equal(one, other)
    assert (
        sum(map(len, utterances)) < len(samples) and (np.concatenate(utterances) == 0).mean() < 0.02
    )


def test_pieces_are_joined_up_to_their_limit_and_cut_between_utterances():
    samples, spans = spoken([2] * 12, noise=0.02)
    *pieces, last = speech_pieces([samples], RATE, PieceLimits(6, 6, True, math.inf))
    assert last.end == len(samples) / RATE and not len(last.samples)
    assert 3 < len(pieces) < 8 and all(len(each.samples) <= 6 * RATE for each in pieces)
    cuts = [each.timeline.in_recording(each.cut) for each in pieces]
    assert not any(start < cut < end for cut in cuts for start, end in spans)


@pytest.mark.parametrize("seed", range(30))
def test_words_come_back_in_order_with_a_length_and_inside_speech(seed):
    random, timeline = np.random.default_rng(seed), Timeline()
    for start in range(1, 50, 10):
        timeline.add_speech(speech := Span(start, start + random.uniform(0.3, 3)))
        timeline.keep(Span(start - 0.3, speech.end + 0.3))
    end = timeline.in_kept(speech.end) + 0.3
    edges = np.sort(random.uniform(0, end + 0.3, 16)).clip(max=end).tolist()
    words = [Word(random.choice(["a", "b."]), *span, 1) for span in itertools.pairwise(edges)]
    text = " ".join(word.text for word in words)
    restored = in_recording(
        Transcript(text, tuple(words), segments=(Segment(text, 0, end),)), timeline
    )
    for items in (restored.words, restored.segments):
        times = [time for each in items for time in each[1:3]]
        assert times == sorted(times) and all(each.start < each.end for each in items)
        assert " ".join(each.text for each in items) == text
    times = [time for word in restored.words for time in word[1:3]]
    assert all(any(a - 0.15 <= time <= b + 0.15 for a, b in timeline.speech) for time in times)


@pytest.mark.parametrize("write", [write_parakeet, write_whisper, write_ctc])
def test_only_speech_gives_words_and_they_keep_its_times(write, harken_cli, tmp_path):
    recognizer, (samples, spans) = harken.load(write(tmp_path / "model")), spoken(PAUSES)
    words = recognizer.transcribe(samples, RATE).words
    assert words and all(a.start < a.end <= b.start for a, b in itertools.pairwise(words))
    times = [time for word in words for time in word[1:3]]
    assert all(any(a - 0.5 < time < b + 0.7 for a, b in spans) for time in times)
    noise = np.random.default_rng(0).normal(0, 0.1, 5 * RATE)
    for sound in (0 * noise, noise / 100, noise):
        soundfile.write(path := tmp_path / "noise.wav", sound, RATE)
        done = harken_cli("transcribe", tmp_path / "model", path)
        assert (done.out, done.err) == ("\n", f"{path}: no words were recognised.\n")
    assert harken_cli("transcribe", tmp_path / "model", path, "--no-vad").out.strip()


def test_a_corpus_is_trimmed_only_where_an_utterance_is_long(tmp_path):
    options = harken.DecodeOptions(piece_seconds=2)
    recognizer = harken.load(write_parakeet(tmp_path / "model"), options=options)
    for seconds in (3, 5):
        noise = np.random.default_rng(0).normal(0, 0.1, seconds * RATE)
        soundfile.write(tmp_path / f"{seconds}.wav", noise, RATE)
    records = [{"audio_filepath": f"{seconds}.wav", "text": "do"} for seconds in (3, 5)]
    result = harken.evaluation.evaluate(recognizer, write_manifest(tmp_path / "m.jsonl", records))
    assert [bool(each) for each in result.hypotheses] == [True, False]


def test_training_turns_it_off_for_sounds_that_it_cannot_hear(trained_run):
    assert not harken.load(trained_run).options.vad and harken.DecodeOptions().vad


@pytest.mark.parametrize("family", ["u2", "ds2", "parakeet"])
def test_a_stream_ends_utterances_at_pauses_and_gives_a_files_words(family, tmp_path):
    folder = write_parakeet(tmp_path) if family == "parakeet" else write_untrained(tmp_path, family)
    options = harken.DecodeOptions(vad=True, **{"chunk": 4} if family == "u2" else {})
    recognizer, random = harken.load(folder, options=options), np.random.default_rng(0)
    samples, spans = spoken([1, 2, 5, 0])  # it stops on the last word
    assert_same(
        streamed(recognizer, samples, RATE, random)[-1], recognizer.transcribe(samples, RATE)
    )
    *results, last = streamed(recognizer, samples, RATE, random, True, pieces=200)
    finals = [*(each for each in results if each.is_final), last]
    assert any(each.text and not each.is_final for each in results) == (family == "u2")
    for final, (start, end) in zip(finals, spans, strict=True):
        assert start - 0.5 < final.words[0].start and final.words[-1].end <= end + 0.7
    assert last.words[-1].end <= len(samples) / RATE + 1e-4


def test_it_needs_no_pytorch():
    code = """
import sys, numpy
from harken.segment.voice_activity import VoiceDetector
print(VoiceDetector(8000).accept(numpy.zeros(8000, "f"), True), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[] False\n"


def read(outside_data, name, count):
    manifest = outside_data / "data" / f"{name}.jsonl"
    paths = (manifest.parent / each["audio_filepath"] for each in read_manifest(manifest)[:count])
    return [harken.audio.resample(*harken.audio.read(path), RATE) for path in paths]


def detected(samples):
    return sum(end - start for start, end in VoiceDetector(RATE).accept(samples.astype("f"), True))


def whispered(samples):
    """Each frame keeps its spectrum's envelope, and gets noise for a voice."""
    random, window, out = np.random.default_rng(0), np.hanning(512), np.zeros(len(samples))
    for n in range(0, len(samples) - 512, 128):
        cepstrum = np.fft.irfft(np.log(abs(np.fft.rfft(samples[n : n + 512] * window)) + 1e-6))
        cepstrum[24:-23] = 0
        envelope = np.exp(np.fft.rfft(cepstrum).real) * np.minimum(1, np.arange(257) / 16) ** 2
        out[n : n + 512] += window * np.fft.irfft(envelope * np.fft.rfft(random.normal(size=512)))
    return out * samples.std() / out.std() / 3


@pytest.mark.full
def test_no_kind_of_real_speech_is_lost(outside_data):
    samples = np.concatenate(read(outside_data, "librispeech/dev", 4))
    for changed in (samples / 50, whispered(samples)):
        assert detected(changed) > 0.9 * detected(samples)
    silence = np.random.default_rng(0).normal(0, 1e-4, RATE)
    clips = read(outside_data, "calls/utterances", 128) + read(outside_data, "learners/dev", 60)
    assert all(detected(np.concatenate([silence, clip, silence])) for clip in clips)
    word = samples[abs(samples).argmax() - RATE // 10 :][: RATE // 5]
    assert detected(np.concatenate([silence, word, silence]))


@pytest.mark.full
def test_hold_music_is_no_speech_and_hides_none(outside_data):
    if not (paths := sorted(Path("/usr/share/asterisk/moh").glob("*.wav"))):
        pytest.skip("Debian's asterisk-moh-opsound-wav is not installed")
    speech = np.concatenate(read(outside_data, "librispeech/dev", 2))
    for path in paths:
        music = harken.audio.resample(*harken.audio.read(path), RATE)
        assert not detected(music)
        under = music[10 * RATE :][: len(speech)]
        assert detected(speech + under * speech.std() / under.std()) > 0.95 * detected(speech)
