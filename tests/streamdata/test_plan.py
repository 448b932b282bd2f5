import numpy as np
import pytest

from harken.shards.index import Entry, Shard
from harken.streamdata.plan import BatchLimits, EpochPlan


def random_shards(folder, random, count):
    shards = []
    for number in range(count):
        durations = np.exp(random.uniform(np.log(0.2), np.log(25), random.integers(1, 60))).round(1)
        entries = [
            Entry(f"{number}-{i}", "a", None, d, 8000, 0, 0, 0) for i, d in enumerate(durations)
        ]
        shards.append(Shard.summarise(folder / f"{number}.tar", 0, "", entries))
        shards[-1].write_table(entries)
    return shards


def ids(batches):
    return [[item.entry.id for item in batch] for batch in batches]


@pytest.mark.parametrize("seed", range(40))
def test_each_utterance_comes_once_in_exactly_the_promised_batches(tmp_path, seed):
    random = np.random.default_rng(seed)
    shards = random_shards(tmp_path, random, random.integers(1, 8))
    limits = BatchLimits(seconds=random.choice([2, 16, 90]), utterances=random.choice([1, 7, 99]))
    plan = EpochPlan(shards, limits, random.integers(1, 5), seed if seed % 4 else None, 0)
    batches = list(plan.batches())
    assert len(batches) == len(plan)
    everything = [entry.id for shard in shards for entry in shard.entries()]
    assert sorted(id for batch in ids(batches) for id in batch) == sorted(everything)
    for batch in batches:
        padded = len(batch) * max(item.entry.duration for item in batch)
        assert 1 <= len(batch) <= limits.utterances
        assert len(batch) == 1 or padded <= limits.seconds + 1e-9
    start = random.integers(len(plan) + 1)
    assert list(plan.batches(start)) == batches[start:]


def test_the_order_is_fixed_by_seed_and_epoch_and_their_sum_is_not_enough(tmp_path):
    shards = random_shards(tmp_path, np.random.default_rng(0), 5)
    limits = BatchLimits(seconds=60, utterances=20)
    first, again, *others = (
        ids(EpochPlan(shards, limits, 2, *key).batches())
        for key in [(0, 1), (0, 1), (1, 0), (0, 2)]
    )
    assert first == again and first not in others


def test_batches_hold_little_padding(tmp_path):
    shards = random_shards(tmp_path, np.random.default_rng(0), 60)
    plan = EpochPlan(shards, BatchLimits(seconds=100, utterances=64), 60, 0, 0)
    padded = sum(
        len(batch) * max(item.entry.duration for item in batch) for batch in plan.batches()
    )
    assert padded < 1.1 * sum(shard.seconds for shard in shards)


def test_a_jump_reads_only_the_table_that_it_lands_in(tmp_path):
    shards = random_shards(tmp_path, np.random.default_rng(0), 6)
    plan = EpochPlan(shards, BatchLimits(seconds=30, utterances=8), 1, 0, 0)
    last = list(plan.batches())[-1]
    for shard in shards:
        if shard.path != last[0].shard:
            shard.table_path.unlink()
    assert list(plan.batches(len(plan) - 1)) == [last]
