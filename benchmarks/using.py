"""A model of AN4 on long recordings, streams, alignment and ONNX: python -m benchmarks.using RUN"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import harken
from benchmarks.timing import data_folder
from harken import evaluation, export, text

RATE, SWAPPED = 16000, 10
STREAMING = harken.DecodeOptions(chunk=16, left_chunks=4)


def cost_of(*arguments: object) -> tuple[float, float]:
    """A command's CPU seconds, and its peak in MB."""
    code = (
        "import atexit, re, time; from harken.cli import main; "
        "peak = lambda: re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]; "
        "atexit.register(lambda: print([time.process_time(), int(peak()) / 1000])); main()"
    )
    command = [sys.executable, "-c", code, *map(str, arguments)]
    said = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return tuple(json.loads(said.splitlines()[-1]))


def stream_through(recognizer: harken.Recognizer, samples: np.ndarray) -> tuple[str, list[float]]:
    """The words; and for each utterance, the audio that came between its last token and its end."""
    stream, texts, waits = recognizer.stream(RATE, endpointing=True), [], []
    for at in range(0, len(samples), RATE // 10):
        if (said := stream.accept(samples[at : at + RATE // 10])).is_final:
            texts.append(said.text)
            waits.append(at / RATE + 0.1 - said.words[-1].end)
    return " ".join([*texts, stream.finish().text]), waits


def main(run: str, name: str, scratch: Path) -> None:
    corpus, recognizer = data_folder() / f"data/an4/{name}.jsonl", harken.load(run)
    utterances = list(harken.corpus.read(corpus))
    clips = [harken.audio.read(each.source)[0] for each in utterances]
    whole, reference = np.concatenate(clips), " ".join(each.text for each in utterances)

    def show(title: str, wer: float) -> None:
        print(f"| {title} | {wer:.2f} |", flush=True)

    print(f"| {name} set | WER, % |\n|---|--:|")
    show("One by one", (plain := evaluation.evaluate(recognizer, corpus)).score.wer)
    show("Joined", text.score([reference], [recognizer.transcribe(whole, RATE).text]).wer)
    live = harken.load(run, options=STREAMING)
    show("One by one, in chunks", (chunked := evaluation.evaluate(live, corpus)).score.wer)
    said, waits = stream_through(live, whole)
    show("Joined, as a stream with endpointing", text.score([reference], [said]).wer)
    for title, int8 in (("ONNX", False), ("ONNX, int8", True)):
        export.export_model(run, scratch / title, int8=int8)
        found = evaluation.evaluate(harken.load(scratch / title), corpus)
        same = sum(a == b for a, b in zip(found.hypotheses, plain.hypotheses, strict=True))
        show(f"{title}: {same} of {len(clips)} hypotheses are PyTorch's", found.score.wer)
    print(f"\n- An utterance is handed over {np.median(waits):.2f} s after its last token")

    random, same = np.random.default_rng(0), 0
    for clip, offline in zip(clips, chunked.hypotheses, strict=True):
        stream = live.stream(RATE)
        for piece in np.split(clip, np.sort(random.integers(0, len(clip), 10))):
            stream.accept(piece)
        same += stream.finish().text == offline
    print(f"- Streamed in random pieces, {same} of {len(clips)} have the words of `test`")

    ends = np.cumsum([len(clip) for clip in clips]) / RATE
    owners = np.repeat(np.arange(len(clips)), [len(each.text.split()) for each in utterances])
    times = np.array([word[1:3] for word in recognizer.align(whole, reference, RATE).words])
    inside = (times[:, 0] >= np.append(0, ends)[owners]) & (times[:, 1] <= ends[owners])
    print(f"- Aligned as a whole, {inside.sum()} of {len(inside)} words lie in their own clip")
    texts, chosen = [each.text for each in utterances], random.permutation(len(clips))[:SWAPPED]
    for at, other in zip(chosen, np.roll(chosen, 1), strict=True):
        texts[at] = utterances[other].text
    scores = [recognizer.align(*pair, RATE).score for pair in zip(clips, texts, strict=True)]
    caught = len(set(np.argsort(scores)[:SWAPPED]) & set(chosen))
    print(f"- {caught} of {SWAPPED} swapped transcripts have the {SWAPPED} worst scores")

    for times_over in (0, 1, 10):
        soundfile.write(
            path := scratch / "long.flac",
            np.tile(whole, times_over) if times_over else clips[0],
            RATE,
        )
        seconds, memory = cost_of("transcribe", run, path)
        print(
            f"- {soundfile.info(path).duration:.0f} s of audio: {seconds:.1f} s and {memory:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], (*sys.argv[2:], "test")[0], Path(folder))
