"""The server under load, with the default model: python -m benchmarks serving [MODEL]

Its clients run on the same machine. Nothing else should run meanwhile.
"""

import contextlib
import io
import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import requests
import soundfile
from websockets.sync.client import connect

from benchmarks.accuracy import records_of
from benchmarks.recordings import RATE, samples_of

_REQUESTS, _CLIENTS, _LONG_UPLOADS = 15, 8, 3


def as_file(samples: np.ndarray) -> bytes:
    soundfile.write(stream := io.BytesIO(), samples, RATE, format="WAV")
    return stream.getvalue()


def post(address: str, file: bytes, **fields: str) -> requests.Response:
    url = f"http://{address}/v1/audio/transcriptions"
    answer = requests.post(url, fields, files={"file": file}, stream=bool(fields), timeout=600)
    answer.raise_for_status()
    return answer


def waits(address: str, clips: list[bytes], pause: float = 0) -> list[float]:
    found = []
    for clip in clips:
        time.sleep(pause)
        start = time.perf_counter()
        post(address, clip)
        found.append(time.perf_counter() - start)
    return found


def lags(address: str, speech: np.ndarray) -> list[float]:
    """Sent as it would be spoken: the seconds from each utterance's end to its words."""
    data, step = (speech * 32767).astype("<i2").tobytes(), RATE // 10 * 2
    with connect(f"ws://{address}/v1/stream") as stream, ThreadPoolExecutor() as pool:
        start = time.perf_counter()
        answers = pool.submit(lambda: [(json.loads(each), time.perf_counter()) for each in stream])
        for at in range(0, len(data), step):
            time.sleep(max(0, start + (at + step) / 2 / RATE - time.perf_counter()))
            stream.send(data[at : at + step])
        stream.send("end")
        finals = [(said, came) for said, came in answers.result() if said.get("words")]
    return [came - start - said["words"][-1]["end"] for said, came in finals]


@contextlib.contextmanager
def long_uploads(address: str, file: bytes) -> Iterator[list[int]]:
    """Gives the pieces that each has had so far."""
    pieces, is_over = [0] * _LONG_UPLOADS, threading.Event()

    def upload(number: int) -> None:
        while not is_over.is_set():
            with post(address, file, stream="true") as answer:
                for _ in filter(None, answer.iter_lines()):
                    pieces[number] += 1
                    if is_over.is_set():
                        return

    with ThreadPoolExecutor(_LONG_UPLOADS) as pool:
        uploads = pool.map(upload, range(_LONG_UPLOADS))
        while not all(pieces):
            time.sleep(0.1)
        try:
            yield pieces
        finally:
            is_over.set()
        list(uploads)


def throughput(address: str, clips: list[bytes]) -> None:
    print("| Clients with files of 3 seconds | Requests a second | Ratio |\n|--:|--:|--:|")
    rates = {}
    for clients in (1, _CLIENTS):
        with ThreadPoolExecutor(clients) as pool:
            start = time.perf_counter()
            done = sum(map(len, pool.map(waits, [address] * clients, [clips] * clients)))
        rates[clients] = done / (time.perf_counter() - start)
        print(f"| {clients} | {rates[clients]:.1f} | {rates[clients] / rates[1]:.1f} |")


def measure(address: str) -> None:
    short = sorted(records_of("learners/dev"), key=lambda own: abs(own["duration"] - 3))
    samples = [samples_of(each["path"]) for each in short[:_REQUESTS]]
    clips = list(map(as_file, samples))
    speech = np.concatenate([np.pad(each, (0, RATE // 2)) for each in samples[:8]])
    long = as_file(
        np.concatenate([samples_of(own["path"]) for own in records_of("librispeech/dev")])
    )
    waits(address, clips)
    throughput(address, clips)
    alone = waits(address, clips, 0.3), lags(address, speech)
    with long_uploads(address, long) as pieces:
        loaded = waits(address, clips, 0.3), lags(address, speech)
    print("\n| Seconds: the median, and the longest | Alone | Beside three uploads of 35 minutes |")
    print("|---|--:|--:|")
    names = "A request of 3 seconds", "From the end of a live utterance to its words"
    for name, *both in zip(names, alone, loaded, strict=True):
        cells = (f"{statistics.median(own):.2f}, {max(own):.2f}" for own in both)
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"| Pieces that each long upload got meanwhile | | {', '.join(map(str, pieces))} |")


if __name__ == "__main__":
    command = [sys.executable, "-m", "harken", "serve", *sys.argv[1:], "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            measure(next(line for line in server.stderr if "://" in line).split("://")[1].strip())
        finally:
            server.terminate()
