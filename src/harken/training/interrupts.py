"""Deferring Ctrl-C and a scheduler's SIGTERM until the run is saved."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yield an event that signals set. Only a second Ctrl-C interrupts at once.

    A second SIGTERM does not, as Slurm sends one to every process and torchrun forwards its own.
    """
    requested, has_had_ctrl_c = threading.Event(), False

    def request(number: int, _: object) -> None:
        nonlocal has_had_ctrl_c
        if number == signal.SIGINT:
            if has_had_ctrl_c:
                raise KeyboardInterrupt
            # Under torchrun one Ctrl-C arrives twice: from the terminal, and from torchrun.
            has_had_ctrl_c = "TORCHELASTIC_RUN_ID" not in os.environ
        requested.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
