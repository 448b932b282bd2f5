import json
import pickle

import numpy as np
import pytest
import soundfile
import soxr
import torch

from harken import streamdata
from harken.audio.polyphase import resample_quickly
from harken.corpus import Tally
from harken.errors import DataError, UtteranceError
from harken.text import make_tokenizer


def through(stage, seed=0, **fields):
    (sample,) = pickle.loads(pickle.dumps(stage))([{"__key__": "u", "__seed__": seed} | fields])
    return sample


def test_tokenising_keeps_case_and_listed_symbols():
    table = {"<unk>": 1, "a": 2, "B": 3, "<space>": 4, "[noise]": 5}
    stage = streamdata.audio_tokenize(table, non_lang_syms=["[noise]"])
    assert through(stage, txt="aB [noise]b")["label"] == [2, 3, 4, 5, 1]
    with pytest.raises(UtteranceError, match="'clip': 'b' is not in the table"):
        through(streamdata.audio_tokenize({"a": 1}), txt="ab", fname="clip")


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_speed_changes_length_and_pitch_together(speed):
    wav = torch.sin(2 * torch.pi * 1000 * torch.arange(8000) / 8000)[None]
    sample = through(streamdata.audio_speed_perturb([speed], 16000), wav=wav, sample_rate=8000)
    assert sample["sample_rate"] == 16000
    assert sample["wav"].shape == (1, round(16000 / speed))
    assert np.abs(np.fft.rfft(sample["wav"][0], 16000)).argmax() == round(1000 * speed)


def test_masks_stay_within_their_limits_and_leave_the_input_alone():
    feat = torch.ones(50, 20)
    stage = streamdata.audio_spec_aug(
        max_w=0,
        max_f=6,
        num_f_mask=1,
        f_replace_with_zero=True,
        num_t_mask=1,
        t_replace_with_zero=True,
        max_t_share=0.2,
    )
    masked = [through(stage, seed, feat=feat)["feat"] == 0 for seed in range(200)]
    assert {int(each.all(0).sum()) for each in masked} == set(range(7))
    assert {int(each.all(1).sum()) for each in masked} == set(range(11))
    assert feat.all()


@pytest.mark.parametrize("time", [1, 10, 11, 12, 80])
def test_a_time_warp_keeps_the_length_and_the_order(time):
    ramp = torch.arange(time, dtype=torch.float32)[:, None].repeat(1, 3)
    stage = streamdata.audio_spec_aug(num_f_mask=0, num_t_mask=0)
    warped = [through(stage, seed, feat=ramp)["feat"] for seed in range(30)]
    assert all(each.shape == ramp.shape and (each.diff(dim=0) >= 0).all() for each in warped)
    assert all(torch.equal(each, ramp) for each in warped) == (time <= 10)


def test_gain_and_stretch_span_their_ranges():
    gains = [
        through(streamdata.audio_gain(6), n, wav=torch.ones(1, 1))["wav"].item() for n in range(300)
    ]
    assert (min(gains), max(gains)) == pytest.approx((0.5, 2), rel=0.03)
    stage = streamdata.audio_stretch(0.1)
    lengths = {len(through(stage, seed, feat=torch.ones(40, 2))["feat"]) for seed in range(300)}
    assert lengths == set(range(36, 45))


def test_two_channels_are_not_taken_for_one_long_one():
    with pytest.raises(DataError, match="shape"):
        through(streamdata.audio_compute_fbank(), wav=torch.zeros(2, 999), sample_rate=16000)


def test_words_and_pieces_are_tokenised_too(tmp_path):
    assert through(streamdata.audio_tokenize({"a": 1, "bc": 2}, split_with_space=True), txt="bc a")[
        "label"
    ] == [2, 1]
    tokenizer = make_tokenizer(["low lower Lowest"], "sentencepiece")
    tokenizer.save(tmp_path)
    stage = streamdata.audio_tokenize(tokenizer.ids, tmp_path / "sentencepiece.model")
    assert tokenizer.decode(through(stage, txt="Lowest low")["label"]) == "Lowest low"


def test_the_filters_bounds_are_inclusive_and_its_drops_can_be_counted():
    cases = {
        "a": (800, 1),
        "b": (799, 1),
        "c": (1600, 5),
        "d": (1601, 5),
        "e": (800, 0),
        "f": (800, 4),
    }
    samples = [
        {"__key__": key, "wav": torch.zeros(1, count), "sample_rate": 8000, "label": [1] * tokens}
        for key, (count, tokens) in cases.items()
    ]
    tally = Tally()
    stage = streamdata.audio_data_filter(
        max_length=20, max_output_input_ratio=0.25, handler=tally.skip
    )
    assert [sample["__key__"] for sample in stage(samples)] == ["a", "c"]
    assert {id: reason for id, reason, _ in tally.problems} == {
        "b": "too few frames",
        "d": "too many frames",
        "e": "too few tokens",
        "f": "too many tokens a frame",
    }


