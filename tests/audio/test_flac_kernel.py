import io
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from harken.audio.flac_kernel import decode_trusted_flac


def signals(seed):
    """Between them, they make the encoder use every kind of subframe."""
    random = np.random.default_rng(seed)
    count = int(random.choice([1, 15, 192, 300, 4096, 4097, 9000]))
    tones = sum(np.sin(np.arange(count) * random.uniform(0, 2)) for _ in range(6)) * 4000
    clicks = np.where(random.random(count) < 0.002, 32767, random.integers(-1, 2, count))
    noise = random.integers(-32768, 32768, count)
    parts = [tones, tones // 64 * 64, clicks, noise, np.full(count, -77), np.arange(count)]
    return [part.astype(np.int16) for part in (*parts, np.concatenate(parts))]


def encode(samples, rate=16000, **options):
    stream = io.BytesIO()
    soundfile.write(stream, samples, rate, format="FLAC", **options)
    return stream.getvalue()


def assert_decodes(data, pcm, rate):
    samples, decoded_rate = decode_trusted_flac(data)
    assert decoded_rate == rate
    np.testing.assert_array_equal(samples * 32768, pcm)


@pytest.mark.parametrize("seed", range(24))
def test_what_libflac_encodes_comes_back_bit_for_bit(seed):
    rate = [8000, 11000, 11025, 16000, 44100, 100010][seed % 6]
    for pcm in signals(seed):
        assert_decodes(encode(pcm, rate, compression_level=seed % 4 / 3), pcm, rate)


def test_frame_numbers_of_several_bytes_are_stepped_over():
    pcm = np.arange(2100 * 1152).astype(np.int16)
    assert_decodes(encode(pcm, compression_level=0), pcm, 16000)


def test_residuals_that_are_not_rice_coded_are_read():
    # libFLAC never writes these: one partition, escaped, of 5-bit numbers, with no prediction.
    values = [-16, 15, 0, -1] * 4
    subframe_header, residual_header = "0001000" + "0", "00" + "0000" + "1111" + "00101"
    bits = subframe_header + residual_header + "".join(f"{n % 32:05b}" for n in values)
    whole = encode(np.zeros(16, np.int16))
    header = whole[: whole.rindex(b"\xff\xf8") + 7]
    body = int(bits + "0", 2).to_bytes(13)
    assert_decodes(header + body + bytes(2), values, 16000)


def test_other_files_are_left_to_libsndfile():
    others = [encode(np.zeros((9, 2))), encode(np.zeros(9), subtype="PCM_24"), b"RIFF" * 20, b""]
    assert [decode_trusted_flac(data) for data in others] == [None] * 4


def test_damage_cannot_take_it_outside_its_arrays():
    random, data = np.random.default_rng(0), encode(signals(3)[-1])
    for length in range(0, len(data) - 2, 37):
        assert decode_trusted_flac(data[:length]) is None
    for _ in range(2000):
        damaged = np.frombuffer(data, np.uint8).copy()
        noise = random.integers(0, 256, 3)
        damaged[random.integers(26, random.choice([200, len(data)]), 3)] = noise
        decoded = decode_trusted_flac(damaged.tobytes())
        assert decoded is None or len(decoded[0]) == len(signals(3)[-1])


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("flac"), reason="needs Debian's flac")
@pytest.mark.parametrize(
    "flags", ["-l 32 -b 65535 -e", "-l 12 -b 576 -r 6", "-b 16 -l 8 -q 15", "-0"]
)
def test_real_speech_under_the_encoders_rarer_settings(outside_data, tmp_path, flags):
    for path in sorted((outside_data / "data/an4/audio").glob("*/*.flac"))[::40]:
        pcm, rate = soundfile.read(path, dtype="int16")
        assert_decodes(path.read_bytes(), pcm, rate)
        command = ["flac", "--lax", "-sf", *flags.split(), path, "-o", tmp_path / "a.flac"]
        subprocess.run([*command, "--no-preserve-modtime"], check=True)
        assert_decodes((tmp_path / "a.flac").read_bytes(), pcm, rate)
