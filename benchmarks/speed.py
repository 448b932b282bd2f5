"""Parakeet and Whisper beside their peers, on a CPU: python -m benchmarks speed FOLDER

FOLDER keeps the peers' converted models. Nothing else should run meanwhile.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import harken
from benchmarks.accuracy import records_of
from benchmarks.recordings import RATE, samples_of, wer
from benchmarks.timing import median_seconds
from benchmarks.whisper import converted
from harken.cores import usable_cores
from harken.models.inference import hardware
from harken.models.network import load_network
from harken.models.opening import open_model
from harken.segment.pieces import speech_pieces

PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
ONNX, FASTER = "ONNX Runtime, int8 encoder alone", "faster-whisper, int8"
CONTESTS = {
    PARAKEET: [ONNX, "`transformers`, float32", "Harken"],
    "openai/whisper-tiny": [FASTER, "Harken"],
    "openai/whisper-base": [FASTER, "faster-whisper, int8, batched", "Harken"],
    "openai/whisper-small": [FASTER, "Harken"],
}
_CLIPS, _CLIP_SECONDS = 20, 3


def workloads() -> dict[str, tuple[list[np.ndarray], list[str]]]:
    long = records_of("librispeech/test-other")
    short = sorted(
        records_of("learners/test"), key=lambda own: abs(own["duration"] - _CLIP_SECONDS)
    )
    samples, clips = ([samples_of(each["path"]) for each in own] for own in (long, short[:_CLIPS]))
    return {
        "One recording": ([np.concatenate(samples)], [each["text"] for each in long]),
        "Clips": (clips, [each["text"] for each in short[:_CLIPS]]),
    }


def input_for(name: str, model: str, clips: list[np.ndarray]) -> list[np.ndarray]:
    """Parakeet's peers cannot cut a recording, so they are given Harken's pieces for nothing."""
    if model != PARAKEET or name.startswith("Harken"):
        return clips
    limits = harken.recognizer.decoder.Decoder(spec := open_model(model), None).piece_limits
    pieces = (piece.samples for clip in clips for piece in speech_pieces([clip], RATE, limits))
    return [spec.features.compute(own) if name == ONNX else own for own in pieces if len(own)]


def run(name: str, model: str, clips: list[np.ndarray], threads: int, folder: Path) -> dict:
    np.savez(path := folder / "input.npz", *input_for(name, model, clips))
    command = [sys.executable, "-m", "benchmarks.contestants", name, model, folder, path]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    return json.loads(subprocess.check_output(command, env=os.environ | limits))


def best_rate() -> float:
    """Operations a second on one thread, of a large product of bytes."""
    torch.set_num_threads(1)
    weight = hardware.pack(torch.ones(4096, 1024, dtype=torch.int8))
    codes = torch.ones(1024, 1024, dtype=torch.uint8)
    job = {"": lambda: hardware.packed_product(codes, 0, weight)}
    return 2 * 1024**2 * 4096 / min(median_seconds(job, 5)[""] for _ in range(5))


def operations(model: str, tokens: float) -> float:
    """For a second of speech with so many tokens: its encoder's products, and its decoder's."""
    network = load_network(spec := open_model(model), "cpu").requires_grad_(False)
    features = spec.features.compute(np.random.default_rng(0).normal(0, 0.1, 30 * RATE))
    math_alone = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    with FlopCounterMode(display=False) as counter, math_alone:
        network.encode([features.astype(np.float32)], spec.decode)
    others = (own for name, own in network.named_parameters() if "encoder." not in name)
    return counter.get_total_flops() / 30 + 2 * tokens * sum(own.numel() for own in others)


def rows(
    model: str, clips: list[np.ndarray], said: Sequence[str], folder: Path
) -> dict[str, float]:
    """Prints them, and gives each contestant's speed on one thread."""
    seconds, speeds = sum(map(len, clips)) / RATE, {}
    found = [
        {name: run(name, model, clips, threads, folder) for name in CONTESTS[model]}
        for threads in (1, usable_cores())
    ]
    for name in CONTESTS[model]:
        cells = [f"`{model.split('/')[1]}`", name]
        for own in found:
            ratio = own[CONTESTS[model][0]]["clock"] / own[name]["clock"]
            cells.append(f"{seconds / own[name]['clock']:.1f} ({ratio:.2f})")
            cells.append(f"{seconds / own[name]['cpu']:.1f}")
        one, speeds[name] = found[0][name], seconds / found[0][name]["cpu"]
        cells += [f"{one['peak'] / 1e6:,.0f}", wer(said, one["texts"]) if name != ONNX else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
    return speeds


def prepare(folder: Path) -> None:
    if not (folder / "parakeet-int8").exists():
        harken.export.export_model(PARAKEET, folder / "parakeet-int8", int8=True)
    for model in CONTESTS:
        harken.load(model).transcribe(records_of("librispeech/dev")[0]["path"])  # fills the caches
        if model != PARAKEET:
            converted(model, folder)


def main(folder: Path) -> None:
    prepare(folder)
    limits = []
    for title, (clips, said) in workloads().items():
        seconds, threads = sum(map(len, clips)) / RATE, f"{usable_cores()} threads"
        columns = f"One thread | By CPU time | {threads} | By CPU time | MB | WER, %"
        print(f"| {title}, {seconds:.0f} s | | {columns} |")
        print(f"|---|---|{'--:|' * 6}")
        for model in CONTESTS:
            speed = rows(model, clips, said, folder)["Harken"]
            if len(clips) == 1:
                tokens = len(open_model(model).tokenizer.encode(" ".join(said).lower()))
                limits.append((model, speed, operations(model, tokens / seconds)))
        print()
    rate = best_rate()
    print(f"One thread's best product makes {rate / 1e9:.0f} billion operations a second.\n")
    print("| Model | Billions for a second of audio | The limit, times real time | Reached, % |")
    print("|---|--:|--:|--:|")
    for model, speed, count in limits:
        limit = rate / count
        print(f"| `{model}` | {count / 1e9:.1f} | {limit:.0f} | {100 * speed / limit:.0f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
