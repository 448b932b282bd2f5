import contextlib
import threading

import pytest

import harken
from harken.serve import Limits, make_server


@pytest.fixture
def serve(trained_run):
    """Starts a server on loopback, and gives its `host:port`."""
    with contextlib.ExitStack() as stack:

        def start(model=trained_run, api_key=None, **limits):
            server, socket = make_server(
                harken.load(model), "127.0.0.1", 0, Limits(**limits), api_key
            )
            (thread := threading.Thread(target=server.run, args=[[socket]])).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"127.0.0.1:{socket.getsockname()[1]}"

        yield start
