"""What a player plays gives the clean clip's samples, each at its own time."""

import fractions
import io
import shutil
import subprocess
import tracemalloc
from importlib import resources

import av
import numpy as np
import pytest
import soundfile

from harken import audio
from harken.audio import blocks, decoding
from harken.errors import UtteranceError
from tests.audio.test_read import encode
from tests.tones import read_manifest

RATE = 16000


@pytest.fixture(scope="module", params=["synthetic", pytest.param("real", marks=pytest.mark.full)])
def clip(request):
    """Eight seconds of speech."""
    path = resources.files("harken") / "demo_corpus/annie.opus"
    if request.param == "real":
        folder = request.getfixturevalue("outside_data") / "data/librispeech"
        longest = max(read_manifest(folder / "test-other.jsonl"), key=lambda each: each["duration"])
        path = folder / longest["audio_filepath"]
    samples, _ = soundfile.read(path, dtype="int16")
    return samples[: 8 * RATE] / np.float32(32768)


def encoded(format, codec, *tracks, default=None, edit=list, **options):
    """A file with an audio track for each array. `edit` is given the packets."""
    with av.open(stream := io.BytesIO(), "w", format, options=options) as file:
        sounds = [file.add_stream(codec, RATE, layout="mono") for _ in tracks]
        for number, sound in enumerate(sounds):
            sound.bit_rate = 64000
            sound.disposition = av.stream.Disposition.default.value * (number == default)
        for sound, samples in zip(sounds, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
            frame.rate, frame.time_base, frame.pts = RATE, fractions.Fraction(1, RATE), 0
            file.mux(edit([*sound.encode(frame), *sound.encode()]))
    return stream.getvalue()


def lag_of(part, whole):
    """Where `part` lies in `whole`, in samples. It must be the same sound."""
    spectrum = np.fft.rfft(whole, 2**18) * np.fft.rfft(part, 2**18).conj()
    lag = int(np.fft.irfft(spectrum)[: len(whole) - len(part) + 1].argmax())
    assert np.corrcoef(part, whole[lag : lag + len(part)])[0, 1] > 0.9
    return lag


def lags(clip, data, *seconds, **choice):
    """Return how many samples later than in the clip each of these seconds comes in the file."""
    decoded = audio.read(data, RATE, **choice)[0]
    return [lag_of(clip[second * RATE :][:RATE], decoded) - second * RATE for second in seconds]


@pytest.mark.parametrize("format", ["mp4", "matroska"])
def test_the_track_that_plays_is_read_and_any_other_can_be_chosen(clip, format):
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, len(clip))
    data = encoded(format, "alac", noise, clip, default=1)
    np.testing.assert_allclose(audio.read(data)[0], clip, atol=1e-4)
    np.testing.assert_allclose(audio.read(data, track=0)[0], noise, atol=1e-4)
    with pytest.raises(UtteranceError, match=r"no audio track 2. Choose from 0 to 1"):
        audio.read(data, track=2)


def test_a_plain_file_has_one_track(clip):
    with pytest.raises(UtteranceError, match="only track 0"):
        audio.read(encoded("wav", "pcm_s16le", clip), track=1)


@pytest.mark.parametrize("gain", [1, 0.6, 1.1])
def test_channels_in_opposite_phase_do_not_cancel(clip, gain):
    stereo = np.stack([clip, -gain * clip], 1) / 2
    soundfile.write(stream := io.BytesIO(), stereo, RATE, "FLOAT", format="WAV")
    np.testing.assert_allclose(audio.read(stream.getvalue())[0], clip * (1 + gain) / 4, atol=1e-6)
    with blocks.opened(stream.getvalue()) as recording:
        streamed = np.concatenate(list(blocks.mono(recording, None)))
    np.testing.assert_allclose(streamed, clip * (1 + gain) / 4, atol=1e-6)


def test_two_speakers_on_their_own_channels_are_mixed_as_they_are(clip):
    stereo = np.stack([clip, clip[::-1]], 1)
    soundfile.write(stream := io.BytesIO(), stereo, RATE, "FLOAT", format="WAV")
    np.testing.assert_allclose(audio.read(stream.getvalue())[0], stereo.mean(1), atol=1e-6)


def test_an_mp3_may_start_inside_a_frame(clip):
    data = encoded("mp3", "libmp3lame", clip)
    for cut in np.random.default_rng(0).integers(700, 4000, 5):
        early, late = lags(clip, data[cut:], 2, 6)
        assert early == late and -RATE < early < 0.1 * RATE


def test_alac_in_caf_is_exact(clip):
    np.testing.assert_allclose(audio.read(encoded("caf", "alac", clip))[0], clip, atol=1e-6)


@pytest.mark.parametrize("codec", ["g722", "libmp3lame", "adpcm_ms"])
def test_compressed_sound_in_wav_is_read(clip, codec):
    early, late = lags(clip, encoded("wav", codec, clip), 1, 6)
    assert early == late and 0 <= early < 0.1 * RATE  # the codec's own delay


def test_opus_keeps_its_rate_and_its_length(clip):
    samples, rate = audio.read(data := encoded("ogg", "libopus", clip))
    assert (len(samples), rate, lags(clip, data, 1, 6)) == (len(clip), RATE, [0, 0])


