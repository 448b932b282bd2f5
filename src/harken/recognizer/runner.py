"""The one way from features to transcripts: pieces of any recordings, decoded in shared batches."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harken.errors import DataError, UnreachableError
from harken.models.description import ModelSpec
from harken.models.memory import is_shortage, naming_shortage
from harken.recognizer.backend import Backend
from harken.recognizer.batches import Job, PieceFeatures, batches, jobs_of, windows
from harken.recognizer.decoder import Decoder
from harken.recognizer.gaps import gaps_between, is_trusted, second_try, with_fill
from harken.recognizer.lanes import MOST_LANES, Turn, in_lanes
from harken.recognizer.stitching import stitch
from harken.recognizer.transcript import Transcript, joined
from harken.search.interfaces import History, PieceFacts


class Recording(NamedTuple):
    """`pieces` may raise a `DataError`, which then costs only this recording."""

    key: Any
    pieces: Iterable[PieceFeatures]
    speaker: Hashable | None = None


@dataclass
class Result:
    """Of a `Recording`: a transcript by each decoder, or else the error."""

    key: Any
    seconds: float = 0
    transcripts: Sequence[Transcript] = ()
    error: DataError | None = None


class _Task(NamedTuple):
    window: list[Job]
    places: list[int]  # of one batch in it
    ends_window: bool


class BatchRunner:
    """Several decoders share the encoder's work, so they must agree on its options."""

    def __init__(self, spec: ModelSpec, backend: Backend, decoders: Sequence[Decoder]) -> None:
        self._spec, self._backend, self._decoders = spec, backend, decoders

    def transcribe(
        self,
        recordings: Iterable[Recording],
        timed: bool,
        on_progress: Callable[[Any, float], None] | None = None,
    ) -> Iterator[Result]:
        """In the order given. Words are sure to have times only if `timed`.

        `on_progress` takes a recording's key, and the further seconds of it that are done.
        """

        def jobs() -> Iterator[Job]:
            for key, pieces, speaker in recordings:
                result, own = Result(key), speaker or object()
                try:
                    for job in jobs_of(pieces, own, timed):
                        yield job._replace(owner=(result, job.owner))
                except UnreachableError:
                    raise
                except DataError as error:
                    result.error = error
                    yield Job(np.empty((0, self._spec.features.size)), own, False, (result, None))

        def decoded() -> Iterator[tuple[Any, list[Transcript]]]:
            for (result, piece), found in self.decode(jobs()):
                if piece:
                    end = piece.timeline.in_recording(piece.end) if piece.timeline else piece.end
                    if on_progress:
                        on_progress(result.key, end - result.seconds)
                    result.seconds = end
                yield (result, piece), found

        for _, run in itertools.groupby(decoded(), lambda pair: id(pair[0][0])):
            owners, found = zip(*run, strict=True)
            result, pieces = owners[0][0], [piece for _, piece in owners]
            if not result.error:
                result.transcripts = [
                    joined(stitch(zip(pieces, own, strict=True)))
                    for own in zip(*found, strict=True)
                ]
            yield result

    def decode(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, list[Transcript]]]:
        """Each job's owner with a transcript by each decoder, in order."""
        backend, step = self._backend, self._spec.features.frame_shift / 1000
        # Several decoders would each need a turn, and a language model may hold state.
        is_plain = len(self._decoders) == 1 and not self._decoders[0].has_lm
        cores = backend.cores if is_plain else 1

        def tasks() -> Iterator[_Task]:
            for window in windows(self._adapted(jobs), step, backend.batch_seconds):
                own = list(self._batches(window, min(cores, MOST_LANES))) or [[]]
                yield from (_Task(window, batch, batch is own[-1]) for batch in own)

        def work(task: _Task, turn: Turn) -> tuple[_Task, list[list[Transcript]]]:
            return task, self.decode_batch([task.window[place] for place in task.places], turn)

        found = dict[int, list[Transcript]]()
        for task, readings in in_lanes(work, tasks(), cores, backend.use_cores):
            found |= {place: own for place, *own in zip(task.places, *readings, strict=True)}
            if task.ends_window:
                nothing = [decoder.nothing() for decoder in self._decoders]
                yield from (
                    (job.owner, found.pop(at, nothing)) for at, job in enumerate(task.window)
                )

    def decode_batch(self, jobs: Sequence[Job], turn: Turn) -> list[list[Transcript]]:
        """By each decoder, a transcript of each job."""
        readings = zip(self._read(jobs, self._decoders, turn), self._decoders, strict=True)
        return [self._with_gaps_filled(jobs, *each) for each in readings]

    def _batches(self, jobs: Sequence[Job], lanes: int = 1) -> Iterator[list[int]]:
        """The places of the jobs that give a frame: the longest first, unless order matters."""
        seconds = [len(job.features) * self._spec.features.frame_shift / 1000 for job in jobs]
        usable = [place for place, job in enumerate(jobs) if self._gives_frames(job.features)]
        if not self._spec.description.has_history:
            usable.sort(key=lambda place: -seconds[place])
        most = self._backend.batch_seconds
        if (
            lanes > 1 and not self._backend.pads
        ):  # an even share for each, so that they end together
            most = min(most, sum(seconds) / lanes + max(seconds) / 2)
        return batches(usable, seconds, most, self._backend.pads)

    def _read(
        self, batch: Sequence[Job], decoders: Sequence[Decoder], turn: Turn
    ) -> list[list[Transcript]]:
        """By each decoder, a transcript of each job. Without memory for all, half go first."""
        if not batch:
            return [[] for _ in decoders]
        timed = [job.timed for job in batch]
        with naming_shortage("transcribe"):
            try:
                encoded = self._backend.encode([job.features for job in batch], decoders[0].options)
                return [
                    each.decode(
                        encoded, timed, [self._facts(job, each) for job in batch], turn.taken
                    )
                    for each in decoders
                ]
            except Exception as error:
                if len(batch) == 1 or not is_shortage(error):
                    raise
        encoded, half = None, len(batch) // 2  # type: ignore[assignment]
        longest = max(len(job.features) for job in batch) * self._spec.features.frame_shift / 1000
        self._backend.batch_seconds = min(self._backend.batch_seconds, half * longest)
        with turn.taken():
            halves = [self._read(own, decoders, Turn()) for own in (batch[:half], batch[half:])]
        return [first + second for first, second in zip(*halves, strict=True)]

    def _facts(self, job: Job, decoder: Decoder) -> PieceFacts:
        frames = len(self._spec.features.without_padding(job.features))
        history = (
            History() if job.histories is None else job.histories.setdefault(decoder, History())
        )
        return PieceFacts(frames, frames * self._spec.features.frame_shift / 1000, history)

    def _with_gaps_filled(
        self, jobs: Sequence[Job], found: list[Transcript], decoder: Decoder
    ) -> list[Transcript]:
        front_end, step = self._spec.features, self._spec.features.frame_shift / 1000

        def after(said: Transcript) -> dict[Decoder, History]:
            return {decoder: History({said.language: math.inf} if said.language else {})}

        def gaps(job: Job, said: Transcript) -> Iterable[range]:
            if not (shortest := decoder.gap_seconds):
                return ()
            features = front_end.without_padding(job.features)
            if said.words:
                return gaps_between(said.words, features, step, shortest)
            # Without the detector, there may well be no speech.
            is_suspect = self._spec.description.may_skip_all and decoder.options.vad
            return second_try(features, step, shortest) if is_suspect else ()

        again = [
            Job(front_end.part(job.features, frames), None, True, (index, frames), after(said))
            for index, (job, said) in enumerate(zip(jobs, found, strict=True))
            for frames in gaps(job, said)
        ]
        for batch in self._batches(again):
            own = [again[place] for place in batch]
            (heard,) = self._read(own, [decoder], Turn())
            trusted = [fill if is_trusted(fill) else decoder.nothing() for fill in heard]
            for job, fill in zip(own, self._with_gaps_filled(own, trusted, decoder), strict=True):
                index, frames = job.owner
                found[index] = with_fill(
                    found[index], fill, frames.start * step, frames.stop * step
                )
        return found

    def ctc_log_probs(self, features: np.ndarray) -> np.ndarray:
        """(frames, size) to (frames', tokens)."""
        if not self._gives_frames(self._checked(features)):
            return np.empty((0, len(self._spec.tokenizer)), np.float32)
        inputs = list(self._backend.adapt([features]))
        return self._backend.encode(inputs, self._decoders[0].options).ctc_log_probs()[0]

    def _checked(self, features: np.ndarray) -> np.ndarray:
        size = self._spec.features.size
        if features.ndim != 2 or features.shape[1] != size or not np.isfinite(features).all():
            raise DataError(
                f"The model takes finite features of shape (frames, {size}), not {features.shape}. "
                "Recognizer.features makes them."
            )
        return features

    def _gives_frames(self, features: np.ndarray) -> bool:
        return self._spec.description.output_frames(len(features)) > 0

    def _adapted(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """This comes before the windows, so that no grouping changes what a speaker has taught."""
        for _, run in itertools.groupby(jobs, lambda job: job.speaker):
            own, ahead = itertools.tee(run)
            features = (self._checked(job.features) for job in ahead)
            adapted = self._backend.adapt(filter(self._gives_frames, features))
            for job in own:
                is_usable = self._gives_frames(self._checked(job.features))
                yield job._replace(features=next(adapted)) if is_usable else job
