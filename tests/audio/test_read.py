import io
import struct
import wave

import numpy as np
import pytest
import soundfile

from harken import audio
from harken.errors import UtteranceError

FORMATS = [
    ("WAV", "PCM_16", 1e-4),
    ("WAV", "PCM_U8", 1e-2),
    ("WAV", "PCM_24", 1e-6),
    ("WAV", "PCM_32", 1e-6),
    ("WAV", "FLOAT", 1e-6),
    ("WAV", "DOUBLE", 1e-6),
    ("WAV", "ALAW", 2e-2),
    ("WAVEX", "PCM_24", 1e-6),
    ("WAVEX", "FLOAT", 1e-6),
    ("WAV", "ULAW", 2e-2),
    ("WAVEX", "PCM_16", 1e-4),
    ("FLAC", "PCM_16", 1e-4),
    ("FLAC", "PCM_24", 1e-6),
    ("NIST", "PCM_16", 1e-4),
    ("NIST", "ULAW", 2e-2),
    ("OGG", "VORBIS", 5e-2),
    ("OGG", "OPUS", 5e-2),
    ("MP3", "MPEG_LAYER_III", 5e-2),
]


def tone(hertz=440, rate=16000, seconds=3):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)


def encode(samples, format="WAV", subtype="PCM_16", rate=16000):
    stream = io.BytesIO()
    soundfile.write(stream, samples, rate, subtype, format=format)
    return stream.getvalue()


@pytest.mark.parametrize(("format", "subtype", "tolerance"), FORMATS)
def test_each_format_gives_back_its_tone_whatever_its_name(tmp_path, format, subtype, tolerance):
    (tmp_path / "a.wav").write_bytes(encode(tone(), format, subtype))
    samples, rate = audio.read(tmp_path / "a.wav")
    # FFmpeg misplaces the end of a Vorbis file that is all on one page.
    length = pytest.approx(48000, abs=256 * (subtype == "VORBIS"))
    assert (rate, samples.dtype, len(samples)) == (16000, np.float32, length)
    np.testing.assert_allclose(samples[2000:46000], tone()[2000:46000], atol=tolerance)


@pytest.mark.parametrize(("format", "subtype", "_"), FORMATS)
@pytest.mark.parametrize("share", [0, 0.001, 0.4, 0.8])
def test_a_file_cut_short_never_passes(tmp_path, format, subtype, _, share):
    data = encode(tone(), format, subtype)
    (tmp_path / "cut").write_bytes(data[: int(share * len(data))])
    with pytest.raises(UtteranceError, match="cut") as error:
        audio.read(tmp_path / "cut")
    assert error.value.reason == "damaged audio"


@pytest.mark.parametrize(("format", "subtype", "_"), FORMATS)
def test_random_damage_gives_samples_or_our_error(format, subtype, _):
    random, data = np.random.default_rng(0), encode(tone(seconds=1), format, subtype)
    lengths = []
    for _ in range(40):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(0, 120, 3)] = random.integers(0, 256, 3)
        try:
            samples, _ = audio.read(damaged.tobytes())
        except UtteranceError:
            continue
        assert samples.ndim == 1 and np.all(np.abs(samples) <= 1)
        lengths.append(len(samples))
    # Ogg's checksums notice any change. In the other formats, most bytes of the start do no harm.
    assert len(audio.read(data)[0]) >= 16000 and (format == "OGG" or 16000 in lengths)


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
@pytest.mark.parametrize("placeholder", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_placeholder_length_means_all_that_is_there(subtype, placeholder):
    data = bytearray(encode(tone(), subtype=subtype))
    struct.pack_into("<I", data, 4, placeholder)
    struct.pack_into("<I", data, data.index(b"data") + 4, placeholder)
    np.testing.assert_allclose(audio.read(bytes(data))[0], tone(), atol=1e-4)


def test_flac_from_a_pipe_has_no_length_and_is_read_whole():
    data = bytearray(encode(tone(), "FLAC"))
    data[22:26] = bytes(4)
    np.testing.assert_allclose(audio.read(bytes(data))[0], tone(), atol=1e-4)


@pytest.mark.parametrize(("format", "subtype"), [("MP3", None), ("OGG", "OPUS"), ("FLAC", None)])
def test_a_recording_of_several_blocks_has_no_seam(format, subtype):
    data = encode(tone(rate=48000, seconds=23), format, subtype, 48000)
    whole, _ = soundfile.read(io.BytesIO(data), dtype="float32")
    np.testing.assert_allclose(audio.read(data)[0], whole, atol=1e-5 if format != "OGG" else 1e-3)


def test_channels_are_mixed_or_picked():
    pcm = np.random.default_rng(0).integers(-32768, 32768, (500, 3), dtype=np.int16)
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((3, 2, 8000, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    data = stream.getvalue() + b"LIST\x04\0\0\0INFO"
    np.testing.assert_allclose(audio.read(data)[0], pcm.mean(1) / 32768, atol=1e-6)
    np.testing.assert_array_equal(audio.read(data, channel=2)[0], pcm[:, 2] / 32768)
    with pytest.raises(UtteranceError, match="no channel 3"):
        audio.read(data, channel=3)


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_another_rate_is_resampled_not_relabelled(rate):
    samples, new_rate = audio.read(encode(tone(rate=rate), rate=rate), sample_rate=16000)
    assert new_rate == 16000
    np.testing.assert_allclose(samples[500:-500], tone()[500:-500], atol=1e-3)


def test_what_cannot_be_read_says_why(tmp_path):
    with pytest.raises(UtteranceError, match=r"absent\.wav: No such file"):
        audio.read(tmp_path / "absent.wav")
    with pytest.raises(UtteranceError, match="sph2pipe"):
        audio.read(b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\n")
    with pytest.raises(UtteranceError, match="NaN"):
        audio.read(encode(np.full(10, np.nan), subtype="FLOAT"))


def test_a_truncated_ogg_download_padded_with_zeros_is_refused():
    data = encode(tone(seconds=30), "OGG", "VORBIS")
    with pytest.raises(UtteranceError, match="cut short"):
        audio.read(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert len(audio.read(data + b"TAG".ljust(128))[0]) == 480_000


def without_length(mp3):
    """As an encoder writes to a pipe: no Xing frame."""
    assert b"Xing" in mp3[:50]
    return mp3[mp3.index(mp3[:2], mp3.index(b"LAME") + 36) :]


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("channels", [1, 2])
def test_an_mp3_that_states_no_length_is_read_past_the_decoders_guess(rate, channels):
    loud_then_quiet = np.concatenate(
        [np.random.default_rng(0).uniform(-0.5, 0.5, rate), tone(rate=rate, seconds=9)]
    )
    data = without_length(encode(np.tile(loud_then_quiet[:, None], channels), "MP3", None, rate))
    assert len(audio.read(data)[0]) / rate == pytest.approx(10, abs=0.3)
