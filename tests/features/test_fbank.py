import json

import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile

from harken.errors import ConfigError, DataError
from harken.features import fbank
from harken.features.cmvn import mean_and_deviation
from harken.features.sinc import resample_like_kaldi

KNF_NAMES = {
    "frame_length": "frame_length_ms",
    "frame_shift": "frame_shift_ms",
    "preemphasis_coefficient": "preemph_coeff",
    "num_mel_bins": "num_bins",
}


def oracle(samples, rate, **options):
    settings = knf.FbankOptions()
    for name, value in ({"dither": 0, "samp_freq": rate} | options).items():
        name = KNF_NAMES.get(name, name)
        owners = (settings.frame_opts, settings.mel_opts, settings)
        setattr(next(owner for owner in owners if hasattr(owner, name)), name, value)
    extractor = knf.OnlineFbank(settings)
    extractor.accept_waveform(rate, samples.astype(np.float32))
    extractor.input_finished()
    return np.array([extractor.get_frame(i) for i in range(extractor.num_frames_ready)])


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(300, 3000, count).astype(np.int16)


@pytest.mark.parametrize("seed", range(60))
def test_random_options_give_what_kaldi_native_fbank_gives(seed):
    random = np.random.default_rng(seed)
    rate = int(random.choice([8000, 11025, 16000, 22050, 44100, 48000]))
    switches = ["remove_dc_offset", "snip_edges", "use_energy", "raw_energy", "htk_compat"]
    options = {name: bool(random.integers(2)) for name in [*switches, "use_power"]} | {
        "frame_length": float(random.choice([16, 20, 25, 32, 50])),
        "frame_shift": float(random.choice([5, 10, 12.5, 15])),
        "window_type": str(random.choice(["povey", "hamming", "hanning", "blackman", "sine"])),
        "preemphasis_coefficient": float(random.choice([0, 0.97])),
        "num_mel_bins": int(random.integers(5, 30)),
        "high_freq": float(random.choice([0, -400])),
    }
    if int(rate * options["frame_length"] / 1000) % 2 == 0:
        options["round_to_power_of_two"] = bool(random.integers(2))
    samples = noise(int(rate * random.uniform(0.06, 0.9)), seed)
    np.testing.assert_allclose(
        fbank(samples, rate, **options), oracle(samples, rate, **options), atol=2e-3
    )


@pytest.mark.parametrize("snip_edges", [True, False])
@pytest.mark.parametrize(
    "count", [0, 1, 79, 80, 199, 399, 400, 559, 560, 1520, 1680, 2800, 2960, 10480, 10640]
)
def test_lengths_at_the_edges_of_frames_lanes_and_tiles(count, snip_edges):
    ours, theirs = (f(noise(count), 16000, snip_edges=snip_edges) for f in (fbank, oracle))
    np.testing.assert_allclose(ours, theirs.reshape(-1, 23), atol=2e-3)


def test_a_hop_longer_than_the_frame_skips_samples():
    options = {"frame_length": 20, "frame_shift": 40}
    every_frame = fbank(noise(16000), 16000, frame_length=20, frame_shift=20)
    np.testing.assert_array_equal(fbank(noise(16000), 16000, **options), every_frame[::2])


def test_frame_sizes_are_truncated_in_kaldis_precision():
    # Kaldi's program makes a frame of 162 samples here: 16.3 is a little less in single precision.
    counts = [len(fbank(noise(count), 10000, frame_length=16.3)) for count in (161, 162)]
    assert counts == [0, 1]


def test_integers_and_floats_of_one_file_give_the_same():
    samples = noise(4000)
    expected = fbank(samples, 16000)
    for same in (samples / 32768, samples.tolist(), samples[None], np.repeat(samples, 2)[::2]):
        np.testing.assert_array_equal(fbank(same, 16000), expected)


@pytest.mark.parametrize("level", [0, 1234])
def test_a_constant_signal_gives_kaldis_floor(level):
    samples = np.full(2000, level, np.int16)
    np.testing.assert_allclose(fbank(samples, 16000), oracle(samples, 16000), atol=1e-5)


def test_dither_is_seeded_and_as_loud_as_kaldis():
    silence = np.zeros(16000 * 20, np.int16)
    ours = fbank(silence, 16000, dither=2, seed=1)
    theirs = oracle(np.random.default_rng(0).normal(0, 2, len(silence)), 16000)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.15)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.15)
    np.testing.assert_array_equal(ours, fbank(silence, 16000, dither=2, seed=1))
    assert not np.array_equal(ours, fbank(silence, 16000, dither=2, seed=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_mel_bin": 40}, "Did you mean 'num_mel_bins'"),
        ({"num_mel_bins": 400}, "leaves a filter empty"),
        ({"frame_shift": 0.01}, "frame_shift"),
        ({"high_freq": 9000}, "below 8000 Hz"),
        ({"sample_frequency": 8000}, "16000 Hz.*8000.*allow_downsample"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ConfigError, match=message):
        fbank(noise(1000), 16000, **options)


@pytest.mark.parametrize("samples", [np.zeros((1000, 2)), np.full(1000, np.nan)])
def test_bad_samples_are_refused(samples):
    with pytest.raises(DataError):
        fbank(samples, 16000)


@pytest.mark.parametrize(("rate", "new_rate"), [(16000, 8000), (8000, 16000), (44100, 16000)])
def test_kaldis_resampler_keeps_a_tone(rate, new_rate):
    tone, expected = (np.sin(2 * np.pi * 440 * np.arange(r) / r) for r in (rate, new_rate))
    resampled = resample_like_kaldi(tone.astype(np.float32), rate, new_rate)
    np.testing.assert_allclose(resampled[50:-50], expected[50:-50], atol=5e-3)


def test_moments_are_those_of_all_frames_together():
    parts = [np.random.default_rng(n).normal(9, 3, (n, 4)).astype(np.float32) for n in (1, 7, 90)]
    mean, deviation = mean_and_deviation(parts)
    np.testing.assert_allclose(mean, np.concatenate(parts).mean(0), rtol=1e-5)
    np.testing.assert_allclose(deviation, np.concatenate(parts).std(0), rtol=1e-5)


@pytest.mark.full
def test_every_fbank_case_that_kaldi_wrote(outside_data):
    folder = outside_data / "fixtures/kaldi/features"
    cases = json.loads((folder / "cases.json").read_text())["cases"]
    cases = [case for case in cases if case["kind"] == "fbank"]
    assert len(cases) == 9
    for case in cases:
        samples, rate = soundfile.read(folder / case["files"]["wav"], dtype="int16")
        ours, kaldis = fbank(samples, rate, **case["options"]), np.load(folder / case["expected"])
        np.testing.assert_allclose(ours, kaldis, atol=1e-3, rtol=1e-5, err_msg=case["name"])
