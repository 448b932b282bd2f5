"""`prepare` and `inspect` of many utterances, beside Lhotse: python -m benchmarks.packing

The manifests list the same few thousand files again and again, with ids of their own. Those of
the large ones last a tenth of a second, so that the cost for each utterance shows and the shards
fit a disk.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lhotse
import numpy as np
import psutil
import soundfile

from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import audio, corpus

SIZES, FILES, SHARD, BESIDE_LHOTSE = (100_000, 1_000_000), 2000, 500, 5000


def write_manifest(path: Path, sources: list[Path], texts: list[str], count: int) -> Path:
    with path.open("w") as stream:
        for at in range(count):
            source, text = sources[at % len(sources)], texts[at % len(texts)]
            record = {"id": f"utterance-{at:09}", "audio_filepath": str(source), "text": text}
            print(json.dumps(record | {"speaker": f"s{at // 100}"}), file=stream)
    return path


def cost_of(*arguments: object) -> str:
    """Seconds by the clock, and the most MB that all its processes held together."""
    started, most = time.perf_counter(), 0
    command = [sys.executable, "-m", "harken", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                most = max(most, sum(each.memory_info().rss for each in family))
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.1)
    assert not process.returncode
    return f"{time.perf_counter() - started:.1f} | {most / 1e6:.0f}"


def beside_lhotse(folder: Path, sources: list[Path], texts: list[str], title: str) -> None:
    """Both start from a manifest on disk. Lhotse's has the durations already, and ours has not."""
    ours = write_manifest(folder / "ours.jsonl", sources, texts, BESIDE_LHOTSE)
    recordings = [lhotse.Recording.from_file(each) for each in sources]
    with lhotse.CutSet.open_writer(theirs := folder / "cuts.jsonl") as writer:
        for at in range(BESIDE_LHOTSE):
            cut = recordings[at % len(sources)].to_cut().with_id(f"utterance-{at:09}")
            about = cut.id, cut.recording_id, 0, cut.duration
            cut.supervisions = [lhotse.SupervisionSegment(*about, text=texts[at % len(texts)])]
            writer.write(cut)

    def fresh() -> Path:
        return Path(tempfile.mkdtemp(dir=folder))

    def shar(kind: str) -> None:
        lhotse.CutSet.from_file(theirs).to_shar(fresh(), {"recording": kind}, SHARD)

    jobs = {
        "Harken": lambda: corpus.prepare(ours, fresh(), jobs=1, shard_size=SHARD),
        "Lhotse": lambda: shar(sources[0].suffix[1:]),
    }
    seconds = median_seconds(jobs, 3)
    rates = " | ".join(f"{BESIDE_LHOTSE / each:,.0f}" for each in seconds.values())
    print(f"| {title} | {rates} | {seconds['Lhotse'] / seconds['Harken']:.1f} |", flush=True)
    for each in folder.glob("tmp*"):
        shutil.rmtree(each)


def main(folder: Path) -> None:
    an4 = list(corpus.read(data_folder() / "data/an4/train.jsonl"))
    texts, flac = [each.text for each in an4], [Path(str(each.source)).resolve() for each in an4]
    wav = [folder / each.with_suffix(".wav").name for each in flac]
    for source, target in zip(flac, wav, strict=True):
        soundfile.write(target, *audio.read(source))
    short, random = [folder / f"{at}.wav" for at in range(FILES)], np.random.default_rng(0)
    for path in short:
        soundfile.write(path, random.normal(0, 0.1, 800), 8000)
    print("| Utterances a second, on one core | Harken | Lhotse Shar | Ratio |\n|---|--:|--:|--:|")
    beside_lhotse(folder, wav, texts, "AN4 as WAV")
    beside_lhotse(folder, flac, texts, "AN4 as FLAC")
    beside_lhotse(folder, short, ["YES"], "The short WAV files")
    print("\n| Utterances | `prepare`, s | MB | `inspect`, s | MB |\n|--:|--:|--:|--:|--:|")
    for count in SIZES:
        manifest = write_manifest(folder / "large.jsonl", short, ["YES"], count)
        costs = cost_of("prepare", manifest, folder / "out"), cost_of("inspect", manifest)
        print(f"| {count:,} | {' | '.join(costs)} |", flush=True)
        shutil.rmtree(folder / "out")


if __name__ == "__main__":
    restart_under_fair_conditions()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
