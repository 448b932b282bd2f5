"""MFCC, the spectrogram, pitch and what follows them; and the incremental and batched forms."""

import kaldi_native_fbank
import numpy as np
import pytest
import torch

from harken import audio, features, kaldi
from harken.errors import ConfigError, DataError

RATE = 16000
SPARSE_FRAMES = {"frame_length": 20, "frame_shift": 33, "snip_edges": False}
SETTINGS = [
    ("fbank", {}),
    ("fbank", {"snip_edges": False, "use_energy": True, "htk_compat": True, "raw_energy": False}),
    ("fbank", {"use_power": False, "use_energy": True, "frame_length": 5, "num_mel_bins": 9}),
    ("mfcc", {}),
    ("mfcc", {"num_mel_bins": 40, "num_ceps": 40, "use_energy": False, "snip_edges": False}),
    ("mfcc", {"htk_compat": True, "use_energy": False, "cepstral_lifter": 0}),
    ("mfcc", {"htk_compat": True, "energy_floor": 1e9, **SPARSE_FRAMES}),
    ("spectrogram", {"round_to_power_of_two": False}),
]


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(0, 2000, size).astype(np.int16)


@pytest.mark.parametrize("options", [options for kind, options in SETTINGS if kind == "mfcc"])
def test_mfcc_equals_kaldi_native_fbank(options):
    peer = kaldi_native_fbank.MfccOptions()
    peer.frame_opts.dither = 0
    for name, value in options.items():
        name = {"num_mel_bins": "num_bins"}.get(name, f"{name}_ms" if "frame_" in name else name)
        owners = peer, peer.frame_opts, peer.mel_opts
        setattr(next(owner for owner in owners if hasattr(owner, name)), name, value)
    extractor = kaldi_native_fbank.OnlineMfcc(peer)
    extractor.accept_waveform(RATE, noise(9000).astype(np.float32))
    extractor.input_finished()
    expected = [extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)]
    np.testing.assert_allclose(features.mfcc(noise(9000), RATE, **options), expected, atol=2e-3)


def test_the_spectrogram_is_the_log_power_after_the_log_energy():
    plain = {"window_type": "rectangular", "preemphasis_coefficient": 0, "remove_dc_offset": False}
    (frame,), samples = features.spectrogram(noise(400), RATE, **plain), noise(400).astype(float)
    expected = np.log([samples @ samples, *np.abs(np.fft.rfft(samples, 512))[1:] ** 2])
    np.testing.assert_allclose(frame, expected, atol=1e-4)


@pytest.mark.parametrize("dither", [0, 1])
@pytest.mark.parametrize(("kind", "options"), SETTINGS)
def test_any_split_gives_the_same_bits(kind, options, dither):
    random = np.random.default_rng(0)
    for size in (0, 1, 90, 399, 400, 401, 2000, *random.integers(5000, 30000, 4)):
        samples = noise(size, size)
        stream = features.FeatureStream(kind, RATE, seed=5, dither=dither, **options)
        pieces = np.split(samples, np.sort(random.integers(0, size + 1, random.integers(1, 80))))
        frames = [stream.accept(piece if len(piece) % 2 else piece / 32768) for piece in pieces]
        whole = getattr(features, kind)(samples, RATE, seed=5, dither=dither, **options)
        np.testing.assert_array_equal(np.concatenate([*frames, stream.finish()]), whole)


