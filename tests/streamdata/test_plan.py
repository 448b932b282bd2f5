import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from harken.errors import ConfigError
from harken.shards.index import Entry, Shard, ShardFile
from harken.streamdata import ShardLoader


def random_shards(folder, random, count, name="", most=60):
    shards = []
    for number in range(count):
        seconds = np.exp(random.uniform(np.log(0.2), np.log(25), random.integers(1, most))).round(1)
        entries = [
            Entry(f"{name}{number}-{i}", "a", None, d, 8000, 0, 0, "")
            for i, d in enumerate(seconds)
        ]
        file = ShardFile(f"{name}{number}.tar", 0, "")
        shards.append(Shard.summarise(file, str(folder / f"{name}{number}.jsonl"), entries))
        shards[-1].write_table(entries)
    return shards


def planned(corpora, epoch=0, **options):
    loader = ShardLoader(corpora, [], **options)
    loader.set_epoch(epoch)
    return list(loader.planned_batches())


def ids(batches):
    return [item.packed.entry.id for batch in batches for item in batch]


def all_ids(shards):
    return [entry.id for shard in shards for entry in shard.entries()]


@pytest.mark.parametrize("seed", range(150))
def test_each_utterance_comes_once_over_any_ranks_and_resume_points(tmp_path, seed):
    random = np.random.default_rng(seed)
    shards = random_shards(tmp_path, random, random.integers(1, 8), most=random.choice([3, 60]))
    seconds, most = float(random.choice([2, 16, 90])), int(random.choice([1, 7, 99]))
    options = {"batch_seconds": seconds, "batch_utterances": most, "shuffle": bool(seed % 4)}
    options["window_shards"] = int(random.integers(1, 5))
    delivered, state = [], None
    for is_last in (False, False, False, True):
        ranks = int(random.integers(1, 12))
        loaders = [
            ShardLoader([shards], [], rank=n, world_size=ranks, **options) for n in range(ranks)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        remaining = [list(loader.planned_batches()) for loader in loaders]
        (steps,) = {len(each) for each in remaining} | {
            len(each) - each.position for each in loaders
        }
        taken = steps if is_last else int(random.integers(steps + 1))
        delivered += [batch for batches in remaining for batch in batches[:taken]]
        saver = loaders[random.integers(ranks)]
        saver.position += taken
        state = json.loads(json.dumps(saver.state_dict()))
    assert sorted(ids(delivered)) == sorted(all_ids(shards))
    for batch in filter(None, delivered):
        padded = len(batch) * max(item.packed.entry.duration for item in batch)
        assert len(batch) <= most and (len(batch) == 1 or padded <= seconds + 1e-9)


@pytest.mark.parametrize("ranks", [2, 7, 16])
def test_no_rank_idles_even_with_one_shard(tmp_path, ranks):
    shards = random_shards(tmp_path, np.random.default_rng(0), 1)
    for rank in range(ranks):
        assert all(planned([shards], rank=rank, world_size=ranks, batch_seconds=200))


def test_a_rank_reads_few_shards_and_an_even_share_of_the_audio(tmp_path):
    shards = random_shards(tmp_path, np.random.default_rng(0), 160)
    for rank in range(4):
        items = [
            item.packed
            for batch in planned([shards], rank=rank, world_size=4, window_shards=4)
            for item in batch
        ]
        assert len({item.shard for item in items}) <= 52
        share = sum(item.entry.duration for item in items) / sum(shard.seconds for shard in shards)
        assert share == pytest.approx(0.25, rel=0.05)


def test_weights_repeat_a_corpus_and_fractions_take_turns(tmp_path):
    random = np.random.default_rng(0)
    corpora = [
        random_shards(tmp_path, random, count, name)
        for name, count in zip("abcd", (3, 1, 5, 2), strict=True)
    ]
    weights, seen = [2, 0.25, 1.5, 0], Counter()
    for epoch in range(4):
        now = ids(planned(corpora, epoch, weights=weights))
        for name, shards, weight in zip("abcd", corpora, weights, strict=True):
            assert sum(id[0] == name for id in now) == pytest.approx(
                weight * len(all_ids(shards)), abs=1
            )
        seen.update(now)
    assert seen == Counter(
        {id: 4 * w for shards, w in zip(corpora, weights, strict=True) for id in all_ids(shards)}
    )
    with pytest.raises(ConfigError, match="each of the 4"):
        planned(corpora, weights=[1])


def test_the_order_is_fixed_by_seed_and_epoch_and_their_sum_is_not_enough(tmp_path):
    shards = random_shards(tmp_path, np.random.default_rng(0), 5)
    first, again, *others = (
        ids(planned([shards], epoch, seed=seed)) for seed, epoch in [(0, 1), (0, 1), (1, 0), (0, 2)]
    )
    assert first == again and first not in others


def test_batches_hold_little_padding(tmp_path):
    shards = random_shards(tmp_path, np.random.default_rng(0), 60)
    batches = planned([shards], batch_seconds=100, window_shards=60)
    padded = sum(
        len(batch) * max(item.packed.entry.duration for item in batch) for batch in batches
    )
    assert padded < 1.1 * sum(shard.seconds for shard in shards)


def test_a_jump_reads_only_the_table_that_it_lands_in(tmp_path):
    shards = random_shards(tmp_path, np.random.default_rng(0), 6)
    loader = ShardLoader([shards], [], window_shards=1)
    last = list(loader.planned_batches())[-1]
    for shard in shards:
        if shard.file != last[0].packed.shard:
            Path(shard.table).unlink()
    loader.load_state_dict(loader.state_dict() | {"position": len(loader) - 1})
    assert list(loader.planned_batches()) == [last]