def test_opus_that_was_cut_without_decoding_is_read(clip):
    data = encoded("ogg", "libopus", clip, edit=lambda packets: packets[50:-40])
    assert lags(clip, data, 2, 5) == pytest.approx([-RATE, -RATE], abs=0.02 * RATE)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="install ffmpeg")
@pytest.mark.parametrize("order", ["-ss 1.3 -i a.opus", "-i a.opus -ss 1.3"])
def test_opus_that_ffmpeg_cut_is_read(clip, order, tmp_path):
    (tmp_path / "a.opus").write_bytes(encoded("ogg", "libopus", clip))
    subprocess.run(f"ffmpeg -v error {order} -c copy b.opus".split(), cwd=tmp_path, check=True)
    early, late = lags(clip, tmp_path / "b.opus", 3, 6)
    assert early == late and -1.4 * RATE < early < -0.9 * RATE


@pytest.mark.parametrize("format", ["ogg", "webm"])
def test_opus_with_a_gap_keeps_time(clip, format):
    data = encoded(format, "libopus", clip, edit=lambda packets: packets[:150] + packets[200:])
    assert lags(clip, data, 1, 6) == pytest.approx([0, 0], abs=0.01 * RATE)


@pytest.mark.parametrize(
    ("format", "subtype", "second_rate"),
    [("MP3", None, RATE), ("MP3", None, 48000), ("OGG", "OPUS", 48000), ("OGG", "VORBIS", RATE)],
)
def test_files_joined_with_cat_are_read_to_the_end(clip, format, subtype, second_rate):
    one = encode(clip[: 4 * RATE], format, subtype)
    two = encode(audio.resample(clip[4 * RATE :], RATE, second_rate), format, subtype, second_rate)
    picture = b"ID3\x03\0\0\0\0\x10\0" + np.random.default_rng(0).bytes(2048)
    tag = picture if format == "MP3" else b""
    assert lags(clip, tag + one + tag + two, 1, 6) == pytest.approx([0, 0], abs=0.3 * RATE)


@pytest.mark.parametrize("codec", ["aac", "mp2"])
def test_a_transport_stream_that_lacks_a_packet_keeps_time(clip, codec):
    data = encoded("mpegts", codec, clip)
    expected = lags(clip, data, 1, 6)
    for lost in len(data) // 188 // 2 + np.arange(20):
        damaged = data[: 188 * lost] + data[188 * (lost + 1) :]
        assert lags(clip, damaged, 1, 6) == pytest.approx(expected, abs=0.002 * RATE)


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        ("mp4", "aac"),
        ("matroska", "aac"),
        ("caf", "alac"),
        ("ogg", "libopus"),
        ("mp3", "libmp3lame"),
    ],
)
def test_a_file_with_much_overwritten_is_named(clip, format, codec, tmp_path):
    data = bytearray(encoded(format, codec, clip))
    third = len(data) // 3
    data[third : 2 * third] = np.random.default_rng(0).bytes(third)
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(UtteranceError, match="bad") as error:
        audio.read(tmp_path / "bad")
    assert error.value.reason == "damaged audio"


def test_a_list_of_other_files_is_no_recording(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ts").write_bytes(encoded("mpegts", "aac", clip))
    for text in (
        "ffconcat version 1.0\nfile a.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:8,\na.ts\n#EXT-X-ENDLIST\n",
    ):
        with pytest.raises(UtteranceError, match="no audio or video file"):
            audio.read(text.encode())


@pytest.mark.parametrize(
    ("format", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("ogg", "libopus")]
)
def test_the_limit_on_samples_holds_before_they_are_kept(
    clip, format, codec, tmp_path, monkeypatch
):
    long = np.tile(clip, 16)
    (tmp_path / "long").write_bytes(encoded(format, codec, long))
    whole = audio.read(tmp_path / "long")[0]
    monkeypatch.setattr(decoding, "_MAX_UNCHECKED", 1000)
    np.testing.assert_array_equal(audio.read(tmp_path / "long")[0], whole)
    monkeypatch.setattr(decoding, "MAX_SAMPLES", len(long) - 100)
    tracemalloc.start()
    with pytest.raises(UtteranceError, match="Cut it into shorter"):
        audio.read(tmp_path / "long")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes / 3


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp3", "libmp3lame", {"write_xing": "0"}),
        ("adts", "aac", {}),
        ("wav", "libmp3lame", {}),
        ("mpegts", "mp2", {}),
    ],
)
def test_frames_without_times_that_were_zeroed_are_missed(clip, format, codec, options):
    data = bytearray(encoded(format, codec, np.tile(clip, 4), **options))
    audio.read(bytes(data))
    third = len(data) // 3
    data[third : 2 * third] = bytes(third)
    with pytest.raises(UtteranceError) as error:
        audio.read(bytes(data))
    assert error.value.reason == "damaged audio"


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_tag_before_a_plain_file_hides_neither_its_sound_nor_a_cut(clip, format):
    soundfile.write(stream := io.BytesIO(), clip, RATE, format=format)
    tag, data = b"ID3\3\0\0\0\0\0\x10" + bytes(16), stream.getvalue()
    np.testing.assert_array_equal(audio.read(tag + data)[0], audio.read(data)[0])
    with pytest.raises(UtteranceError):
        audio.read(tag + data[: len(data) // 2])
