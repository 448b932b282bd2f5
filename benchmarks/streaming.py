"""Live streams through u2-base, in PyTorch and in ONNX Runtime: python -m benchmarks.streaming

The weights are random, but for a blank that wins four frames in five, as in speech.
"""

import functools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import harken
from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken.models.description import WEIGHTS_FILE, ModelSpec
from harken.models.folder import save_spec
from harken.models.network import build_network
from harken.models.tensor_files import write_tensors
from harken.tasks import Recipe
from harken.text import make_tokenizer

RATE, SECONDS, MESSAGE = 16000, 8, 1600
OPTIONS = harken.DecodeOptions(chunk=16, left_chunks=4, vad=False)  # the network alone is timed


def write_model(folder: Path, samples: np.ndarray) -> None:
    config, tokenizer = (
        Recipe.load("u2-base").config,
        make_tokenizer(map(str, range(5000)), "words"),
    )
    spec = ModelSpec("u2", config.model, config.features, tokenizer, config.decode)
    torch.manual_seed(0)
    network = build_network(spec).eval()
    features = harken.features.fbank(samples, RATE, num_mel_bins=80)
    network.learn_normalisation([features])
    with torch.no_grad():
        network.ctc.weight *= 10
        scores = network.encode([features], OPTIONS).ctc_log_probs()[0]
        network.ctc.bias[0] += float(np.percentile(scores[:, 1:].max(1) - scores[:, 0], 80))
    folder.mkdir()
    save_spec(spec, folder)
    write_tensors(folder / WEIGHTS_FILE, network.state_dict())


def utterance(recognizer: harken.Recognizer, samples: np.ndarray) -> list[float]:
    """The seconds that each message took, and last the end."""
    stream, clock = recognizer.stream(RATE), [time.perf_counter()]
    for at in range(0, len(samples), MESSAGE):
        stream.accept(samples[at : at + MESSAGE])
        clock.append(time.perf_counter())
    stream.finish()
    return np.diff([*clock, time.perf_counter()]).tolist()


def main(scratch: Path) -> None:
    paths = sorted((data_folder() / "data/an4/audio").glob("*/*.flac"))[:10]
    samples = np.concatenate([harken.audio.read(path)[0] for path in paths])[: SECONDS * RATE]
    write_model(source := scratch / "PyTorch", samples)
    for name, int8 in (("ONNX", False), ("ONNX, int8", True)):
        harken.export.export_model(source, scratch / name, int8=int8)
    models = {
        path.name: harken.load(path, options=OPTIONS)
        for path in (source, *sorted(scratch.glob("ONNX*")))
    }
    jobs = {name: functools.partial(utterance, each, samples) for name, each in models.items()}
    taken, chunks = median_seconds(jobs, 7), int(SECONDS / 0.64)
    print("| One core | Times real time | Times PyTorch | A chunk, ms | The end, ms | Streams |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, job in jobs.items():
        times = np.median([job() for _ in range(3)], 0)
        with ThreadPoolExecutor(2) as pool:
            started = time.perf_counter()
            list(pool.map(lambda own: own(), [job] * 16))
            streams = 16 * SECONDS / (time.perf_counter() - started)
        print(
            f"| {name} | {SECONDS / taken[name]:.0f} | {taken['PyTorch'] / taken[name]:.2f} | "
            f"{1000 * np.median(np.sort(times[:-1])[-chunks:]):.0f} | "
            f"{1000 * times[-1]:.0f} | {streams:.0f} |"
        )


if __name__ == "__main__":
    restart_under_fair_conditions()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
