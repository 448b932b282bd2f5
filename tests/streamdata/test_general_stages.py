import gzip
import io
import pickle
import random

import msgpack
import numpy as np
import pytest
import torch

from harken import streamdata as sd

SAMPLE = {"__key__": "k", "dir/A.TXT": "t", "x.wav": 1, "n": None}


def one(stage, sample=SAMPLE):
    before = pickle.dumps(sample)
    (result,) = stage([sample])
    assert pickle.dumps(sample) == before
    return result


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (sd.map(lambda _: {"y": 2}), {"__key__": "k", "y": 2}),
        (sd.map_dict(n=str, **{"x.wav": None}), SAMPLE | {"n": "None"}),
        (sd.to_tuple("__key__ flac;x.wav"), ("k", 1)),
        (sd.to_tuple("zz", ["n"], missing_is_error=False), (None, None)),
        (sd.rename(w="flac;x.wav"), {"__key__": "k", "dir/A.TXT": "t", "n": None, "w": 1}),
        (sd.rename(keep=False, w="x.wav"), {"w": 1}),
        (sd.rename_keys(("early", "*.wav"), late="x.*", text="a.txt"), {"late": 1, "text": "t"}),
        (sd.rename_keys(keep_unselected=True, must_match=False, z="zz"), SAMPLE),
        (sd.extract_keys("*.flac;*.wav", ".n", "zz", ignore_missing=True), (1, None)),
        (sd.associate({"k": {"y": 2}}), SAMPLE | {"y": 2}),
        (sd.associate(lambda key: {"y": key}), SAMPLE | {"y": "k"}),
        (sd.placeholder(), SAMPLE),
    ],
)
def test_field_stages_give_new_samples(stage, expected):
    assert one(stage) == expected


@pytest.mark.parametrize(
    "stage",
    [
        sd.to_tuple("zz"),
        sd.to_tuple("n"),
        sd.map_dict(zz=str),
        sd.rename(a="zz"),
        sd.rename_keys(a="zz"),
        sd.rename_keys(a="*.*"),
        sd.extract_keys("zz"),
        sd.extract_keys("*"),
    ],
)
def test_missing_and_ambiguous_keys_are_errors(stage):
    with pytest.raises(ValueError, match=r"x\.wav"):
        one(stage)


def test_tuples_are_mapped_by_position():
    assert one(sd.map_tuple(None, str), (1, 2, 3)) == (1, "2", 3)
    assert sd.transform_with((1, 2), [str]) == ["1", 2]
    assert (sd.getfirst({"b": 1}, "a;b"), sd.getfirst({}, ["a"], 5, False)) == (1, 5)


