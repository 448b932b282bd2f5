"""Decoding several batches at once, in threads that share the cores and one copy of the model.

A network's products alone would use every core, but much of decoding is between them.
"""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from harken.stopping import stop_if_asked, stop_signal

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_LANES = 4  # more would wait for Python's lock, and each holds a batch in memory


class Turn:
    """Lets one part of each batch's work be done in the batches' order."""

    def __init__(self, *before: "Turn") -> None:
        self.over: threading.Event = threading.Event()
        self._before = [each.over for each in before]

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        for over in self._before:
            over.wait()
        yield
        self.over.set()  # not after a fault, for the work may be tried again


def in_lanes(
    work: Callable[[Item, Turn], Result],
    items: Iterable[Item],
    cores: int,
    use_cores: Callable[[int], None],
) -> Iterator[Result]:
    """Like `map`. `use_cores` tells the network how many the calling thread may use."""
    items = iter(items)
    first = deque(itertools.islice(items, min(cores, MOST_LANES)))
    lanes, items = len(first), itertools.chain((first.popleft() for _ in range(len(first))), items)
    if lanes <= 1:
        yield from (work(item, Turn()) for item in items)
        return

    is_unwanted = threading.Event()

    def work_in_turn(item: Item, turn: Turn) -> Result:
        stop_signal.set(is_unwanted)
        try:
            stop_if_asked()
            return work(item, turn)
        finally:
            with turn.taken():  # in case the work has not taken it
                pass

    pool = ThreadPoolExecutor(lanes, "decode", use_cores, (cores // lanes,))
    pending, turn = deque[Future[Result]](), None
    try:
        for item in items:
            pending.append(pool.submit(work_in_turn, item, turn := Turn(turn) if turn else Turn()))
            while len(pending) > 2 * lanes or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        is_unwanted.set()
        pool.shutdown(wait=False)
        use_cores(cores)
