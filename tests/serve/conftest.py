import contextlib
import logging
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import harken
from harken.serve import Limits
from harken.serve.server import make_server


@pytest.fixture
def serve(trained_run):
    """Starts a server on loopback, and gives its `host:port`."""
    with contextlib.ExitStack() as stack:

        def start(model=trained_run, api_key=None, port=0, **limits):
            recognizer = model if isinstance(model, harken.Recognizer) else harken.load(model)
            server, socket = make_server(recognizer, "127.0.0.1", port, Limits(**limits), api_key)
            (thread := threading.Thread(target=server.run, args=[[socket]])).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"127.0.0.1:{socket.getsockname()[1]}"

        yield start


@pytest.fixture(autouse=True)
def no_traceback(monkeypatch):
    errors = []
    log = logging.getLogger("uvicorn.error")
    monkeypatch.setattr(log, "error", lambda *args, **kwargs: errors.append((args, kwargs)))
    yield
    assert not errors


@pytest.fixture
def two_voices(monkeypatch):
    """In place of the model of voices: another person speaks from the eighth second on."""

    def embed(blocks, rate, windows):
        assert sum(map(len, blocks)) / rate >= windows[-1].start
        return np.eye(2, 192)[[int(window.start > 8) for window in windows]]

    monkeypatch.setattr("harken.segment.speakers._MIN_WINDOWS", 2)
    monkeypatch.setattr(harken.Recognizer, "speaker_model", SimpleNamespace(embed=embed))