def test_map_drops_none_and_hands_failures_over_with_their_key():
    assert list(sd.map(lambda n: n or None)([0, 1])) == [1]
    assert list(sd.map(lambda n: 4 // n, handler=sd.ignore_and_continue)([1, 0, 2])) == [4, 2]
    assert list(sd.map(lambda n: 4 // n, handler=sd.ignore_and_stop)([1, 0, 2])) == [4]
    with pytest.raises(KeyError, match="sample 'k'"):
        one(sd.map(lambda sample: sample["zz"]))


def test_decoding_goes_by_suffix_and_passes_what_is_done():
    npz = io.BytesIO()
    np.savez(npz, a=np.arange(2))
    raw = {
        "txt": "é".encode(),
        "cls": b"7",
        "a.json.gz": gzip.compress(b"[1]"),
        "npz": npz.getvalue(),
    }
    raw |= {"npy": sd.numpy_dumps(np.eye(2)), "msgpack": msgpack.packb({"a": 1})}
    kept = {"odd": b"x", "_txt": b"x", "sample_rate": 8000}
    values = {"txt": "é", "cls": 7, "a.json.gz": [1], "npz": {"a": np.arange(2)}}
    values |= {"npy": np.eye(2), "msgpack": {"a": 1}}
    np.testing.assert_equal(one(sd.decode(), raw | kept), values | kept)
    assert one(sd.decode(only="cls"), raw) == raw | {"cls": 7}
    custom = sd.decode(lambda key, data: len(data) if key == ".txt" else None)
    assert one(custom, {"txt": b"abc", "id": b"1"}) == {"txt": 3, "id": 1}


def test_a_pickle_is_refused_unless_enabled():
    sample = {"pyd": pickle.dumps({1})}
    with pytest.raises(ValueError, match="allow_pickle"):
        one(sd.decode(), sample)
    with pytest.raises(ValueError, match="pickle"):
        stream = io.BytesIO()
        np.save(stream, np.array([{}]))
        one(sd.decode(), {"npy": stream.getvalue()})
    assert one(sd.decode(allow_pickle=True), sample) == {"pyd": {1}}


def test_later_rules_of_xdecode_win():
    stage = sd.xdecode(
        ("*.txt", lambda _: "pair"), ("*.x", lambda _: "pair"), x=lambda f: f.read(1)
    )
    assert one(stage, {"txt": b"a", "a.x": b"bc", "bin": b"d"}) == {
        "txt": "pair",
        "a.x": b"b",
        "bin": b"d",
    }
    assert one(sd.xdecode(must_decode=False), {"odd": b"a"}) == {"odd": b"a"}
    with pytest.raises(ValueError, match="odd"):
        one(sd.xdecode(), {"odd": b"a"})


def test_shuffling_starts_early_keeps_everything_and_holds_at_most_its_buffer():
    source = iter(range(500))
    output = sd.shuffle(20, 5)(source)
    first = next(output)
    assert next(source) == 5
    rest = list(output)
    assert sorted([first, 5, *rest]) == list(range(500)) and rest != sorted(rest)
    assert 15 < max(item - index for index, item in enumerate(rest)) <= 21
    runs = [list(sd.shuffle(9, 9, rng=random.Random(1))(range(30))) for _ in range(2)]
    assert runs[0] == runs[1] != list(range(30))
    stage = sd.detshuffle(9, 9)
    assert [list(stage(range(30))) for _ in range(2)][1] == list(
        sd.detshuffle(9, 9, epoch=0)(range(30))
    )


def test_batching_keeps_the_tail_and_can_be_undone():
    rows = sd.FluidWrapper([(n, str(n)) for n in range(5)])
    assert [len(batch) for batch in rows.batched(2)] == [2, 2, 1]
    assert list(rows.batched(2).unbatched()) == list(rows)
    assert list(sd.unbatched()([([1, 2], "ab")])) == [(1, "a"), (2, "b")]
    for loader in (
        sd.WebLoader(rows, batch_size=2),
        sd.WebLoader(rows.batched(2), batch_size=None),
    ):
        assert [(int(number), text) for number, text in loader.unbatched()] == list(rows)


@pytest.mark.parametrize("rows", [[("a", "b"), ("c", "d"), ("e", "f")], [{"x": "a"}, {"x": "b"}]])
def test_a_loaders_batches_without_tensors_are_undone_too(rows):
    assert list(sd.WebLoader(rows, batch_size=2).unbatched()) == rows


def test_sorting_and_the_frame_budget():
    samples = sd.FluidWrapper([{"feat": torch.zeros(n, 1)} for n in (3, 1, 2, 20, 4, 4, 1)])
    batches = samples.sort(4).dynamic_batched(9)
    assert [[len(each["feat"]) for each in batch] for batch in batches] == [
        [1, 2, 3],
        [20],
        [1, 4],
        [4],
    ]


def test_picking_and_printing():
    numbers, stream = sd.FluidWrapper(range(1000)), io.StringIO()
    assert list(numbers.select(lambda n: n % 2).slice(1, 6, 2)) == [3, 7, 11]
    assert len(list(numbers.rsample(0.2))) == pytest.approx(200, abs=45)
    assert len(list(numbers.info("{item}", n=1, every=400, stream=stream))) == 1000
    assert stream.getvalue().split()[1::2] == ["0", "399", "799"]
