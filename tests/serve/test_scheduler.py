"""Who is served when. Batches are held back or slowed down, so that no test rests on speed."""

import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from websockets.sync.client import connect

import harken
from harken.recognizer.runner import BatchRunner
from harken.serve import scheduler
from harken.serve.scheduler import Priority, Scheduler
from harken.serve.server import make_server
from tests.importers.hub_models import write_whisper
from tests.recognizer.test_long_recordings import talk
from tests.serve.test_routes import client_of, file_of, head, raw, wait_for_connections
from tests.tones import say


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def held(trained_run, monkeypatch):
    """Gives a way to send features, the batches so far, and the semaphore that lets one end."""
    recognizer, batches, permits = harken.load(trained_run), [], threading.Semaphore(0)
    shared, decode = Scheduler(recognizer.backend), BatchRunner.decode_batch

    def waiting(runner, jobs, turn):
        batches.append([job.speaker for job in jobs])
        assert permits.acquire(timeout=60)
        return decode(runner, jobs, turn)

    def send(name, priority):
        before = shared.waiting + sum(map(len, batches))
        features = recognizer.features(say("do"), 8000)
        result = pool.submit(
            shared.serving(recognizer, priority).transcribe_features, [features], [name]
        )
        until(lambda: shared.waiting + sum(map(len, batches)) > before)
        return result

    monkeypatch.setattr(BatchRunner, "decode_batch", waiting)
    with ThreadPoolExecutor(8) as pool:
        yield send, batches, permits
        permits.release(99)


@pytest.mark.parametrize("is_starved", [False, True])
def test_streams_go_first_short_files_share_a_batch_and_long_ones_are_not_starved(
    held, monkeypatch, is_starved
):
    send, batches, permits = held
    monkeypatch.setattr(scheduler, "_MAX_WAIT_SECONDS", 999)
    results = []
    for name in "ab":  # the second takes the worker that is kept free
        results.append(send(name, Priority.SHORT))
        until(lambda: len(batches) == len(results))
    kinds = {"long": Priority.LONG, "c": Priority.SHORT, "live": Priority.LIVE, "d": Priority.SHORT}
    results += [send(*each) for each in kinds.items()]
    monkeypatch.setattr(scheduler, "_MAX_WAIT_SECONDS", 0 if is_starved else 999)
    for count in (3, 4):
        permits.release()
        until(lambda count=count: len(batches) == count)
    permits.release(9)
    assert [each.result()[0].text for each in results] == ["do"] * 6
    order = [["long"], ["live"], ["c", "d"]] if is_starved else [["live"], ["c", "d"], ["long"]]
    assert batches[2] == order[0] and sorted(batches[2:]) == sorted(order)
    assert is_starved or batches[2:] == order


def test_a_short_file_does_not_wait_for_a_long_ones_batch(held):
    send, batches, _ = held
    send("long", Priority.LONG)
    until(lambda: batches)
    send("longer", Priority.LONG)
    send("short", Priority.SHORT)
    until(lambda: len(batches) == 2)
    assert batches == [["long"], ["short"]]


@pytest.mark.parametrize("previous_text", [False, True])
def test_sharing_changes_no_word(hears_tones, tmp_path, previous_text):
    options = harken.DecodeOptions(previous_text=previous_text, guards=False)
    recognizer = harken.load(write_whisper(tmp_path), "cpu", options)
    talks = [talk(count, 1)[0] for count in (1, 4, 6)]
    alone, recognizer.backend.cores = [recognizer.transcribe(each, 8000) for each in talks], 2
    recognizer.backend.batch_seconds, shared = 16, Scheduler(recognizer.backend)

    def served(samples):
        return shared.serving(recognizer, Priority.SHORT).transcribe(samples, 8000).text

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(served, talks)) == [each.text for each in alone]


def upload(address, samples):
    body = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    body += file_of(samples)[1] + b"\r\n--x--\r\n"
    return raw(address, head(address, f"Content-Length: {len(body)}") + body)


@pytest.mark.parametrize("ends_by", ["leaving", "stopping"])
def test_work_that_nobody_waits_for_stops_at_its_next_batch(trained_run, monkeypatch, ends_by):
    server, socket = make_server(
        harken.load(trained_run), port=0, limits=harken.serve.Limits(drain_seconds=0)
    )
    batches, may_end, decode = [], threading.Event(), BatchRunner.decode_batch
    monkeypatch.setattr(
        BatchRunner,
        "decode_batch",
        lambda *args: batches.append(1) or (may_end.wait(60) and decode(*args)),
    )
    (thread := threading.Thread(target=server.run, args=[[socket]])).start()
    try:
        address = f"127.0.0.1:{socket.getsockname()[1]}"
        connections = server.config.app.state.connections
        with upload(address, np.tile(talk(12, 1)[0], 20)) as connection:
            until(lambda: batches)
            connection.close() if ends_by == "leaving" else setattr(server, "should_exit", True)
            until(lambda: all(each.is_set() for each in list(connections.open.values())))
            may_end.set()
            assert ends_by == "leaving" or connection.recv(99)[9:12] == b"503"
        until(lambda: not connections.open)
        assert len(batches) == 1
    finally:
        may_end.set()
        server.should_exit = True
        thread.join()


def test_sigterm_lets_an_upload_and_a_stream_finish(trained_run):
    command = [sys.executable, "-m", "harken", "serve", trained_run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        address = process.stderr.readline().strip().rpartition("/")[2]
        samples, words, _ = talk(12, 1)
        with (
            connect(f"ws://{address}/v1/stream?sample_rate=8000") as stream,
            ThreadPoolExecutor() as pool,
        ):
            stream.send((say("do re") * 32767).astype("<i2").tobytes())
            answer = pool.submit(client_of(address), file_of(np.tile(samples, 30)))
            wait_for_connections(address, 2)
            process.send_signal(signal.SIGTERM)
            messages = []
            with pytest.raises(Exception, match="1012"):
                messages += map(json.loads, stream)
            assert messages[-2]["text"] == "do re" and "stopping" in messages[-1]["message"]
            assert len(answer.result().text.split()) > 29 * len(words)
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_one_clients_fault_is_not_its_batchs(held, monkeypatch):
    (send, batches, permits), search = held, BatchRunner._search

    def failing(runner, jobs, *rest):
        return 1 / 0 if "bad" in [job.speaker for job in jobs] else search(runner, jobs, *rest)

    monkeypatch.setattr(BatchRunner, "_search", failing)
    for count, name in enumerate("ab", 1):
        send(name, Priority.SHORT)
        until(lambda count=count: len(batches) == count)
    bad, good = send("bad", Priority.SHORT), send("good", Priority.SHORT)
    permits.release(9)
    assert good.result()[0].text == "do" and isinstance(bad.exception(), ZeroDivisionError)
    assert ["bad", "good"] in batches
