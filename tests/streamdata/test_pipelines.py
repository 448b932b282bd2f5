import itertools
import json
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from harken import streamdata as sd
from harken.errors import ConfigError, DataError
from tests.archives import keys_of, write_shards

ITEMS = list(range(30))


def urls(source):
    return [item["url"] for item in source]


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path, [5, 9, 3, 7])


def test_lists_expand_and_a_seed_shuffles_each_epoch_anew():
    listed = sd.SimpleShardList("a{08..10}.tar::http://[::1]/b.tar")
    assert (len(listed), urls(listed)) == (
        4,
        ["a08.tar", "a09.tar", "a10.tar", "http://[::1]/b.tar"],
    )
    shuffled = sd.SimpleShardList("{0..29}", seed=0)
    first, second = urls(shuffled), urls(shuffled)
    shuffled.set_epoch(0)
    assert urls(shuffled) == first != second and sorted(first) == sorted(second)


def test_resampling_draws_with_replacement():
    def draws(**options):
        return urls(sd.ResampledShards("{0..4}", 200, **options))

    assert draws(deterministic=True) == draws(deterministic=True) != draws() != draws()
    assert draws(worker_seed=lambda: 3) == draws(worker_seed=3) and len(set(draws())) == 5
    drawn = list(sd.resampled(100)("ab"))
    assert (len(drawn), set(drawn)) == (100, {"a", "b"})


def test_a_mixture_chooses_resamples_or_takes_all(tmp_path):
    datasets = [
        {"name": "a", "shards": "a{0..9}", "choose": 4},
        {"name": "b", "buckets": "other", "shards": ["b0", "b1"], "resample": 9},
        {"name": "c", "shards": "c{0..2}"},
    ]
    (tmp_path / "m.yaml").write_text(
        json.dumps({"prefix": "/p/", "buckets": "in/", "datasets": datasets})
    )
    mixture = sd.shardspec(tmp_path / "m.yaml")
    first = urls(mixture)
    assert Counter(url[:-1] for url in first) == {"/p/in/a": 4, "/p/other/b": 9, "/p/in/c": 3}
    assert len({url for url in first if "/in/" in url}) == 7 and len(mixture) == 16
    mixture.set_epoch(0)
    assert urls(mixture) == first != urls(mixture)
    with pytest.raises(ConfigError, match="has 1 shards"):
        sd.MultiShardSample({"datasets": [{"shards": "a", "choose": 2}]})


def test_a_pipeline_flattens_and_compose_leaves_its_parent_alone():
    parent = sd.DataPipeline(ITEMS, None, [sd.select(bool), [sd.detshuffle(8, 4)]])
    child = parent.compose(sd.map(str)).with_length(29)
    from_child = [list(child), list(child)]
    assert [list(map(str, parent)) for _ in range(2)] == from_child and from_child[0] != from_child[
        1
    ]
    assert (len(parent.pipeline), parent.stage(0), len(child)) == (3, ITEMS, 29)
    with pytest.raises(TypeError):
        len(parent)


def test_a_stage_of_ones_own_keeps_state():
    class Numbered(sd.PipelineStage):
        count = 0

        def run(self, source):
            for item in source:
                self.count += 1
                yield self.count, item

    pipeline = sd.DataPipeline(lambda: "ab", Numbered())
    assert [*pipeline, *pipeline][-1] == (4, "b")


def test_repeating_honours_each_limit_and_refuses_an_empty_source(shards):
    batches = [[1, 2], [3]]
    assert list(sd.repeatedly(batches, nepochs=2)) == batches * 2
    assert list(sd.repeatedly(batches, nbatches=3)) == list(sd.repeatedly(batches, nsamples=4))
    assert len(list(sd.repeatedly(batches, nsamples=20, batchsize=lambda _: 5))) == 4
    assert list(sd.DataPipeline([1, 2]).repeat(2)) == [1, 2, 1, 2]
    assert list(sd.DataPipeline([1, 2]).repeat(nbatches=3)) == [1, 2, 1]
    assert keys_of(sd.WebDataset(shards[0], repeat=True).slice(48)) == shards[1] * 2
    for endless in (
        sd.repeatedly([]),
        sd.with_epoch([], 3),
        sd.DataPipeline(()).repeat(),
        sd.non_empty([]),
    ):
        with pytest.raises(DataError, match="empty"):
            list(endless)


