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
from harken.recognizer.lanes import MOST_LANES, Turn
from harken.recognizer.runner import BatchRunner
from harken.stopping import stop_if_asked, stop_signal

SHORT_SECONDS = 60
_PATIENCE_SECONDS = 5  # after which files of either kind get a batch, whoever else waits
_IDLE_SECONDS = 60  # after which a lane's thread ends
# A batch cannot be taken back, so it is a part of what the back end would like.
_SHARE_OF_A_BATCH = 1 / 4


class Priority(enum.IntEnum):
    LIVE = 0
    SHORT = 1
    LONG = 2


@dataclass(eq=False)
class _Ticket:
    client: "_Client"
    job: Job
    seconds: float
    priority: Priority
    is_unwanted: threading.Event | None
    result: Future[Transcript] = field(default_factory=Future)


class Scheduler:
    """Each lane takes the most urgent pieces that wait.

    One more lane takes only those of streams and short files, which so never wait for the end of a
    long file's batch. It shares the cores with the others while it works.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self._lanes = backend, min(backend.cores, MOST_LANES)
        self._changed, self._waiting = threading.Condition(), list[_Ticket]()
        self._threads, self._waits_since = 0, dict[Priority, float]()
        self._busy: list[Priority] = []

    def serving(self, recognizer: Recognizer, priority: Priority) -> Recognizer:
        """For one client."""
        return recognizer.run_by(functools.partial(_Client, scheduler=self, priority=priority))

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def batch_seconds(self) -> float:
        return _SHARE_OF_A_BATCH * self._backend.batch_seconds

    @property
    def seconds_ahead(self) -> float:
        """So much of one client's audio keeps every lane busy."""
        return (self._lanes + 1) * self.batch_seconds

    def submit(self, ticket: _Ticket) -> None:
        with self._changed:
            if all(each.priority != ticket.priority for each in self._waiting):
                self._waits_since[ticket.priority] = time.monotonic()
            self._waiting.append(ticket)
            while self._threads <= self._lanes:
                threading.Thread(target=self._work, name="decode", daemon=True).start()
                self._threads += 1
            self._changed.notify_all()

    def _work(self) -> None:
        if self._backend.cores > 1:
            self._backend.use_cores(self._backend.cores // self._lanes)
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

    def _take_batch(self) -> list[_Ticket]:
        for each in self._waiting:
            if each.is_unwanted and each.is_unwanted.is_set():
                each.result.cancel()
        self._waiting = [each for each in self._waiting if not each.result.cancelled()]
        priorities = {each.priority for each in self._waiting}
        long_ago = time.monotonic() - _PATIENCE_SECONDS
        starved = [
            each for each in priorities - {*self._busy} if self._waits_since[each] < long_ago
        ]
        if starved:
            priorities = {min(starved, key=self._waits_since.__getitem__)}
        elif len(self._busy) >= self._lanes:
            priorities.discard(Priority.LONG)
        if not priorities:
            return []
        priority = min(priorities)
        alike = [each for each in self._waiting if each.priority == priority]
        alike = [each for each in alike if each.client.decoder is alike[0].client.decoder]
        seconds = [each.seconds for each in alike]
        places = next(batches(range(len(alike)), seconds, self.batch_seconds, self._backend.pads))
        batch = alike[: len(places)]
        self._waiting = [each for each in self._waiting if each not in batch]
        self._waits_since[priority] = time.monotonic()
        taken = [each for each in batch if each.result.set_running_or_notify_cancel()]
        return taken or self._take_batch()

    def _decode(self, batch: list[_Ticket], turn: Turn) -> None:
        runner = batch[0].client
        if not runner.decoder.spec.description.has_history:
            batch = sorted(batch, key=lambda each: -each.seconds)
        signals = {each.is_unwanted for each in batch}
        stop_signal.set(signals.pop() if len(signals) == 1 else None)
        try:
            (found,) = runner.decode_batch([each.job for each in batch], turn)
        except Exception as error:
            is_shared = len(batch) > 1 and not isinstance(error, CancelledError)
            with turn.taken():
                for each in batch:
                    if is_shared:  # so that one client's fault stays its own
                        self._decode([each], Turn())
                    else:
                        each.result.set_exception(error)
        else:
            for each, transcript in zip(batch, found, strict=True):
                each.result.set_result(transcript)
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
        (self.decoder,), self._scheduler, self._priority = decoders, scheduler, priority
        self.turn: Turn | None = None  # of its latest batch

    def decode(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, list[Transcript]]]:
        pending, read = deque[_Ticket](), 0.0

        def has_enough() -> bool:
            ahead = sum(each.seconds for each in pending)
            return bool(pending) and (
                ahead > self._scheduler.seconds_ahead or pending[0].result.done()
            )

        def first() -> tuple[Any, list[Transcript]]:
            found = pending[0].result.result()
            return pending.popleft().job.owner, [found]

        try:
            for job in self._adapted(jobs):
                stop_if_asked()
                read += (seconds := len(job.features) * self._spec.features.frame_shift / 1000)
                # Not every file states its length. Padding may double what is counted here.
                is_long = self._priority == Priority.SHORT and read > 2 * SHORT_SECONDS
                priority = Priority.LONG if is_long else self._priority
                while pending and pending[-1].priority != priority:  # or it could be overtaken
                    yield first()
                pending.append(_Ticket(self, job, seconds, priority, stop_signal.get()))
                if self._gives_frames(job.features):
                    self._scheduler.submit(pending[-1])
                else:
                    pending[-1].result.set_result(self.decoder.nothing())
                while has_enough():
                    yield first()
            while pending:
                yield first()
        finally:
            for each in pending:
                each.result.cancel()
