"""A Ray cluster in the place of the local process pool."""

import logging
import os
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harken.errors import ConfigError, HarkenError, import_extra

_CONNECT_SECONDS, _RETRIES = 10, 5


class Cluster(Executor):
    """An executor on Ray, which runs a unit of work again if its worker or its machine dies.

    Args:
        shared: folders that every machine must mount at the same paths, like the working folder.
        on_gpus: give each unit a GPU of its own, and hide the others from it.
    """

    def __init__(self, address: str, shared: Sequence[Path], on_gpus: bool = False) -> None:
        self._ray = ray = import_extra("ray", "ray", "--ray")
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            _connect(ray, address)
        self._folders = [Path.cwd(), *shared]
        # Without max_calls, Ray would end a GPU's worker after each unit, and its model with it.
        options = {"num_gpus": 1, "max_calls": 0} if on_gpus else {}
        self._task = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD", **options)(_run)
        self.size = round(ray.cluster_resources().get("GPU" if on_gpus else "CPU", 0))
        if on_gpus and not self.size:
            self.shutdown()
            raise ConfigError(f"The Ray cluster at {address} has no GPU. Use --device cpu.")
        self.size = max(1, self.size)

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        result: Future[Any] = Future()

        def finish(done: Future[Any]) -> None:
            if not (error := done.exception()):
                result.set_result(done.result())
            elif isinstance(cause := getattr(error, "cause", None), Exception):
                result.set_exception(cause)
            else:
                result.set_exception(HarkenError(f"Ray gave up: {error} Repeat the command."))

        self._task.remote(self._folders, work, *arguments).future().add_done_callback(finish)
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._owns_connection:
            self._ray.shutdown()


def _connect(ray: Any, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would try for many minutes
            parts = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(
            f"Cannot join Ray at {address} ({error}). Give the HOST:PORT that `ray start "
            "--head` printed, or auto."
        ) from None


def _run(folders: list[Path], work: Callable[..., Any], *arguments: Any) -> Any:
    """Check the mounts first: a machine without them would count every recording as missing."""
    if missing := [folder for folder in folders if not folder.exists()]:
        raise HarkenError(f"{socket.gethostname()} has no {missing[0]}. Mount it on every machine.")
    os.chdir(folders[0])
    return work(*arguments)