def test_a_stream_gives_frames_at_once_and_keeps_little():
    stream = features.FeatureStream("mfcc", RATE)
    counts = [len(stream.accept(noise(size))) for size in (399, 1, 159, 1, 160_000)]
    assert counts == [0, 1, 0, 1, 1000]
    assert len(stream._buffer) < 4000
    stream.finish()
    with pytest.raises(DataError, match="finished"):
        stream.accept(noise(1))
    with pytest.raises(ConfigError, match="subtract_mean"):
        features.FeatureStream("mfcc", RATE, subtract_mean=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
@pytest.mark.parametrize(("kind", "options"), [*SETTINGS, ("mfcc", {"subtract_mean": True})])
def test_a_padded_batch_in_pytorch_gives_each_recordings_own_frames(kind, options, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    samples, lengths = noise((4, 5000)) / np.float32(32768), [5000, 3333, 130, 0]
    batch = torch.tensor(samples, device=device, requires_grad=True)
    frames, counts = features.BatchedFeatures(kind, RATE, **options).to(device)(
        batch, torch.tensor(lengths)
    )
    for row, count, recording, length in zip(
        frames.detach().cpu(), counts, samples, lengths, strict=True
    ):
        expected = getattr(features, kind)(recording[:length], RATE, **options)
        assert count == len(expected) and not row[count:].any()
        np.testing.assert_allclose(
            row[:count], expected, atol=1e-2 if kind == "spectrogram" else 2e-3
        )
    frames.square().sum().backward()
    assert batch.grad.isfinite().all()
    assert batch.grad[1, :3333].any() and not batch.grad[1, 3333:].any()


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_pitch_follows_a_glide(rate):
    hertz = np.linspace(100, 220, rate)
    phase = 2 * np.pi * hertz.cumsum() / rate
    track = features.pitch(sum(np.sin(k * phase) / (9 * k) for k in range(1, 6)), rate)
    expected = np.interp(np.arange(len(track)) / 100 + 0.015, [0, 1], [100, 220])
    np.testing.assert_allclose(track[2:-2, 1], expected[2:-2], rtol=0.02)
    assert track[2:-2, 0].min() > 0.9 > np.abs(features.pitch(noise(rate), rate)[:, 0]).mean() * 2
    assert features.process_pitch(track)[5:-5, 2].mean() == pytest.approx(np.log(2.2) / 10, rel=0.1)


@pytest.mark.parametrize("size", [0, 1, 399, 400, 1000])
def test_short_and_silent_recordings_give_finite_features(size):
    silence = np.zeros(size, np.int16)
    frames = features.mfcc(silence, RATE)
    for result in (
        features.process_pitch(features.pitch(silence, RATE)),
        features.add_deltas(frames),
        features.splice(frames),
        features.sliding_cmvn(frames, norm_vars=True),
        features.apply_cmvn(frames, features.cmvn_stats(frames), norm_vars=True),
    ):
        assert np.isfinite(result).all() and abs(len(result) - len(frames)) <= 1


def test_deltas_are_slopes_and_splicing_repeats_the_edges():
    squares = (np.arange(20.0) ** 2)[:, None]
    np.testing.assert_allclose(features.add_deltas(squares)[10], [100, 20, 2], atol=1e-4)
    spliced = features.splice([[1], [2], [3]], left_context=2, right_context=1)
    assert spliced.tolist() == [[1, 1, 1, 2], [1, 1, 2, 3], [1, 2, 3, 3]]


def test_statistics_add_up_and_normalise():
    frames = np.random.default_rng(0).normal(5, 3, (50, 4))
    stats = features.cmvn_stats(frames[:20]) + features.cmvn_stats(frames[20:])
    normalised = features.apply_cmvn(frames, stats, norm_vars=True)
    np.testing.assert_allclose(normalised, (frames - frames.mean(0)) / frames.std(0), atol=1e-5)
    restored = features.apply_cmvn(normalised, stats, norm_vars=True, reverse=True)
    np.testing.assert_allclose(restored, frames, atol=1e-5)
    sliding = features.sliding_cmvn(frames, center=True, cmn_window=9)
    np.testing.assert_allclose(
        sliding[[0, 20]], frames[[0, 20]] - [frames[:9].mean(0), frames[16:25].mean(0)], atol=1e-5
    )
    with pytest.raises(DataError, match=r"shape \(2, 4\)"):
        features.apply_cmvn(frames[:, :3], stats)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_random_settings_give_what_kaldis_programs_do(seed, kaldi_programs, tmp_path):
    random = np.random.default_rng(seed)
    frames = random.normal(3, 2, (random.integers(1, 60), 3)).astype(np.float32)
    kaldi.TableWriter(f"ark:{tmp_path}/in").write("u", frames)
    first, second, third = random.integers(1, 40, 3).tolist()
    sliding = {
        "cmn_window": first,
        "min_cmn_window": second,
        "center": seed % 2 > 0,
        "norm_vars": seed % 3 > 0,
    }
    if sliding["center"]:  # there Kaldi insists on a bound that it does not use
        sliding["min_cmn_window"] = 1
    deltas = {"delta_order": first % 4, "delta_window": third % 5 + 1}
    for function, program, options in (
        (features.sliding_cmvn, "apply-cmvn-sliding", sliding),
        (features.add_deltas, "add-deltas", deltas),
        (features.splice, "splice-feats", {"left_context": second, "right_context": third % 3}),
    ):
        kaldi_programs.run(f"{program} {kaldi_programs.flags(options)} ark:in ark:out", tmp_path)
        expected = kaldi.open_table(f"ark:{tmp_path}/out")["u"]
        np.testing.assert_allclose(function(frames, **options), expected, atol=1e-5)


@pytest.mark.full
def test_pitch_on_real_speech_is_kaldis_but_for_ties(outside_data, kaldi_programs, tmp_path):
    paths = sorted((outside_data / "data/an4/audio").glob("*/*.flac"))[::10]
    recordings = [audio.read(path)[0] for path in paths]
    with kaldi.TableWriter(f"ark:{tmp_path}/wav.ark") as writer:
        for number, samples in enumerate(recordings):
            writer.write(str(number), kaldi.Wave(samples, RATE))
    kaldi_programs.run("compute-kaldi-pitch-feats ark:wav.ark ark:out", tmp_path)
    expected = np.concatenate([track for _, track in kaldi.read_table(f"ark:{tmp_path}/out")])
    actual = np.concatenate([features.pitch(samples, RATE) for samples in recordings])
    same = np.isclose(actual, expected, atol=1e-4, rtol=1e-5).all(axis=1)
    assert same.mean() > 0.99
    np.testing.assert_allclose(actual[:, 1], expected[:, 1], rtol=0.021)


@pytest.mark.parametrize("warp", [0.9, 1.1])
def test_warped_filters_are_those_of_kaldi_native_fbank(warp):
    options = kaldi_native_fbank.FbankOptions()
    banks = kaldi_native_fbank.MelBanks(options.mel_opts, options.frame_opts, warp).get_matrix()
    power = np.exp(features.spectrogram(noise(4000), RATE))[:, : banks.shape[1]]
    warped = features.fbank(noise(4000), RATE, vtln_warp=warp)
    np.testing.assert_allclose(warped, np.log(power @ banks.T), atol=1e-3)


def test_log_pitch_is_normalised_over_a_window_that_includes_both_ends():
    hertz = np.random.default_rng(0).uniform(80, 300, 12)
    contexts = {"normalization_left_context": 2, "normalization_right_context": 1}
    processed = features.process_pitch(np.c_[np.full(12, 0.9), hertz], pitch_scale=1, **contexts)
    means = [np.log(hertz[max(0, frame - 2) : frame + 2]).mean() for frame in range(12)]
    np.testing.assert_allclose(processed[:, 1], np.log(hertz) - means, atol=1e-5)
