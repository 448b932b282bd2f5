import itertools
import json
import random
import subprocess
import sys

import pytest
import torch

from harken import audio, corpus, streamdata
from harken.errors import ConfigError
from harken.features import fbank
from harken.shards import access
from harken.shards.index import read_index
from tests.tones import PITCHES, read_manifest

TABLE = {word: number for number, word in enumerate(PITCHES, 1)}
PLAIN = [
    streamdata.audio_tokenize(TABLE, split_with_space=True),
    streamdata.audio_compute_fbank(23),
]
AUGMENTED = [
    PLAIN[0],
    streamdata.audio_speed_perturb(),
    streamdata.audio_gain(),
    streamdata.audio_compute_fbank(23, dither=1),
    streamdata.audio_stretch(),
    streamdata.audio_colour(),
    streamdata.audio_spec_aug(),
]


@pytest.fixture
def shards(tones, tmp_path):
    corpus.prepare(tones.test, tmp_path, shard_size=6, jobs=1)
    return tmp_path


def assert_same(ours, theirs):
    assert [batch.ids for batch in ours] == [batch.ids for batch in theirs]
    torch.testing.assert_close([b[1:] for b in ours], [b[1:] for b in theirs], atol=0, rtol=0)


def test_batches_hold_what_the_original_files_give(shards, tones):
    records = {record["id"]: record for record in read_manifest(tones.test)}
    for ids, feats, feat_lengths, labels, label_lengths in streamdata.ShardLoader(
        shards, PLAIN, batch_seconds=4
    ):
        assert feat_lengths.tolist() == sorted(feat_lengths.tolist(), reverse=True)
        for row, id in enumerate(ids):
            record, frames, tokens = records.pop(id), feat_lengths[row], label_lengths[row]
            expected = fbank(*audio.read(tones.test.parent / record["audio_filepath"]))
            assert torch.equal(feats[row, :frames], torch.from_numpy(expected))
            assert labels[row, :tokens].tolist() == [TABLE[word] for word in record["text"].split()]
            assert (feats[row, frames:] == 0).all() and (labels[row, tokens:] == -1).all()
    assert not records


def test_augmented_epochs_differ_but_not_with_the_workers(shards):
    alone, with_workers = (
        streamdata.ShardLoader(shards, AUGMENTED, batch_seconds=3, workers=n) for n in (0, 2)
    )
    sums = set()
    for epoch in range(2):
        alone.set_epoch(epoch)
        with_workers.set_epoch(epoch)
        batches = list(alone)
        assert_same(batches, list(with_workers))
        sums |= {float(feat.sum()) for batch in batches for feat in batch.feats}
    assert len(sums) == 40


def test_a_loader_resumes_at_every_step(shards):
    def make():
        return streamdata.ShardLoader(shards, AUGMENTED, batch_seconds=3, window_shards=2)

    unbroken = make()
    unbroken.set_epoch(3)
    batches, states = zip(
        *((batch, json.dumps(unbroken.state_dict())) for batch in unbroken), strict=True
    )
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(json.loads(state))
        assert_same(list(resumed), batches[done:])
        assert resumed.tally.used == 20


def test_whatever_is_lost_is_named(shards):
    first = shards / "shard-000000.tar"
    first.write_bytes(first.read_bytes()[: read_index(shards)[0].entries()[-1].offset + 100])
    (shards / "shard-000003.tar").unlink()
    stages = [lambda source: (each for each in source if each["fname"] != "u7"), *PLAIN]
    loader = streamdata.ShardLoader(shards, stages, batch_utterances=1)
    batches = list(loader)
    assert (len(batches), batches.count(None), loader.tally.read) == (20, 4, 20)
    assert {id: reason for id, reason, _ in loader.tally.problems} == {
        "u5": "damaged shard",
        "u7": "filtered",
        "u18": "unreadable shard",
        "u19": "unreadable shard",
    }


def test_each_pass_is_the_next_epoch_and_a_loaded_position_survives_set_epoch(shards):
    loader, resumed = (streamdata.ShardLoader(shards, AUGMENTED, batch_seconds=3) for _ in range(2))
    first, second = list(loader), list(loader)
    assert loader.epoch == 1 and [b.ids for b in first] != [b.ids for b in second]
    loader.set_epoch(1)
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(1)
    assert_same(list(resumed), second[1:])
    with pytest.raises(ConfigError, match="other shards, weights, batch limits or seed"):
        streamdata.ShardLoader(shards, AUGMENTED, batch_seconds=4).load_state_dict(
            loader.state_dict()
        )


