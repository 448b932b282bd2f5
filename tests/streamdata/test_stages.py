import pickle

import numpy as np
import pytest
import torch

from harken import streamdata
from harken.collate import collate_frames, collate_tokens
from harken.errors import UtteranceError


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


def test_frames_are_padded_on_either_side():
    values = [torch.tensor([[1], [2], [3]]), torch.tensor([[4]])]
    assert collate_frames(values)[..., 0].tolist() == [[1, 2, 3], [4, 0, 0]]
    assert collate_frames(values, left_pad=True)[1, :, 0].tolist() == [0, 0, 4]
    assert collate_frames(values, pad_to_length=5, pad_to_multiple=4).shape == (2, 8, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[5, 6, 2], [7, 2, 1]]),
        ({"left_pad": True}, [[5, 6, 2], [1, 7, 2]]),
        ({"move_eos_to_beginning": True}, [[2, 5, 6], [2, 7, 1]]),
        ({"move_eos_to_beginning": True, "left_pad": True}, [[2, 5, 6], [1, 2, 7]]),
        ({"pad_to_bsz": 3}, [[5, 6, 2], [7, 2, 1], [1, 1, 1]]),
    ],
)
def test_tokens_are_padded_and_shifted(options, expected):
    values = [torch.tensor([5, 6, 2]), torch.tensor([7, 2])]
    assert collate_tokens(values, 1, 2, **options).tolist() == expected
