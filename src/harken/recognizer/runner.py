"""Decoding the pieces of any recordings in shared batches. Every command goes through here."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harken.errors import DataError, UnreachableError
from harken.models.description import ModelSpec
from harken.models.memory import explain_out_of_memory, is_out_of_memory
from harken.recognizer.backend import Backend
from harken.recognizer.batches import Job, PieceFeatures, batches, jobs_of, windows
from harken.recognizer.decoder import Decoder
from harken.recognizer.gaps import gaps_between, is_trusted, retry_ranges, with_gap_words
from harken.recognizer.recording_times import recording_time
from harken.recognizer.stitching import stitch
from harken.recognizer.transcript import Transcript, joined
from harken.recognizer.workers import MAX_WORKERS, Turn, map_in_threads
from harken.search.interfaces import History, PieceInfo


class Recording(NamedTuple):
    """A recording to transcribe. A `DataError` from `pieces` fails only this recording."""

    key: Any
    pieces: Iterable[PieceFeatures]
    speaker: Hashable | None = None


@dataclass(eq=False)
class Result:
    """A recording's transcript from each decoder, or else its error."""

    key: Any
    seconds: float = 0
    transcripts: Sequence[Transcript] = ()
    error: DataError | None = None


class _Task(NamedTuple):
    window: list[Job]
    batch: list[int]  # indices into the window
    ends_window: bool