def test_fbank_keeps_other_keys_and_cmvn_leaves_padding_alone(tmp_path):
    samples = [
        through(
            streamdata.audio_compute_fbank(23),
            wav=torch.randn(1, n) / 9,
            sample_rate=8000,
            fname="u",
            extra=1,
        )
        for n in (900, 4000)
    ]
    assert samples[0]["extra"] == 1
    frames = torch.cat([sample["feat"] for sample in samples]).double()
    stats = {"mean_stat": frames.sum(0).tolist(), "var_stat": frames.square().sum(0).tolist()}
    (tmp_path / "cmvn").write_text(json.dumps(stats | {"frame_num": len(frames)}))
    ((_, feats, lengths, _, _),) = streamdata.audio_cmvn(tmp_path / "cmvn")(
        streamdata.audio_padding()([samples])
    )
    unpadded = torch.cat([feats[0], feats[1, : lengths[1]]])
    torch.testing.assert_close(
        torch.var_mean(unpadded, 0, correction=0),
        (torch.ones(23), torch.zeros(23)),
        atol=1e-4,
        rtol=0,
    )
    assert not feats[1, lengths[1] :].any()
    (tmp_path / "cmvn").write_text('{"mean_stat": [NaN], "var_stat": [1], "frame_num": 1}')
    with pytest.raises(DataError, match="mean_stat"):
        list(streamdata.audio_cmvn(tmp_path / "cmvn")([]))


@pytest.mark.parametrize(
    ("rate", "new_rate"),
    [(14400, 16000), (17600, 16000), (7200, 16000), (48000, 16000), (15200, 16000), (48510, 16000)],
)
def test_the_quick_resampler_agrees_with_soxr_in_its_band(rate, new_rate):
    time = np.arange(rate + 13) / rate
    tones = sum(np.sin(np.pi * min(rate, new_rate) * share * time) for share in (0.01, 0.4, 0.84))
    ours, theirs = (
        f(tones.astype(np.float32), rate, new_rate) for f in (resample_quickly, soxr.resample)
    )
    np.testing.assert_allclose(ours[300:-300], theirs[300:-300], atol=2e-3)
    for count in (0, 1, 50):
        assert len(resample_quickly(np.ones(count, np.float32), rate, new_rate)) == round(
            count * new_rate / rate
        )


def test_the_quick_resampler_does_not_fold_high_tones_back():
    tone = np.sin(2 * np.pi * 8450 * np.arange(17600) / 17600).astype(np.float32)
    assert np.abs(resample_quickly(tone, 17600, 16000)[100:-100]).max() < 10 ** (-70 / 20)


@pytest.mark.parametrize("noise_frames", [300, 40000])
def test_noise_is_added_at_the_drawn_ratio_whatever_its_rate_and_length(tmp_path, noise_frames):
    soundfile.write(
        tmp_path / "hum.flac", np.random.default_rng(0).normal(0, 0.1, noise_frames), 16000
    )
    wav, stage = torch.randn(1, 8000) / 9, streamdata.audio_add_noise(tmp_path, (5, 15), 0.5)
    added = [through(stage, seed, wav=wav, sample_rate=8000)["wav"] - wav for seed in range(200)]
    ratios = [
        float(10 * (wav.square().sum() / each.square().sum()).log10())
        for each in added
        if each.any()
    ]
    assert len(ratios) == pytest.approx(100, abs=22)
    assert (min(ratios), max(ratios)) == pytest.approx((5, 15), abs=0.5)
    (tmp_path / "hum.flac").write_text("damaged")
    with pytest.raises(DataError, match=r"hum\.flac"):
        through(streamdata.audio_add_noise(tmp_path), wav=wav, sample_rate=8000)


@pytest.mark.parametrize("frames", [5, 3000])
def test_a_room_is_a_convolution_that_keeps_timing_and_energy(tmp_path, frames):
    response = np.random.default_rng(0).normal(0, 0.05, 200).astype(np.float32)
    response[17] = 0.9
    soundfile.write(tmp_path / "room.wav", response, 8000, "FLOAT")
    wav = torch.randn(1, frames)
    wet = through(streamdata.audio_reverberate(tmp_path), wav=wav, sample_rate=8000)["wav"][0]
    expected = np.convolve(wav[0], response)[17 : 17 + frames]
    np.testing.assert_allclose(
        wet, expected * float(wav.norm()) / np.linalg.norm(expected), atol=1e-5
    )
