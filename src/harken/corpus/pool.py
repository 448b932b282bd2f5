"""Running units of work in a local process pool, with results in order."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from harken.errors import HarkenError

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_groups(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    return iter(lambda: list(itertools.islice(iterator, size)), [])


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def map_in_order(
    work: Callable[[Item], Result], units: Iterable[Item], jobs: int | None
) -> Generator[Result, None, None]:
    """Like `map`, on `jobs` processes (None: one a core), and never far ahead of the caller."""
    units = iter(units)
    first = list(itertools.islice(units, jobs or usable_cores()))
    if len(first) <= 1:
        yield from map(work, itertools.chain(first, units))
        return
    pool = ProcessPoolExecutor(len(first), initializer=_follow_parent)
    pending: deque[Future[Result]] = deque()
    try:
        for unit in itertools.chain(first, units):
            pending.append(pool.submit(work, unit))
            if len(pending) > 2 * len(first):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise HarkenError("A worker was killed, perhaps for memory. Try fewer --jobs.") from None
    finally:
        pool.shutdown(cancel_futures=True)
