"""Running units of work in local processes or on a cluster, with results in order."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from harken.cores import usable_cores
from harken.corpus.cluster import Cluster
from harken.errors import HarkenError
from harken.shards import urls

Item = TypeVar("Item")
Result = TypeVar("Result")


def default_start_method() -> str:
    """Python's default, except a fork server, whose workers miss changes to the environment."""
    method = multiprocessing.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    return "spawn" if method == "forkserver" else method


def follow_parent() -> None:
    """Make this worker ignore Ctrl-C and exit with its parent, even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _start_worker() -> None:
    follow_parent()
    os.environ["OMP_NUM_THREADS"] = "1"


def map_in_order(
    work: Callable[[Item], Result],
    units: Iterable[Item],
    jobs: int | None,
    ray: str | None = None,
    *,
    shared: Sequence[urls.Location] = (),
    start_method: str | None = None,
    on_gpus: bool = False,
) -> Generator[Result, None, None]:
    """A parallel `map` that keeps the order, and works only a few units ahead of the caller.

    Args:
        jobs: how many units run at a time; None means one for each core.
        ray: the address of a Ray cluster to run them on.
        shared: paths that the work uses. Each that exists here must exist on every machine.
        on_gpus: whether each unit needs one of the cluster's GPUs.
    """
    pool: Executor
    units = iter(units)
    if ray:
        paths = filter(None, (urls.local_path(os.fspath(each)) for each in shared))
        pool = Cluster(ray, [each.absolute() for each in paths if each.exists()], on_gpus)
        workers = jobs or pool.size
    else:
        first = list(itertools.islice(units, jobs or usable_cores()))
        workers, units = len(first), itertools.chain(first, units)
        if workers <= 1:
            yield from map(work, units)
            return
        context = multiprocessing.get_context(start_method or default_start_method())
        pool = ProcessPoolExecutor(workers, context, _start_worker)
    pending: deque[Future[Result]] = deque()
    try:
        for unit in units:
            pending.append(pool.submit(work, unit))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise HarkenError("A worker was killed, perhaps for memory. Try fewer --jobs.") from None
    finally:
        pool.shutdown(cancel_futures=True)
