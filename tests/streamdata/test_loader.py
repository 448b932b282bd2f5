import json

import pytest
import torch

from harken import audio, corpus, streamdata
from harken.features import fbank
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
    return read_index(tmp_path)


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
    alone, helped = (
        streamdata.ShardLoader(shards, AUGMENTED, batch_seconds=3, workers=n) for n in (0, 2)
    )
    sums = set()
    for epoch in range(2):
        alone.set_epoch(epoch)
        helped.set_epoch(epoch)
        batches = list(alone)
        assert_same(batches, list(helped))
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
    last = shards[0].entries()[-1]
    shards[0].path.write_bytes(shards[0].path.read_bytes()[: last.offset + 100])
    shards[-1].path.unlink()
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
