"""One contestant of `benchmarks.speed`, in a process of its own: NAME MODEL FOLDER NPZ

It prints its transcripts, and what they took once it was loaded and warm.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

RATE = 16000
Transcribe = Callable[[Sequence[np.ndarray]], list[str]]


def harken_at(precision: str, model: str) -> Transcribe:
    import harken
    from harken.recognizer.runner import Recording

    recognizer = harken.load(model, "cpu", precision=precision)

    def transcribe(clips: Sequence[np.ndarray]) -> list[str]:
        blocks = (np.array_split(clip, 1 + len(clip) // 2**18) for clip in clips)  # as of a file
        recordings = (Recording(None, recognizer.pieces(own, RATE)) for own in blocks)
        return [own.transcripts[0].text for own in recognizer.runner().transcribe(recordings, True)]

    return transcribe


def faster_whisper(model: str, folder: Path, is_batched: bool) -> Transcribe:
    import faster_whisper as library

    threads, path = int(os.environ["OMP_NUM_THREADS"]), str(folder / model / "converted")
    peer = library.WhisperModel(path, "cpu", compute_type="int8", cpu_threads=threads)
    run = (library.BatchedInferencePipeline(peer) if is_batched else peer).transcribe
    return lambda clips: [
        "".join(own.text for own in run(clip, beam_size=1, word_timestamps=True)[0])
        for clip in clips
    ]


def by_transformers(model: str) -> Transcribe:
    import torch
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(model)
    network = transformers.ParakeetForTDT.from_pretrained(model, dtype=torch.float32).eval()

    @torch.inference_mode()
    def text_of(samples: np.ndarray) -> str:
        found = network.generate(**processor(samples, sampling_rate=RATE, return_tensors="pt"))
        return processor.batch_decode(found.sequences, skip_special_tokens=True)[0]

    return lambda pieces: list(map(text_of, pieces))


def onnx_encoder(folder: Path) -> Transcribe:
    """It takes features, and gives no words."""
    import onnxruntime

    settings, no_limit = onnxruntime.SessionOptions(), np.array(2**30)
    settings.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    paths = sorted(folder.glob("parakeet-int8/encoder*.onnx"))
    first, *later = (onnxruntime.InferenceSession(path, settings) for path in paths)

    def encode(features: np.ndarray) -> str:
        given = {"features": features[None], "lengths": np.array([len(features)])}
        frames, lengths = first.run(None, given | {"chunk": no_limit, "left_chunks": no_limit})
        for session in later:
            (frames,) = session.run(None, {"frames": frames, "lengths": lengths})
        return ""

    return lambda pieces: list(map(encode, pieces))


def make(name: str, model: str, folder: Path) -> Transcribe:
    if name.startswith("Harken"):
        return harken_at(name.partition(", ")[2] or "auto", model)
    if name.startswith("faster-whisper"):
        return faster_whisper(model, folder, "batched" in name)
    return by_transformers(model) if "transformers" in name else onnx_encoder(folder)


def main(name: str, model: str, folder: str, arrays: str) -> None:
    transcribe, clips = make(name, model, Path(folder)), list(np.load(arrays).values())
    transcribe([clips[0][: 10 * RATE]])
    cpu, clock = time.process_time(), time.perf_counter()
    texts = transcribe(clips)
    cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    # ru_maxrss would include the parent's, from before this program took its place.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) * 1024 - sum(clip.nbytes for clip in clips)
    print(json.dumps({"texts": texts, "cpu": cpu, "clock": clock, "peak": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
