"""The one way from features to transcripts: pieces of any recordings, decoded in shared batches."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harken.errors import DataError, UnreachableError
from harken.models.folder import ModelSpec
from harken.models.memory import naming_shortage
from harken.recognizer.backend import Backend
from harken.recognizer.decoder import Decoder
from harken.recognizer.gaps import gaps_between, is_trusted, with_fill
from harken.recognizer.stitching import stitch
from harken.recognizer.transcript import Transcript, joined
from harken.search.interfaces import History, PieceFacts
from harken.segment.pauses import Piece

# So much is read ahead, and sorted by length into batches.
_WINDOW_SECONDS, _WINDOW_PIECES = 240, 512
_BATCH_SECONDS, _BATCH_PIECES = 120, 64  # with the padding
_MOST_PADDING_SECONDS = 10  # more costs more than another batch would

PieceFeatures = tuple[Piece, np.ndarray]  # a piece, without its samples, and its (frames, size)


class Job(NamedTuple):
    """One piece to decode.

    Attributes:
        speaker: a model that adapts does so over each run of jobs with the same one.
        timed: whether its words need their times.
        owner: for the caller.
        histories: by each decoder. A recording's pieces share them.
    """

    features: np.ndarray
    speaker: Hashable
    timed: bool
    owner: Any = None
    histories: dict[Decoder, History] | None = None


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


class BatchRunner:
    """Several decoders share the encoder's work, so they must agree on its options."""

    def __init__(self, spec: ModelSpec, backend: Backend, decoders: Sequence[Decoder]) -> None:
        self._spec, self._backend, self._decoders = spec, backend, decoders

    def transcribe(self, recordings: Iterable[Recording], timed: bool) -> Iterator[Result]:
        """In the order given. Words are sure to have times only if `timed`."""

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

        for _, run in itertools.groupby(self.decode(jobs()), lambda pair: id(pair[0][0])):
            owners, found = zip(*run, strict=True)
            result, pieces = owners[0][0], [piece for _, piece in owners]
            if not result.error:
                result.seconds = pieces[-1].end
                result.transcripts = [
                    joined(stitch(zip(pieces, own, strict=True)))
                    for own in zip(*found, strict=True)
                ]
            yield result

    def decode(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, list[Transcript]]]:
        """Each job's owner with a transcript by each decoder, in order."""
        for window in self._windows(self._adapted(jobs)):
            readings = zip(self._read(window, self._decoders), self._decoders, strict=True)
            found = [self._with_gaps_filled(window, *each) for each in readings]
            yield from ((job.owner, own) for job, *own in zip(window, *found, strict=True))

    def _read(self, jobs: Sequence[Job], decoders: Sequence[Decoder]) -> list[list[Transcript]]:
        """By each decoder, a transcript of each job."""
        found = [[decoder.nothing()] * len(jobs) for decoder in decoders]
        for batch in self._batches(jobs):
            timed = [jobs[index].timed for index in batch]
            with naming_shortage("transcribe"):
                features = [jobs[index].features for index in batch]
                encoded = self._backend.encode(features, decoders[0].options)
                for decoder, own in zip(decoders, found, strict=True):
                    facts = [self._facts(jobs[index], decoder) for index in batch]
                    for index, said in zip(
                        batch, decoder.decode(encoded, timed, facts), strict=True
                    ):
                        own[index] = said
                del encoded  # or two batches would be held at once
        return found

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

        again = [
            Job(front_end.part(job.features, frames), None, True, (index, frames), after(said))
            for index, (job, said) in enumerate(zip(jobs, found, strict=True))
            if decoder.gap_seconds and said.words
            for frames in gaps_between(
                said.words, front_end.without_padding(job.features), step, decoder.gap_seconds
            )
        ]
        if again:
            (heard,) = self._read(again, [decoder])
            trusted = [fill if is_trusted(fill) else decoder.nothing() for fill in heard]
            for job, fill in zip(
                again, self._with_gaps_filled(again, trusted, decoder), strict=True
            ):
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

    def _seconds(self, job: Job) -> float:
        return float(len(job.features) * self._spec.features.frame_shift / 1000)

    def _windows(self, jobs: Iterable[Job]) -> Iterator[list[Job]]:
        window, seconds = [], 0.0
        for job in jobs:
            window.append(job)
            seconds += self._seconds(job)
            if seconds >= _WINDOW_SECONDS or len(window) >= _WINDOW_PIECES:
                yield window
                window, seconds = [], 0.0
        if window:
            yield window

    def _batches(self, window: Sequence[Job]) -> Iterator[list[int]]:
        """The places of the jobs that give a frame: the longest first, unless order matters."""
        usable = [index for index, job in enumerate(window) if self._gives_frames(job.features)]
        if not self._spec.description.has_history:
            usable.sort(key=lambda index: -len(window[index].features))
        batch = list[int]()
        for index in usable:
            seconds = [self._seconds(window[each]) for each in (*batch, index)]
            padded = len(seconds) * max(seconds)
            is_full = len(batch) >= _BATCH_PIECES or padded > _BATCH_SECONDS
            if batch and (is_full or padded - sum(seconds) > _MOST_PADDING_SECONDS):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch


def jobs_of(pieces: Iterable[PieceFeatures], speaker: Hashable, timed: bool) -> Iterator[Job]:
    """Of one recording, each owned by its piece. Pieces that overlap are joined by their times."""
    follows_overlap, histories = False, dict[Decoder, History]()
    for piece, features in pieces:
        overlaps = piece.cut < piece.end
        yield Job(features, speaker, timed or overlaps or follows_overlap, piece, histories)
        follows_overlap = overlaps