class BatchRunner:
    """Decodes jobs in batches. The decoders share the encoder, and must agree on its options."""

    def __init__(self, spec: ModelSpec, backend: Backend, decoders: Sequence[Decoder]) -> None:
        self._spec, self._backend, self._decoders = spec, backend, decoders

    def transcribe(
        self,
        recordings: Iterable[Recording],
        timed: bool,
        on_progress: Callable[[Any, float], None] | None = None,
    ) -> Iterator[Result]:
        """Yield the recordings' results in order. Word times are guaranteed only with `timed`.

        `on_progress` takes a recording's key, and the seconds of it done since the last call.
        """

        def jobs() -> Iterator[Job]:
            for key, pieces, speaker in recordings:
                result, speaker = Result(key), speaker or object()
                try:
                    for job in jobs_of(pieces, speaker, timed):
                        yield job._replace(owner=(result, job.owner))
                except UnreachableError:
                    raise
                except DataError as error:
                    result.error = error
                    no_features = np.empty((0, self._spec.features.size))
                    yield Job(no_features, speaker, False, (result, None))

        for result, outputs in itertools.groupby(self.decode(jobs()), lambda pair: pair[0][0]):
            by_piece = []
            for (_, piece), transcripts in outputs:
                if piece:
                    by_piece.append([(piece, transcript) for transcript in transcripts])
                    end = recording_time(piece, piece.end)
                    if on_progress:
                        on_progress(result.key, end - result.seconds)
                    result.seconds = end
            if not result.error:
                result.transcripts = [joined(stitch(each)) for each in zip(*by_piece, strict=True)]
            yield result

    def decode(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, list[Transcript]]]:
        """Yield each job's owner with a transcript from each decoder, in order."""
        # Several decoders would each need a turn, and a language model may hold state.
        is_thread_safe = len(self._decoders) == 1 and not self._decoders[0].has_lm
        backend = self._backend
        cores = backend.cores if is_thread_safe else 1

        def tasks() -> Iterator[_Task]:
            for window in windows(self._adapted(jobs), self._seconds(1), backend.batch_seconds):
                groups = list(self._batches(window, min(cores, MAX_WORKERS))) or [[]]
                yield from (_Task(window, batch, batch is groups[-1]) for batch in groups)

        def work(task: _Task, turn: Turn) -> tuple[_Task, list[list[Transcript]]]:
            return task, self.decode_batch([task.window[index] for index in task.batch], turn)

        decoded: dict[int, list[Transcript]] = {}
        for task, by_decoder in map_in_threads(work, tasks(), cores, backend.use_cores):
            decoded |= {index: each for index, *each in zip(task.batch, *by_decoder, strict=True)}
            if task.ends_window:
                empty = [decoder.empty_transcript() for decoder in self._decoders]
                for index, job in enumerate(task.window):
                    yield job.owner, decoded.pop(index, empty)

    def decode_batch(self, jobs: Sequence[Job], turn: Turn) -> list[list[Transcript]]:
        """Return a list of the jobs' transcripts for each decoder."""
        pairs = zip(self._search(jobs, self._decoders, turn), self._decoders, strict=True)
        return [self._fill_gaps(jobs, transcripts, decoder) for transcripts, decoder in pairs]

    def decoding_order(self, jobs: Sequence[Job]) -> list[int]:
        """Return the indices of the jobs that give a frame, longest first unless order matters."""
        indices = [index for index, job in enumerate(jobs) if self._gives_frames(job.features)]
        if not self._spec.description.has_history:
            indices.sort(key=lambda index: -len(jobs[index].features))
        return indices

    def _seconds(self, frames: int) -> float:
        return frames * self._spec.features.frame_shift / 1000

    def _batches(self, jobs: Sequence[Job], workers: int = 1) -> Iterator[list[int]]:
        seconds = [self._seconds(len(job.features)) for job in jobs]
        max_seconds = self._backend.batch_seconds
        if workers > 1 and not self._backend.pads:  # even shares let the workers finish together
            max_seconds = min(max_seconds, sum(seconds) / workers + max(seconds) / 2)
        return batches(self.decoding_order(jobs), seconds, max_seconds, self._backend.pads)

    def _search(
        self, batch: Sequence[Job], decoders: Sequence[Decoder], turn: Turn
    ) -> list[list[Transcript]]:
        """Encode a batch and run each decoder on it. If memory runs out, do it in halves."""
        if not batch:
            return [[] for _ in decoders]
        timed = [job.timed for job in batch]
        with explain_out_of_memory("transcribe"):
            try:
                encoded = self._backend.encode([job.features for job in batch], decoders[0].options)
                infos = {each: [self._piece_info(job, each) for job in batch] for each in decoders}
                return [each.decode(encoded, timed, infos[each], turn.taken) for each in decoders]
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
        encoded = None  # type: ignore[assignment]  # frees its memory
        half, longest = len(batch) // 2, self._seconds(max(len(job.features) for job in batch))
        self._backend.batch_seconds = min(self._backend.batch_seconds, half * longest)
        with turn.taken():
            halves = [self._search(part, decoders, Turn()) for part in (batch[:half], batch[half:])]
        return [first + second for first, second in zip(*halves, strict=True)]

    def _piece_info(self, job: Job, decoder: Decoder) -> PieceInfo:
        frames = len(self._spec.features.without_padding(job.features))
        histories = {} if job.histories is None else job.histories
        return PieceInfo(frames, self._seconds(frames), histories.setdefault(decoder, History()))

    def _fill_gaps(
        self, jobs: Sequence[Job], transcripts: list[Transcript], decoder: Decoder
    ) -> list[Transcript]:
        """Decode the sound between the words again, and add what is found to the transcripts."""
        if not (min_seconds := decoder.gap_seconds):
            return transcripts
        front_end, step = self._spec.features, self._seconds(1)
        gap_jobs = []
        for index, (job, transcript) in enumerate(zip(jobs, transcripts, strict=True)):
            features = front_end.without_padding(job.features)
            if transcript.words:
                gaps = list(gaps_between(transcript.words, features, step, min_seconds))
            elif self._spec.description.may_skip_pieces and decoder.options.vad:
                gaps = retry_ranges(features, step, min_seconds)
            else:  # without voice activity detection, the piece may well have no speech
                continue
            for gap in gaps:
                history = History({transcript.language: math.inf} if transcript.language else {})
                gap_features = front_end.part(job.features, gap)
                gap_jobs.append(Job(gap_features, None, True, (index, gap), {decoder: history}))
        for indices in self._batches(gap_jobs):
            batch = [gap_jobs[index] for index in indices]
            (fills,) = self._search(batch, [decoder], Turn())
            fills = [fill if is_trusted(fill) else decoder.empty_transcript() for fill in fills]
            for job, fill in zip(batch, self._fill_gaps(batch, fills, decoder), strict=True):
                index, gap = job.owner
                start, end = gap.start * step, gap.stop * step
                transcripts[index] = with_gap_words(transcripts[index], fill, start, end)
        return transcripts

    def ctc_log_probs(self, features: np.ndarray) -> np.ndarray:
        """Turn (frames, size) features into (encoder frames, tokens) log-probabilities."""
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
        """Adapt the features to each speaker first, so that batching cannot change the result."""
        for _, run in itertools.groupby(jobs, lambda job: job.speaker):
            behind, ahead = itertools.tee(run)
            features = (self._checked(job.features) for job in ahead)
            adapted = self._backend.adapt(filter(self._gives_frames, features))
            for job in behind:
                is_usable = self._gives_frames(self._checked(job.features))
                yield job._replace(features=next(adapted)) if is_usable else job
