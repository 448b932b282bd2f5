import numpy as np
import pytest

from harken.collate import ChunkIterFactory, CommonCollateFn


def factory(utterances, **options):
    named = {
        id: each if isinstance(each, dict) else {"x": np.array(each)}
        for id, each in utterances.items()
    }
    dataset = {id: (id, arrays) for id, arrays in named.items()}
    return ChunkIterFactory(
        dataset, batches=[[id] for id in dataset], **{"batch_size": 1, "chunk_length": 4} | options
    )


def run(chunks, epoch=1):
    return [
        (ids, {name: each.tolist() for name, each in batch.items()})
        for ids, batch in chunks.build_iter(epoch)
    ]


def test_full_batches_come_and_what_is_left_is_counted_or_kept():
    utterances = {"a": range(8), "b": range(10, 17), "short": range(3)}
    chunks = factory(utterances, batch_size=2)
    assert run(chunks) == [
        (["a", "a"], {"x": [[0, 1, 2, 3], [2, 3, 4, 5]]}),
        (["a", "b"], {"x": [[4, 5, 6, 7], [10, 11, 12, 13]]}),
    ]
    assert chunks.dropped == {"leftover chunks": 1, "short utterances": 1}
    assert run(factory(utterances, batch_size=2, keep_tail=True))[2:] == [
        (["b"], {"x": [[12, 13, 14, 15]]})
    ]


def test_an_exact_fit_is_kept_and_the_hop_is_at_least_one():
    assert len(run(factory({"a": range(4)}))) == 1
    assert len(run(factory({"a": range(6)}, chunk_shift_ratio=0))) == 3


def test_short_utterances_can_stay_whole_with_their_lengths():
    chunks = factory(
        {"a": range(4), "b": [7, 8]},
        batch_size=2,
        discard_short_samples=False,
        collate_fn=CommonCollateFn(int_pad_value=-1),
    )
    assert run(chunks) == [(["a", "b"], {"x": [[0, 1, 2, 3], [7, 8, -1, -1]], "x_lengths": [4, 2]})]


@pytest.mark.parametrize(("spec", "widths"), [("3-5", {3, 4, 5}), ("5,8,99", {5, 8})])
def test_shuffled_epochs_draw_fitting_widths_and_offsets_by_seed_and_epoch(spec, widths):
    utterances = {str(n): range(11) for n in range(60)}
    chunks = factory(
        utterances,
        chunk_length=spec,
        batch_size=3,
        shuffle=True,
        num_cache_chunks=9,
        chunk_shift_ratio=1,
    )
    rows = [row for _, batch in run(chunks) for row in batch["x"]]
    assert {len(row) for row in rows} == widths and {row[0] for row in rows if len(row) == 5} == {
        0,
        1,
        5,
        6,
    }
    first = run(chunks)
    chunks.num_workers = 2
    assert first == run(chunks) != run(chunks, 2)
    chunks.seed = 1
    assert first != run(chunks, 0)


def test_other_fields_are_repeated_and_categories_and_rates_are_kept_apart():
    def utterance(category, rate):
        whole = {
            "enroll2": np.arange(3),
            "utt2category": np.array([category]),
            "utt2fs": np.array([rate]),
        }
        return {"x": np.arange(8), "y": -np.arange(8)} | whole

    utterances = {
        "a": utterance(0, 8),
        "b": utterance(1, 8),
        "c": utterance(0, 32),
        "d": utterance(0, 8),
    }
    options = {"excluded_key_prefixes": ["enroll"], "default_fs": 8, "chunk_max_abs_length": 6}
    batches = run(factory(utterances, batch_size=2, keep_tail=True, **options))
    assert ["".join(ids) for ids, _ in batches] == ["aa", "ad", "dd", "bb", "b", "c"]
    assert batches[-1][1]["y"] == [[0, -1, -2, -3, -4, -5]] and batches[-1][1]["enroll2"] == [
        [0, 1, 2]
    ]
    with pytest.raises(ValueError, match=r"'a'.*'enroll2': 3"):
        run(factory(utterances))


@pytest.mark.parametrize("shuffle", [False, True])
def test_epochs_can_be_successive_windows(shuffle):
    chunks = factory({id: range(4) for id in "abcdef"}, num_samples_per_epoch=4, shuffle=shuffle)
    epochs = ["".join(ids[0] for ids, _ in run(chunks, epoch)) for epoch in (1, 2, 3)]
    assert sorted("".join(epochs)) == sorted("abcdef" * 2)
    assert shuffle or epochs == ["abcd", "efab", "cdef"]