def test_epochs_of_a_set_length_go_on_where_the_last_stopped():
    for dataset in (sd.with_epoch(range(5), 3), sd.DataPipeline(range(5)).with_epoch(3)):
        assert [list(dataset) for _ in range(3)] == [[0, 1, 2], [3, 4, 0], [1, 2, 3]]
        dataset.set_epoch(1)
        assert (list(dataset), len(dataset)) == ([3, 4, 0], 3)
    assert (len(sd.with_length("ab", 9)), list(sd.with_length("ab", 9))) == (9, ["a", "b"])
    assert list(sd.MockDataset("x", 2)) == ["x", "x"]


@pytest.mark.parametrize("persistent", [False, True])
def test_epochs_of_a_set_length_continue_in_workers_too(tmp_path, persistent):
    pattern, keys = write_shards(tmp_path, [9, 9])
    dataset = sd.WebDataset(pattern).with_epoch(6)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=persistent)
    assert sorted(key for _ in range(3) for key in keys_of(loader)) == keys


def test_mixes_end_with_the_first_or_the_last():
    assert list(sd.RoundRobin([[1, 2, 3], [9]])) == [1, 9, 2]
    assert list(sd.RoundRobin([[1, 2, 3], [9], [7, 8]], longest=True)) == [1, 9, 7, 2, 8, 3]
    mix = sd.RandomMix(["a" * 3000, "b" * 3000], [3, 1])
    first = list(mix)
    assert first.count("a") == 3000 and first.count("b") == pytest.approx(1000, abs=120)
    assert list(sd.RandomMix(["a" * 3000, "b" * 3000], [3, 1])) == first != list(mix)
    assert sorted(sd.RandomMix([[1, 2], [3]], longest=True)) == [1, 2, 3]


@pytest.mark.parametrize("persistent", [False, True])
def test_with_workers_each_epoch_differs_and_is_fixed_by_seed_and_epoch(shards, persistent):
    def make(seed):
        dataset = sd.WebDataset(shards[0], shardshuffle=True, seed=seed).detshuffle(6, 6, seed)
        return dataset, DataLoader(
            dataset, batch_size=None, num_workers=2, persistent_workers=persistent
        )

    dataset, loader = make(0)
    epochs = [keys_of(loader) for _ in range(3)]
    assert all(sorted(epoch) == shards[1] for epoch in epochs) and len(set(map(tuple, epochs))) == 3
    dataset.set_epoch(1)
    assert keys_of(loader) == epochs[1] != keys_of(make(1)[1])


def test_workers_shuffle_differently_and_may_outnumber_the_shards(shards):
    loader = DataLoader(sd.DataPipeline(ITEMS, sd.shuffle(30, 30)), batch_size=None, num_workers=2)
    both = list(loader)
    assert both[::2] != both[1::2]
    crowded = sd.WebLoader(
        sd.WebDataset(shards[0].replace("0..3", "0..1")), batch_size=None, num_workers=3
    )
    assert sorted(keys_of(crowded)) == shards[1][:14]


def test_settings_that_would_give_all_data_twice_are_errors(shards, monkeypatch):
    unsplit = sd.DataPipeline(sd.SimpleShardList(shards[0]), sd.tarfile_to_samples())
    listed = sd.DataPipeline([shards[0].replace("{0..3}", "0")], sd.tarfile_to_samples(), iter)
    for dataset in (unsplit, listed):
        batches = iter(DataLoader(dataset, num_workers=2))
        with pytest.raises(ConfigError, match="split_by_worker"):
            list(batches)
        batches._shutdown_workers()  # if left to the garbage collector, this waits for 10 seconds
    with pytest.raises(ConfigError, match="5 workers cannot each go round 4 shards"):
        sd.WebLoader(sd.WebDataset(shards[0], repeat=True), num_workers=5)
    monkeypatch.setenv("WORLD_SIZE", "5")
    with pytest.raises(ConfigError, match="split_by_node"):
        list(sd.WebDataset(shards[0]))
    with pytest.raises(ConfigError, match="4 shards are too few for 5 ranks"):
        sd.WebDataset(shards[0], nodesplitter=sd.split_by_node)


def test_a_splitter_that_is_given_is_used_on_any_source(shards, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    source = sd.DataPipeline(sd.SimpleShardList(shards[0]))
    assert keys_of(sd.WebDataset(source, nodesplitter=sd.split_by_node)) == shards[1][:5]


def test_limits_and_lengths_count_all_workers_together(shards):
    dataset = sd.WebDataset(shards[0])
    assert len(list(sd.WebLoader(dataset.compose().repeat(nbatches=5), num_workers=2))) == 5
    assert len(sd.WebLoader(dataset.with_length(24), batch_size=4)) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="counts the files in /proc")
