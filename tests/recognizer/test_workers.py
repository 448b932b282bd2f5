"""Batches side by side, a shortage of memory, and the progress bar."""

import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

import harken
from harken import cores
from harken.cli.output import describe_pace
from harken.models.whisper.search import _GuardedSearch
from harken.recognizer.batches import Job, windows
from harken.recognizer.runner import Recording
from harken.recognizer.workers import map_in_threads
from harken.stopping import stop_if_asked
from tests.importers.hub_models import write_parakeet, write_whisper
from tests.tones import say

pytestmark = pytest.mark.usefixtures("hears_tones")

LONG = np.concatenate([say(text, 16000) for text in ("do re", "re mi fa do", "fa", "mi do") * 4])


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"))


def test_workers_overlap_and_keep_the_order_of_results_and_turns():
    delays, turns, shares = np.random.default_rng(0).uniform(0, 0.004, 30), [], []
    meeting = threading.Barrier(3, timeout=20)

    def work(number, turn):
        meeting.wait()
        time.sleep(delays[number])
        if number % 4:
            with turn.taken():
                turns.append(number)
        return number

    assert list(map_in_threads(work, range(30), 3, shares.append)) == list(range(30))
    assert turns == [each for each in range(30) if each % 4] and shares == [1, 1, 1, 3]


def test_a_fault_in_one_worker_blocks_no_other():
    def work(number, turn):
        share = 1 / number
        with turn.taken():
            return share

    others = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(work, range(9), 2, lambda _: None))
    for thread in set(threading.enumerate()) - others:
        thread.join(20)
        assert not thread.is_alive()


@pytest.mark.parametrize("previous_text", [False, True])
def test_workers_change_no_word(whisper, previous_text, monkeypatch):
    options = harken.DecodeOptions(previous_text=previous_text, guards=False)
    recognizer = harken.load(whisper, "cpu", options)
    recognizer.backend.batch_seconds = 4
    alone = recognizer.transcribe(LONG, 16000)
    monkeypatch.setattr(recognizer.backend, "use_cores", lambda _: None)
    recognizer.backend.cores = 3
    assert recognizer.transcribe(LONG, 16000) == alone and len(alone.words) > 3


def test_work_that_nobody_waits_for_stops():
    has_begun, has_stopped = threading.Event(), threading.Event()

    def work(number, _):
        if not number:
            return has_begun.wait(20)
        has_begun.set()
        with pytest.raises(CancelledError):
            for _ in range(2000):
                stop_if_asked()
                time.sleep(0.01)
        return has_stopped.set()

    results = map_in_threads(work, range(2), 2, lambda _: None)
    next(results)
    results.close()
    assert has_stopped.wait(20)


def test_a_batch_that_is_read_again_is_not_its_own_previous_text(whisper, monkeypatch):
    recognizer = harken.load(whisper, "cpu", harken.DecodeOptions(previous_text=True, guards=False))
    expected, read, calls = recognizer.transcribe(LONG, 16000).text, _GuardedSearch.decode, []

    def failing_once(self, pieces):
        calls.append(pieces)
        if len(calls) == 2:
            raise MemoryError
        return read(self, pieces)

    monkeypatch.setattr(_GuardedSearch, "decode", failing_once)
    assert recognizer.transcribe(LONG, 16000).text == expected
    assert calls[2][0].prefix == calls[0][0].prefix


def test_a_batch_is_halved_when_memory_runs_out(whisper, monkeypatch):
    recognizer, sizes = harken.load(whisper, "cpu", harken.DecodeOptions(guards=False)), []
    expected, encode, room = recognizer.transcribe(LONG, 16000).text, recognizer.backend.encode, 2

    def short_of_memory(features, options):
        sizes.append(len(features))
        if len(features) > room:
            raise RuntimeError("CUDA out of memory.")
        return encode(features, options)

    monkeypatch.setattr(recognizer.backend, "encode", short_of_memory)
    assert recognizer.transcribe(LONG, 16000).text == expected and sizes[0] > 4
    sizes.clear()
    assert recognizer.transcribe(LONG, 16000).text == expected and max(sizes) <= 2
    room = 0
    with pytest.raises(harken.HarkenError, match="too little memory"):
        recognizer.transcribe(LONG, 16000)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    assert cores.usable_cores() == expected


def test_progress_adds_up_to_the_recording(whisper):
    recognizer, steps = harken.load(whisper, "cpu", harken.DecodeOptions(guards=False)), []
    recordings = [Recording("a", recognizer.pieces([LONG], 16000))]
    list(recognizer.runner().transcribe(recordings, False, lambda _, more: steps.append(more)))
    assert len(steps) > 5 and min(steps) >= 0 and sum(steps) == pytest.approx(len(LONG) / 16000)
    assert describe_pace(600, 3600, 20) == "0:10:00 of 1:00:00, 30.0 times real time, 0:01:40 left"
    assert describe_pace(0, None, 0) == "0:00:00 of audio"


def test_without_padding_a_window_is_one_batch_or_an_even_one_for_each_worker(tmp_path):
    recognizer = harken.load(write_parakeet(tmp_path, "tdt"), "cpu")
    recognizer.backend.pads, recognizer.backend.batch_seconds = False, 240
    size, random = recognizer.spec.features.size, np.random.default_rng(0)
    jobs = [Job(np.zeros((frames, size)), 0, True) for frames in random.integers(100, 3000, 100)]
    for window in list(windows(jobs, 0.01, 240))[:-1]:
        (whole,), halves = (list(recognizer.runner()._batches(window, n)) for n in (1, 2))
        seconds = [sum(len(window[index].features) for index in batch) / 100 for batch in halves]
        assert sorted(whole) == sorted(np.concatenate(halves)) == list(range(len(window)))
        assert len(halves) == 2 and 210 <= sum(seconds) <= 240 and np.ptp(seconds) <= 30
