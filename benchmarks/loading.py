"""Shard to padded batch, beside WebDataset and Lhotse Shar: python -m benchmarks.loading"""

import collections
import functools
import io
import json
import random
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import lhotse
import numpy as np
import soundfile
import soxr
import torch
import webdataset
from more_itertools import chunked

from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import audio, corpus, streamdata

RATE, BINS, CLIP_SECONDS, CLIPS, BATCH, ROUNDS = 16000, 80, 12, 192, 16, 5
WORKER_ROUNDS = 15  # the clock is noisier than CPU time
SPEEDS = (0.9, 1.0, 1.1)
TEXT = "ONE FIVE TWO THREE SIX " * 5
TABLE = {"<space>": 1} | {letter: ord(letter) for letter in TEXT if letter != " "}


def write_shards(folder: Path, clips: np.ndarray, suffix: str) -> None:
    """The same files as Harken's shards, which WebDataset reads too, and as Lhotse Shar."""
    (folder / "shar").mkdir(parents=True)
    records, cuts = [], []
    for number, clip in enumerate(clips):
        path = folder / f"{number}.{suffix}"
        soundfile.write(path, clip, RATE)
        records.append(json.dumps({"audio_filepath": path.name, "text": TEXT}))
        cut = lhotse.Recording.from_file(path).to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.id, 0, CLIP_SECONDS, text=TEXT)]
        cuts.append(cut)
    (folder / "manifest.jsonl").write_text("\n".join(records))
    corpus.prepare(folder / "manifest.jsonl", folder / "shards", shard_size=CLIPS // 2)
    lhotse.CutSet.from_cuts(cuts).to_shar(folder / "shar", {"recording": suffix}, CLIPS // 2)


def stages(augmented: bool) -> list[Any]:
    speed = [streamdata.audio_speed_perturb(SPEEDS)] if augmented else []
    fbank = streamdata.audio_compute_fbank(BINS, dither=float(augmented))
    return [streamdata.audio_tokenize(TABLE), *speed, fbank]


def indexed(folder: Path, augmented: bool, **options: Any) -> streamdata.ShardLoader:
    sizes = {"batch_seconds": 2 * BATCH * CLIP_SECONDS, "batch_utterances": BATCH}
    return streamdata.ShardLoader(folder / "shards", stages(augmented), **sizes, **options)


def streamed(folder: Path, augmented: bool) -> Iterable[Any]:
    dataset = streamdata.WebDataset(f"{folder}/shards/*.tar")
    return dataset.compose(*stages(augmented)).batched(BATCH).audio_padding()


def peer_batches(clips: Iterable[tuple[np.ndarray, str]], augmented: bool) -> Iterator[Any]:
    """The peers' lightest way: no sampler, soxr for speed, and Lhotse's features clip by clip."""
    extractor = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=BINS, dither=augmented / 32768))
    for group in chunked(clips, BATCH):
        feats, labels = [], []
        for samples, text in group:
            if augmented and (speed := random.choice(SPEEDS)) != 1:
                samples = soxr.resample(samples, RATE * speed, RATE)
            feats.append(torch.from_numpy(extractor.extract(samples, RATE)))
            labels.append(torch.tensor([TABLE.get(letter, 1) for letter in text]))
        padded = [
            torch.nn.utils.rnn.pad_sequence(each, batch_first=True) for each in (feats, labels)
        ]
        yield None, *padded


def from_webdataset(folder: Path, augmented: bool) -> Iterator[Any]:
    shards = sorted(map(str, folder.glob("shards/*.tar")))
    rows = webdataset.WebDataset(shards, shardshuffle=False).to_tuple("wav;flac", "txt")
    # As 16-bit integers, which is soundfile's quickest way.
    clips = ((soundfile.read(io.BytesIO(data), dtype="int16")[0], text) for data, text in rows)
    scaled = ((pcm * np.float32(1 / 32768), text.decode()) for pcm, text in clips)
    return peer_batches(scaled, augmented)


def from_shar(folder: Path, augmented: bool) -> Iterator[Any]:
    cuts = lhotse.CutSet.from_shar(in_dir=folder / "shar")
    return peer_batches(
        ((cut.load_audio()[0], cut.supervisions[0].text) for cut in cuts), augmented
    )


PEERS = {"WebDataset": from_webdataset, "Lhotse Shar": from_shar}
OURS = {"Harken ShardLoader": indexed, "Harken WebDataset": streamed}


def drain(make: Any, folder: Path, augmented: bool) -> None:
    delivered = sum(len(batch[1]) for batch in make(folder, augmented))
    if delivered != CLIPS:
        raise RuntimeError(f"{make.__name__} gave {delivered} of {CLIPS} clips")


def compare_on_one_core(root: Path) -> None:
    cases = {"WAV": ("wav", False), "FLAC": ("flac", False), "WAV, speed and dither": ("wav", True)}
    jobs = {
        f"{case}/{name}": functools.partial(drain, make, root / suffix, augmented)
        for case, (suffix, augmented) in cases.items()
        for name, make in (PEERS | OURS).items()
    }
    speeds = {
        job: CLIPS * CLIP_SECONDS / taken for job, taken in median_seconds(jobs, ROUNDS).items()
    }
    best = {case: max(speeds[f"{case}/{peer}"] for peer in PEERS) for case in cases}
    print(f"| Times real time (times the faster peer) | {' | '.join(cases)} |\n|---|--:|--:|--:|")
    for name in PEERS | OURS:
        cells = (
            f"{speeds[f'{case}/{name}']:,.0f} ({speeds[f'{case}/{name}'] / best[case]:.1f})"
            for case in cases
        )
        print(f"| {name} | {' | '.join(cells)} |")
    ratio = speeds["WAV, speed and dither/Harken ShardLoader"] / best["WAV"]
    print(
        f"\nShardLoader with speed and dither is {ratio:.1f} times the faster peer without them.\n"
    )


def compare_workers(root: Path) -> None:
    print("| Times real time, by the clock | 1 worker | 2 workers | Ratio |\n|---|--:|--:|--:|")
    for suffix, laps in (("wav", 12), ("flac", 4)):
        loaders = {str(n): indexed(root / suffix, False, workers=n, weights=[laps]) for n in (1, 2)}
        jobs = {n: functools.partial(collections.deque, loader, 0) for n, loader in loaders.items()}
        one, two = (
            laps * CLIPS * CLIP_SECONDS / taken
            for taken in median_seconds(jobs, WORKER_ROUNDS, time.perf_counter).values()
        )
        print(f"| {suffix.upper()} | {one:,.0f} | {two:,.0f} | {two / one:.2f} |")


def main() -> None:
    recordings = sorted((data_folder() / "data/an4/audio").glob("*/*.flac"))
    speech = np.concatenate([audio.read(path)[0] for path in recordings])
    clips = speech[: CLIPS * CLIP_SECONDS * RATE].reshape(CLIPS, -1)
    with tempfile.TemporaryDirectory() as root:
        for suffix in ("wav", "flac"):
            write_shards(Path(root, suffix), clips, suffix)
        compare_on_one_core(Path(root))
        compare_workers(Path(root))


if __name__ == "__main__":
    restart_under_fair_conditions()
    main()
