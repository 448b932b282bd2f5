import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harken import settings, tasks
from harken.errors import ConfigError, DataError, TrainingError
from tests.tones import TINY, read_manifest, write_corpus, write_manifest

SHORT = [*TINY, "train.epochs=3", "train.log_every=2", "train.checkpoint_every=5"]


def trainer(tones, out, *overrides, kind=tasks.Trainer, **arguments):
    arguments = {"train": [tones.train], "dev": tones.dev, "device": "cpu"} | arguments
    recipe = tasks.Recipe.load("u2-small", [*SHORT, *overrides])
    return kind(recipe, tasks.RunArguments(output=out, **arguments))


def weights(run):
    return (run / "model/model.safetensors").read_bytes()


def metrics(run):
    return [line | {"seconds": None} for line in read_manifest(run / "metrics.jsonl")]


@pytest.fixture(scope="module")
def unbroken(tones, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    trainer(tones, run).run()
    return run


def test_a_run_logs_each_step_once_to_both_places(unbroken):
    lines = metrics(unbroken)
    steps = [line["step"] for line in lines]
    assert steps == sorted(set(steps)) and lines[-1]["loss"] < lines[0]["loss"]
    assert [line["epoch"] for line in lines if "dev_wer" in line] == [1, 2, 3]
    board = EventAccumulator(str(unbroken / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in board] == pytest.approx([line["loss"] for line in lines])


def test_raising_max_steps_continues_to_the_same_weights(tones, unbroken, tmp_path):
    for overrides in (["train.max_steps=7"], ["train.max_steps=20", "data.workers=2"], []):
        run = trainer(tones, tmp_path, *overrides)
        run.run()
        assert run.state.step == (run.config.train.max_steps or metrics(unbroken)[-1]["step"])
    assert weights(tmp_path) == weights(unbroken)


def test_a_run_ends_its_workers_and_can_still_validate(tones, tmp_path):
    others, workers = set(multiprocessing.active_children()), set()
    run = trainer(tones, tmp_path, "train.max_steps=2", "data.workers=1")
    run.on_step = lambda _: workers.update(set(multiprocessing.active_children()) - others)
    run.run()
    assert workers and set(multiprocessing.active_children()) <= others
    assert run.valid()["dev_loss"] > 0
    run.valid_loader.stop_workers()


@pytest.mark.parametrize(
    "stop", [pytest.param(signal.SIGINT, marks=pytest.mark.full), signal.SIGTERM]
)
def test_a_run_stopped_by_a_signal_resumes_to_the_same_weights(tones, unbroken, tmp_path, stop):
    corpora = ["--train", tones.train, "--dev", tones.dev, "--device", "cpu"]
    command = [sys.executable, "-m", "harken", "train", "u2-small", *corpora, "--out", tmp_path]
    process = subprocess.Popen(
        [*command, *SHORT, "data.workers=1"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    log = tmp_path / "metrics.jsonl"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= 4):
        time.sleep(0.005)
    os.killpg(process.pid, stop)  # as a terminal does: the worker gets it too
    _, messages = process.communicate()
    assert "Traceback" not in messages and not (tmp_path / "model").exists()
    assert process.returncode == 130 and "Repeat the command" in messages
    resumed = trainer(tones, tmp_path)
    resumed.setup()
    assert resumed.state.step >= 5
    resumed.run()
    assert (weights(tmp_path), metrics(tmp_path)) == (weights(unbroken), metrics(unbroken))


@pytest.mark.full
def test_kills_at_random_moments_and_other_workers_change_no_bit(tones, tmp_path):
    kills = 10
    overrides = [
        "train.epochs=8",
        "train.checkpoint_every=3",
        "train.log_every=1",
        "data.weights=[1,1.5]",
    ]
    overrides += [f"augment.noises={tones.dev}", f"augment.rooms={tones.dev.parent}/u0.wav"]
    overrides += ["augment.time_warp_frames=3", "features.dither=1"]
    trainer(tones, tmp_path / "unbroken", *overrides, train=[tones.train, tones.test]).run()
    run, draw = tmp_path / "killed", random.Random(kills)
    corpora = ["--train", tones.train, tones.test, "--dev", tones.dev, "--device", "cpu"]
    command = [sys.executable, "-m", "harken", "train", "u2-small", *corpora, "--out", run]
    log = run / "metrics.jsonl"
    for step in sorted(draw.sample(range(len(metrics(tmp_path / "unbroken")) - 25), kills)):
        workers = f"data.workers={draw.randint(0, 3)}"
        with subprocess.Popen(
            [*command, *SHORT, *overrides, workers], start_new_session=True
        ) as process:
            while process.poll() is None and not (
                log.exists() and log.read_text().count("\n") >= step
            ):
                time.sleep(0.005)
            time.sleep(draw.uniform(0, 0.05))
            os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == -signal.SIGKILL
    trainer(tones, run, *overrides, "data.workers=2", train=[tones.train, tones.test]).run()
    assert (weights(run), metrics(run)) == (
        weights(tmp_path / "unbroken"),
        metrics(tmp_path / "unbroken"),
    )


def test_each_epoch_is_tallied_with_its_ids_in_a_file(tones, tmp_path, harken_cli):
    harken_cli("prepare", tones.test, tmp_path / "shards")
    shard = tmp_path / "shards/shard-000000.tar"
    shard.write_bytes(shard.read_bytes()[:-3000])
    corpora = ["--train", tmp_path / "shards", "--train", tones.dev, "--dev", tones.dev]
    corpora.append("data.duplicates=keep")
    done = harken_cli(
        "train", "u2-small", *corpora, "--out", tmp_path / "run", *SHORT, "data.weights=[1,2]"
    )
    assert done.err.count("44 read = 43 used + 1 skipped") == 3
    (skipped,) = read_manifest(tmp_path / "run/skipped/epoch-0003.jsonl")
    assert (skipped["id"], skipped["reason"]) == ("u19", "damaged shard")
    wrong = harken_cli(
        "train", "u2-small", *corpora, "--out", tmp_path / "b", "data.weights=[1]", status=1
    )
    assert "each of the 2 corpora" in wrong.err


def test_corpora_that_share_ids_keep_their_own_transcripts(tones, tmp_path):
    run = trainer(tones, tmp_path, train=[tones.train, tones.test, tones.dev], dev=None)
    run.setup()
    assert (run.data.train.tally.used + run.data.dev.tally.used, run.data.dev.tally.used) == (
        152,
        13,
    )
    for batch, texts in run.valid_loader:
        labels = [row[row >= 0].tolist() for row in batch.labels]
        assert [run.data.tokenizer.decode(row) for row in labels] == texts


def test_another_seed_gives_other_weights(tones, unbroken, tmp_path):
    trainer(tones, tmp_path, "train.seed=1").run()
    assert weights(tmp_path) != weights(unbroken)


def test_another_run_cannot_take_over_the_folder(tones, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    with pytest.raises(ConfigError, match=r"train\.seed=0, not 1"):
        trainer(tones, tmp_path / "run", "train.seed=1").run()
    with pytest.raises(DataError, match="other --train data"):
        trainer(tones, tmp_path / "run", train=[tones.test]).run()
    with pytest.raises(DataError, match="neither empty nor a run"):
        trainer(tones, tmp_path).run()
    assert weights(tmp_path / "run") == weights(unbroken)


def test_an_older_run_keeps_its_duplicates_and_a_newer_one_its_stored_policy(tones, tmp_path):
    def resume(*overrides):
        (run := trainer(tones, tmp_path, "train.max_steps=1", *overrides)).run()
        return run.config.data.duplicates

    assert resume("data.duplicates=drop") == "drop"
    with pytest.raises(ConfigError, match="duplicates=drop, not refuse"):
        resume()
    record = settings.read_yaml(tmp_path / "run.yaml")
    del record["config"]["data"]["duplicates"]
    settings.write_yaml(tmp_path / "run.yaml", record)
    assert resume() == resume() == "keep"


def best_epochs(run, leave_out=0):
    epochs = [line for line in metrics(run) if "dev_wer" in line]
    best = sorted(
        epochs[: -leave_out or None], key=lambda line: (line["dev_wer"], line["dev_loss"])
    )[:3]
    return {run / f"checkpoints/epoch-{round(line['epoch']):04}.safetensors" for line in best}


def test_the_best_epochs_are_kept_and_the_better_model_is_written(trained_run):
    paths, for_the_checkpoint_before = best_epochs(trained_run), best_epochs(trained_run, 1)
    assert {*(trained_run / "checkpoints").glob("epoch-*")} == paths | for_the_checkpoint_before
    mean = torch.stack([load_file(path)["ctc.weight"] for path in paths]).mean(0)
    last = load_file(trained_run / "checkpoints/latest.safetensors")["network.ctc.weight"]
    final = load_file(trained_run / "model/model.safetensors")["ctc.weight"]
    assert torch.allclose(final, mean, atol=1e-6) or torch.equal(final, last)


def test_the_mean_is_written_when_the_last_weights_are_worse(tones, trained_run, tmp_path):
    shutil.copytree(trained_run, tmp_path, dirs_exist_ok=True)
    run = trainer(tones, tmp_path, "train.epochs=25", device=None)
    run.setup()
    run.model.ctc.reset_parameters()
    run.run()
    kept = [load_file(path)["ctc.weight"] for path in best_epochs(tmp_path)]
    final = load_file(tmp_path / "model/model.safetensors")["ctc.weight"]
    torch.testing.assert_close(final, torch.stack(kept).mean(0))


def test_accumulating_small_batches_equals_one_large_batch(tones, tmp_path):
    plain = [
        "model.encoder.dropout=0",
        "model.decoder.dropout=0",
        "model.encoder.dynamic_chunks=no",
    ]
    first_lines = []
    for size, count in [(120, 1), (50, 3)]:
        sizes = [
            f"data.batch_utterances={size}",
            f"train.accumulate={count}",
            "data.batch_seconds=999",
        ]
        trainer(tones, tmp_path / str(size), *plain, *sizes, "train.max_steps=1").run()
        first_lines.append(metrics(tmp_path / str(size))[0])
    for key in ("loss", "grad_norm"):
        assert first_lines[0][key] == pytest.approx(first_lines[1][key], rel=1e-4)


def test_bad_utterances_are_named_and_counted_and_the_rest_trains(tones, tmp_path, harken_cli):
    manifest = write_corpus(tmp_path / "wav", 40)
    records = read_manifest(manifest)
    (tmp_path / "wav/u0.wav").unlink()
    (tmp_path / "wav/u1.wav").write_bytes(b"RIFF")
    records[2]["text"] = ""
    records[3] |= {"offset": 0, "duration": 0.1, "text": "do do do"}
    write_manifest(manifest, [*records, records[4]])
    run = tmp_path / "run"
    done = harken_cli(
        "train", "u2-small", "--train", manifest, "--dev", tones.dev, "--out", run, *SHORT
    )
    skipped = {row["id"]: row["reason"] for row in read_manifest(run / "skipped/train.jsonl")}
    assert skipped == {
        "u0": "missing audio",
        "u1": "damaged audio",
        "u2": "empty transcript",
        "u3": "transcript too long",
        "u4": "duplicate id",
    }
    assert all(f"{id}: " in done.err for id in skipped)
    assert done.err.count("41 read = 36 used + 5 skipped") == 2  # before training, and at its end
    assert "NaN" not in json.dumps(metrics(run)) and "Infinity" not in json.dumps(metrics(run))
    with pytest.raises(DataError, match=r"more than 10% .*data\.max_skipped"):
        trainer(tones, tmp_path / "strict", "data.max_skipped=0.1", train=[manifest]).run()


def test_gradients_that_are_not_finite_change_nothing_and_at_last_stop_the_run(tones, tmp_path):
    class Poisoned(tasks.Trainer):
        def train_batch(self, batch):
            poison = torch.nan if self.model.training and self.state.step > 3 else 1
            return {name: loss * poison for name, loss in super().train_batch(batch).items()}

    with pytest.raises(TrainingError, match="not finite at step 28"):
        trainer(tones, tmp_path / "bad", kind=Poisoned).run()
    trainer(tones, tmp_path / "good", "train.max_steps=3").run()
    bad, good = (
        load_file(tmp_path / name / "checkpoints/latest.safetensors") for name in ("bad", "good")
    )
    torch.testing.assert_close(bad, good, atol=0, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        ["train.precision=bfloat16", "data.units=characters"],
        [
            "train.precision=float16",
            "model.encoder.causal=no",
            "model.encoder.conv_kernel=7",
            "model.encoder.conv_norm=batch",
        ],
        ["train.optimizer=adamw", "data.units=sentencepiece", "model.decoder.reverse_blocks=0"],
        ["model.encoder.kind=transformer", "model.encoder.positions=absolute"],
    ],
)
def test_other_settings_train_resume_and_test_without_a_dev_set(tones, tmp_path, overrides):
    for steps in (14, 18):
        trainer(tones, tmp_path, *overrides, f"train.max_steps={steps}", dev=None).run()
    assert metrics(tmp_path)[-1]["grad_norm"] > 0
    tester = trainer(tones, tmp_path, *overrides, kind=tasks.dynamic_import_tester("u2"))
    assert tester.run_test(tones.test).tally.used == 20


@pytest.mark.full
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_learns_the_tones_and_the_cpu_agrees_with_it(tones, tmp_path):
    trainer(tones, tmp_path, "train.epochs=25", "data.workers=auto", device="cuda").run()
    on_gpu, on_cpu = (
        trainer(tones, tmp_path, kind=tasks.Tester, device=device).run_test(tones.test)
        for device in ("cuda", "cpu")
    )
    assert on_gpu.score.wer < 5 and on_gpu.hypotheses == on_cpu.hypotheses


def test_resuming_notices_a_recording_that_changed_but_kept_its_size(tones, tmp_path):
    train, run = write_corpus(tmp_path / "data", 20, seed=7), tmp_path / "run"
    trainer(tones, run, "train.max_steps=1", train=[train]).run()
    moved = shutil.copytree(train.parent, tmp_path / "moved") / train.name
    trainer(tones, run, "train.max_steps=2", train=[moved]).run()
    path = moved.with_name("u5.wav")
    data, status = path.read_bytes(), path.stat()
    path.write_bytes(data[:-2] + bytes([data[-2] ^ 1, data[-1]]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(DataError, match=r"u5\.wav has changed"):
        trainer(tones, run, "train.max_steps=3", train=[moved]).run()


@pytest.mark.parametrize(
    ("fault", "message", "dropped"),
    [("dev", "'copy', are in the dev set", 1), ("text", "'u0' and 'copy' are the same", 2)],
)
def test_a_recording_in_the_dev_set_or_with_two_transcripts_stops_a_run(
    fault, message, dropped, tones, tmp_path
):
    records = read_manifest(train := write_corpus(tmp_path / "data", 20, seed=7))
    shutil.copy((tones.dev if fault == "dev" else train).with_name("u0.wav"), tmp_path / "copy.wav")
    write_manifest(train, [*records, {"id": "copy", "audio_filepath": "../copy.wav", "text": "x"}])
    with pytest.raises(DataError, match=message):
        trainer(tones, tmp_path / "run", train=[train]).setup()
    (dropping := trainer(tones, tmp_path / "run", "data.duplicates=drop", train=[train])).setup()
    assert len(dropping.data.train.problems) == dropped
    assert "copy" not in [entry.id for entry in dropping.data.train.entries()]


def test_a_held_out_recording_takes_its_copies_along(tones, tmp_path):
    records = read_manifest(train := write_corpus(tmp_path / "data", 30, seed=7))
    copies = [each | {"id": f"copy-{each['id']}", "speaker": None} for each in records]
    write_manifest(train, records + copies)
    (run := trainer(tones, tmp_path / "run", train=[train], dev=None)).setup()
    train, dev = (
        {each.xxh3 for each in split.entries()} for split in (run.data.train, run.data.dev)
    )
    assert dev and not train & dev