def test_many_pipelines_hold_few_files_open():
    before = len(list(Path("/proc/self/fd").iterdir()))
    pipelines = [sd.FluidWrapper(ITEMS).shuffle().with_epoch(3) for _ in range(200)]
    assert len(list(Path("/proc/self/fd").iterdir())) - before < len(pipelines) / 4


def test_a_mixture_is_split_among_ranks_and_workers(shards, monkeypatch):
    seen = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        dataset = sd.WebDataset(
            {"datasets": [{"shards": shards[0]}]}, nodesplitter=sd.split_by_node
        )
        seen += keys_of(sd.WebLoader(dataset, batch_size=None, num_workers=2))
    assert sorted(seen) == shards[1]


@pytest.mark.parametrize("workers", [0, 2])
def test_replay_resumes_exactly_in_a_later_epoch_too(shards, workers):
    def make():
        dataset = sd.WebDataset(shards[0], shardshuffle=True, seed=1).shuffle(5, 5).audio_gain()
        return sd.WebLoader(dataset, batch_size=None, num_workers=workers).shuffle(4, 4)

    def taken(samples):
        return [(each["__key__"], float(each["wav"].sum())) for each in samples]

    loader, resumed = make(), make()
    list(loader)
    next(iter(loader.stage(0).loader.dataset))  # a look at the data, behind the loader's back
    samples = iter(loader)
    list(itertools.islice(samples, 10))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert taken(resumed) == taken(samples) and taken(resumed) == taken(loader)


def test_a_whole_pipeline_pickles_and_runs_under_spawn(shards):
    dataset = sd.WebDataset(shards[0], shardshuffle=True, seed=0).decode().rsample(0.9).shuffle(5)
    dataset = dataset.audio_tokenize({"<unk>": 1}).audio_data_filter(min_length=1).resample(16000)
    dataset = dataset.audio_compute_fbank().audio_spec_aug().sort(8).dynamic_batched(12)
    dataset = dataset.unbatched().listed(4).audio_padding().with_epoch(5)
    unpickled = pickle.loads(pickle.dumps(dataset))
    loader = sd.WebLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert [(b.ids, float(b.feats.sum())) for b in loader] == [
        (b.ids, float(b.feats.sum())) for b in unpickled
    ]


RANK_PROGRAM = """
import json, sys, torch
from harken import streamdata as sd

rank, folder, pattern = int(sys.argv[1]), sys.argv[2], sys.argv[3]
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
dataset = sd.WebDataset(pattern, nodesplitter=sd.split_by_node).to_tuple("__key__")
streamed = sd.WebLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")
indexed = sd.ShardLoader(folder, [sd.audio_compute_fbank(23)], batch_utterances=2)
seen = {"streamed": [], "indexed": []}
for name, loader in (("streamed", streamed), ("indexed", indexed)):
    for batch in loader:
        torch.distributed.barrier()  # as the gradients' exchange would
        seen[name].append(batch[0])
print(json.dumps(seen | {"repeated": streamed.repeated}))
torch.distributed.destroy_process_group()
"""


@pytest.mark.full
def test_three_shards_on_two_real_ranks_finish_together(tmp_path, harken_cli, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    pattern, keys = write_shards(tmp_path, [4, 2, 3])
    harken_cli("prepare", tmp_path, tmp_path)
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK_PROGRAM, rank, tmp_path, pattern], stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    try:
        first, second = (
            json.loads(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in ranks
        )
    finally:
        for rank in ranks:
            rank.kill()
    assert sorted(first["streamed"] + second["streamed"][:2]) == keys
    assert (len(second["streamed"]), first["repeated"], second["repeated"]) == (7, 0, 5)
    assert len(first["indexed"]) == len(second["indexed"])
    assert sorted(id for batch in first["indexed"] + second["indexed"] for id in batch) == keys


def test_ranks_do_not_read_the_same_shards_unless_told_to(tmp_path, monkeypatch):
    pattern, keys = write_shards(tmp_path, [1, 1])
    monkeypatch.setenv("WORLD_SIZE", "2")

    def read(*stages):
        return keys_of(
            sd.DataPipeline(sd.SimpleShardList(pattern), *stages, sd.tarfile_to_samples())
        )

    with pytest.raises(ConfigError, match=r"All 2 ranks .* split_by_node"):
        read(sd.split_by_worker)
    assert read(sd.split_by_node) == keys[:1]
    assert read(sd.same_on_every_node) == keys_of(sd.WebDataset(pattern, nodesplitter=None)) == keys
