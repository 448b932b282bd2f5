"""The batch runner with priorities: pieces from all clients share batches and cores."""

import enum
import functools
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

from harken.models.description import ModelSpec
from harken.recognizer import Recognizer, Transcript
from harken.recognizer.backend import Backend
from harken.recognizer.batches import Job, batches
from harken.recognizer.decoder import Decoder
from harken.recognizer.runner import BatchRunner
from harken.recognizer.workers import MAX_WORKERS, Turn
from harken.stopping import stop_if_asked, stop_signal

SHORT_SECONDS = 60
_MAX_WAIT_SECONDS = 5  # after this long, a priority gets the next batch whoever else waits
_IDLE_SECONDS = 60  # after this long without work, a worker's thread ends
# A batch cannot be interrupted, so it is only this share of the back end's usual size.
_BATCH_SHARE = 1 / 4


class Priority(enum.IntEnum):
    LIVE = 0
    SHORT = 1
    LONG = 2


@dataclass(eq=False)
class _Request:
    client: "_Client"
    job: Job
    seconds: float
    priority: Priority
    cancelled: threading.Event | None
    result: Future[Transcript] = field(default_factory=Future)


class Scheduler:
    """Runs worker threads, each of which takes the most urgent pieces that are waiting.

    One extra worker takes only streams and short files, so that these never wait for a long file's
    batch to end. It shares the cores with the others while it works.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self._workers = backend, min(backend.cores, MAX_WORKERS)
        self._changed, self._waiting = threading.Condition(), list[_Request]()
        self._threads, self._waits_since = 0, dict[Priority, float]()
        self._busy: list[Priority] = []

    def serving(self, recognizer: Recognizer, priority: Priority) -> Recognizer:
        """Return a recogniser for one client, whose pieces go through this scheduler."""
        return recognizer.run_by(functools.partial(_Client, scheduler=self, priority=priority))

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def batch_seconds(self) -> float:
        return _BATCH_SHARE * self._backend.batch_seconds

    @property
    def seconds_ahead(self) -> float:
        """The seconds of one client's audio that keep every worker busy."""
        return (self._workers + 1) * self.batch_seconds

    def submit(self, request: _Request) -> None:
        with self._changed:
            if all(each.priority != request.priority for each in self._waiting):
                self._waits_since[request.priority] = time.monotonic()
            self._waiting.append(request)
            while self._threads <= self._workers:
                threading.Thread(target=self._work, name="decode", daemon=True).start()
                self._threads += 1
            self._changed.notify_all()

    def _work(self) -> None:
        if self._backend.cores > 1:
            self._backend.use_cores(self._backend.cores // self._workers)
        while True:
            with self._changed:
                if not (batch := self._changed.wait_for(self._take_batch, _IDLE_SECONDS)):
                    self._threads -= 1
                    return
                self._busy.append(batch[0].priority)
                clients = {each.client for each in batch}
                turn = Turn(*(each.turn for each in clients if each.turn))
                for client in clients:
                    client.turn = turn
            self._decode(batch, turn)
            with self._changed:
                self._busy.remove(batch[0].priority)
                self._changed.notify_all()

    def _take_batch(self) -> list[_Request]:
        for request in self._waiting:
            if request.cancelled and request.cancelled.is_set():
                request.result.cancel()
        self._waiting = [each for each in self._waiting if not each.result.cancelled()]
        priorities = {each.priority for each in self._waiting}
        cutoff = time.monotonic() - _MAX_WAIT_SECONDS
        starved = [each for each in priorities - {*self._busy} if self._waits_since[each] < cutoff]
        if starved:
            priorities = {min(starved, key=self._waits_since.__getitem__)}
        elif len(self._busy) >= self._workers:
            priorities.discard(Priority.LONG)
        if not priorities:
            return []
        priority = min(priorities)
        urgent = [each for each in self._waiting if each.priority == priority]
        urgent = [each for each in urgent if each.client.decoder is urgent[0].client.decoder]
        seconds = [each.seconds for each in urgent]
        indices = next(batches(range(len(urgent)), seconds, self.batch_seconds, self._backend.pads))
        batch = urgent[: len(indices)]
        self._waiting = [each for each in self._waiting if each not in batch]
        self._waits_since[priority] = time.monotonic()
        taken = [each for each in batch if each.result.set_running_or_notify_cancel()]
        return taken or self._take_batch()

    def _decode(self, batch: list[_Request], turn: Turn) -> None:
        runner = batch[0].client
        batch = [batch[index] for index in runner.decoding_order([each.job for each in batch])]
        signals = {each.cancelled for each in batch}
        stop_signal.set(signals.pop() if len(signals) == 1 else None)
        try:
            (transcripts,) = runner.decode_batch([each.job for each in batch], turn)
        except Exception as error:
            is_shared = len(batch) > 1 and not isinstance(error, CancelledError)
            with turn.taken():
                for request in batch:
                    if is_shared:  # retry each alone, so that one client's error stays its own
                        self._decode([request], Turn())
                    else:
                        request.result.set_exception(error)
        else:
            for request, transcript in zip(batch, transcripts, strict=True):
                request.result.set_result(transcript)
        with turn.taken():  # in case the work has not taken it
            pass


class _Client(BatchRunner):
    """Reads and cuts in its caller's thread, and leaves the decoding to the scheduler."""

    def __init__(
        self,
        spec: ModelSpec,
        backend: Backend,
        decoders: Sequence[Decoder],
        scheduler: Scheduler,
        priority: Priority,
    ) -> None:
        super().__init__(spec, backend, decoders)
        (self.decoder,) = decoders
        self._scheduler, self._priority = scheduler, priority
        self.turn: Turn | None = None  # that of its latest batch

    def decode(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, list[Transcript]]]:
        pending, total_seconds = deque[_Request](), 0.0

        def has_enough() -> bool:
            ahead = sum(each.seconds for each in pending)
            return ahead > self._scheduler.seconds_ahead or pending[0].result.done()

        def pop_result() -> tuple[Any, list[Transcript]]:
            transcript = pending[0].result.result()
            return pending.popleft().job.owner, [transcript]

        try:
            for job in self._adapted(jobs):
                stop_if_asked()
                seconds = self._seconds(len(job.features))
                total_seconds += seconds
                # Not every file states its length. Padding may double what is counted here.
                is_long = self._priority == Priority.SHORT and total_seconds > 2 * SHORT_SECONDS
                priority = Priority.LONG if is_long else self._priority
                while pending and pending[-1].priority != priority:  # keeps the pieces in order
                    yield pop_result()
                pending.append(_Request(self, job, seconds, priority, stop_signal.get()))
                if self._gives_frames(job.features):
                    self._scheduler.submit(pending[-1])
                else:
                    pending[-1].result.set_result(self.decoder.empty_transcript())
                while pending and has_enough():
                    yield pop_result()
            while pending:
                yield pop_result()
        finally:
            for request in pending:
                request.result.cancel()
