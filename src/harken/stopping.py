"""Cancelling long work in a background thread, since Ctrl-C reaches only the main thread."""

import threading
from concurrent.futures import CancelledError
from contextvars import ContextVar

stop_signal: ContextVar[threading.Event | None] = ContextVar("stop_signal", default=None)


def stop_if_asked() -> None:
    if (signal := stop_signal.get()) and signal.is_set():
        raise CancelledError