def test_a_look_at_one_batch_does_not_shorten_the_next_pass(shards):
    loader = streamdata.ShardLoader(shards, PLAIN, batch_seconds=3)
    next(iter(loader))
    assert sum(len(batch.ids) for batch in loader) == 20


def test_stages_for_batches_belong_in_collate(shards):
    counting = [streamdata.audio_padding(), streamdata.map(lambda batch: len(batch.ids))]
    assert sum(streamdata.ShardLoader(shards, PLAIN, collate=counting)) == 20
    with pytest.raises(ConfigError, match="`collate`"):
        list(streamdata.ShardLoader(shards, [*PLAIN, streamdata.batched(2)]))


def test_resuming_reads_no_earlier_audio(shards, monkeypatch):
    loader, resumed = (streamdata.ShardLoader(shards, PLAIN, batch_seconds=3) for _ in range(2))
    seen = [id for batch in itertools.islice(loader, 3) for id in batch.ids]
    read, read_audio = [], access.read_audio
    monkeypatch.setattr(
        access, "read_audio", lambda file, entry: read.append(entry.id) or read_audio(file, entry)
    )
    resumed.load_state_dict(loader.state_dict())
    list(resumed)
    assert len(read) == 20 - len(seen) and not set(read) & set(seen)


@pytest.mark.parametrize("seed", range(4))
def test_real_workers_deliver_each_utterance_once_across_a_change_of_ranks(shards, seed):
    draw, seen, state = random.Random(seed), [], None
    for steps in (1, None):
        ranks, states = draw.randint(1, 6), []
        for rank in range(ranks):
            options = {"rank": rank, "world_size": ranks, "workers": draw.randint(0, 2)}
            loader = streamdata.ShardLoader(shards, PLAIN, batch_seconds=2, **options)
            if state:
                loader.load_state_dict(state)
            seen += [
                id for batch in filter(None, itertools.islice(loader, steps)) for id in batch.ids
            ]
            states.append(loader.state_dict())
        assert len({each["position"] for each in states}) == 1
        state = draw.choice(states)
    assert sorted(seen) == sorted(f"u{number}" for number in range(20))


def test_a_repeated_utterance_is_augmented_anew(shards):
    loader = streamdata.ShardLoader(shards, AUGMENTED, weights=[2])
    assert len({float(feat.sum()) for batch in loader for feat in batch.feats}) == 40


def test_batches_that_are_kept_are_never_overwritten_and_the_rest_share_memory(shards):
    options = {"batch_utterances": 1, "weights": [3]}
    expected = list(streamdata.ShardLoader(shards, PLAIN, **options))
    loader = streamdata.ShardLoader(shards, PLAIN, workers=1, **options)
    rows = [(step, batch.feats[0, 2:]) for step, batch in enumerate(loader) if step % 4 == 0]
    assert all(torch.equal(row, expected[step].feats[0, 2:]) for step, row in rows)
    del rows
    next(iter(loader))  # what was fetched ahead is thrown away, and must be given back too
    loader.set_epoch(0)
    assert not any(batch.feats.untyped_storage().is_shared() for batch in loader)


def test_spawned_workers_give_the_same_batches(shards):
    spawned = streamdata.ShardLoader(
        shards, AUGMENTED, batch_seconds=3, workers=1, multiprocessing_context="spawn"
    )
    assert_same(list(spawned), list(streamdata.ShardLoader(shards, AUGMENTED, batch_seconds=3)))


SIGNALLED_PROGRAM = """
import signal, subprocess, sys, time
from harken import streamdata as sd

loader = sd.ShardLoader(
    sys.argv[1], [sd.audio_compute_fbank(23)], workers=1, multiprocessing_context=sys.argv[2]
)
list(loader)
if sys.argv[2] != "forkserver":  # which the signal would end
    signal.signal(signal.SIGTERM, lambda *_: None)
    subprocess.run(["sh", "-c", "kill -TERM 0"])
    time.sleep(0.5)
assert len(list(loader)) == len(loader) > 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who sent a signal")
@pytest.mark.parametrize(
    "method",
    ["fork", *(pytest.param(each, marks=pytest.mark.full) for each in ("spawn", "forkserver"))],
)
def test_workers_outlive_a_signal_to_the_group_and_end_with_the_program(shards, method):
    command = [sys.executable, "-c", SIGNALLED_PROGRAM, shards, method]
    subprocess.run(command, start_new_session=True, timeout=120, check=True)
