import numpy as np
import pytest
import torch

from harken import tasks
from harken.collate import (
    CommonCollateFn,
    collate,
    collate_frames,
    collate_tokens,
    common_collate_fn,
    merge,
)


def test_frames_are_padded_on_either_side():
    values = [torch.tensor([[1], [2], [3]]), torch.tensor([[4]])]
    assert collate_frames(values)[..., 0].tolist() == [[1, 2, 3], [4, 0, 0]]
    assert collate_frames(values, left_pad=True)[1, :, 0].tolist() == [0, 0, 4]
    assert collate_frames(values, pad_to_length=5, pad_to_multiple=4).shape == (2, 8, 1)
    with pytest.raises(ValueError, match="differ"):
        collate_frames([torch.ones(3, 2), torch.ones(2, 1)])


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


def plain(batch):
    return {name: tensor.tolist() for name, tensor in batch.items()}


def test_named_arrays_are_padded_by_kind_and_given_lengths():
    data = [
        ("u", {"x": np.float32([1, 2, 3]), "y": np.int16([7])}),
        ("v", {"x": np.float32([4]), "y": np.int16([8, 9])}),
    ]
    ids, batch = tasks.dynamic_import_trainer("u2").build_collate_fn(None, True)(data)
    assert (ids, batch["x"].dtype, batch["y"].dtype) == (["u", "v"], torch.float32, torch.int16)
    assert plain(batch) == {
        "x": [[1, 2, 3], [4, 0, 0]],
        "x_lengths": [3, 1],
        "y": [[7, -1], [8, 9]],
        "y_lengths": [1, 2],
    }
    _, batch = CommonCollateFn(0.5, not_sequence=["y"])(data)
    assert plain(batch) == {
        "x": [[1, 2, 3], [4, 0.5, 0.5]],
        "x_lengths": [3, 1],
        "y": [[7, -32768], [8, 9]],
    }
    assert "float_pad_value=0.5, int_pad_value=-1" in repr(CommonCollateFn(0.5, -1))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_unsigned_arrays_get_the_integer_pad_and_scalars_are_stacked(dtype):
    data = [(id, {"x": np.ones(n, dtype), "n": np.array(n)}) for id, n in (("u", 2), ("v", 1))]
    assert plain(common_collate_fn(data, 0.5, 9)[1]) == {
        "x": [[1, 1], [1, 9]],
        "x_lengths": [2, 1],
        "n": [2, 1],
    }


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"x": np.int8([1, 2])}, {"x": np.int8([1])}, "'x' of 'v' is int8.*-32768"),
        ({"x": np.int64([1])}, {"x": np.float64([1.5])}, "'x' of 'v' is float64"),
        ({"x": np.ones((1, 2))}, {"x": np.ones((1, 3))}, "'x' of 'v'.*first axis"),
        ({"x": np.ones(1)}, {"y": np.ones(1)}, "'v' has .'y'."),
        ({"x_lengths": np.ones(1)}, {"x_lengths": np.ones(1)}, "'x_lengths' of 'u'"),
    ],
)
def test_what_cannot_be_padded_is_named_by_key_and_id(first, second, message):
    with pytest.raises(ValueError, match=message):
        common_collate_fn([("u", first), ("v", second)])


def test_the_sequence_collator_sorts_shifts_and_carries_lengths():
    samples = [
        {
            "id": 4,
            "utt_id": "a",
            "source": torch.zeros(1, 2),
            "target": torch.tensor([5, 6, 2]),
            "text": "x y",
        },
        {
            "id": 9,
            "utt_id": "b",
            "source": torch.zeros(3, 2),
            "target": torch.tensor([7, 2]),
            "text": "z",
        },
    ]
    batch = collate(samples, 1, 2)
    assert (batch["id"].tolist(), batch["utt_id"], batch["text"]) == (
        [9, 4],
        ["b", "a"],
        ["z", "x y"],
    )
    assert (batch["nsentences"], batch["ntokens"], batch["target"].tolist()) == (
        2,
        5,
        [[7, 2, 1], [5, 6, 2]],
    )
    assert batch["net_input"]["prev_output_tokens"].tolist() == [[2, 7, 1], [2, 5, 6]]
    assert batch["net_input"]["src_lengths"].tolist() == [3, 1]  # though every frame is zero
    assert "prev_output_tokens" not in collate(samples, -100, input_feeding=False)["net_input"]
    assert collate([], 1, 2) == {}
    with pytest.raises(ValueError, match="'text'"):
        merge("text", samples)
