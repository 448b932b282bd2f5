"""Decoding several batches at once, in threads that share the cores and one copy of the model.

The matrix products alone would use every core, but much of the time is spent between them.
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

MAX_WORKERS = 4  # more would wait for the GIL, and each holds a batch in memory


class Turn:
    """A critical section that batches enter in order: each waits for the turns `before` it."""

    def __init__(self, *before: "Turn") -> None:
        self.finished: threading.Event = threading.Event()
        self._before = [turn.finished for turn in before]

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        for finished in self._before:
            finished.wait()
        yield
        self.finished.set()  # not after an exception, because the work may be tried again


def map_in_threads(
    work: Callable[[Item, Turn], Result],
    items: Iterable[Item],
    cores: int,
    use_cores: Callable[[int], None],
) -> Iterator[Result]:
    """Map `work` over the items in order. `use_cores` gives each thread its share of cores."""
    items = iter(items)
    head = deque(itertools.islice(items, min(cores, MAX_WORKERS)))
    workers = len(head)
    items = itertools.chain((head.popleft() for _ in range(workers)), items)  # frees each one
    if workers <= 1:
        yield from (work(item, Turn()) for item in items)
        return
    cancelled = threading.Event()

    def work_in_turn(item: Item, turn: Turn) -> Result:
        stop_signal.set(cancelled)
        try:
            stop_if_asked()
            return work(item, turn)
        finally:
            with turn.taken():  # in case the work has not taken it
                pass

    pool = ThreadPoolExecutor(workers, "decode", use_cores, (cores // workers,))
    pending, turn = deque[Future[Result]](), None
    try:
        for item in items:
            turn = Turn(turn) if turn else Turn()
            pending.append(pool.submit(work_in_turn, item, turn))
            while len(pending) > 2 * workers or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        cancelled.set()
        pool.shutdown(wait=False)
        use_cores(cores)
