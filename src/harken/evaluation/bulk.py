"""Transcribing many recordings, or a corpus, in units of work that any process can do."""

import contextlib
import functools
import itertools
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash
from more_itertools import constrained_batches

from harken import files
from harken.audio.blocks import mono, on_disk, opened
from harken.corpus.clips import ClipLoader
from harken.corpus.journal import Journal, key_of
from harken.corpus.layouts import Corpus
from harken.corpus.pool import map_in_order
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError, UtteranceError
from harken.evaluation.inputs import (
    Item,
    Value,
    in_corpus_order,
    in_decoding_order,
    items_of,
    pieces_of,
    transcribe_items,
)
from harken.models.description import WEIGHTS_FILE
from harken.models.folder import find_model
from harken.recognizer import Recognizer, Transcript, load
from harken.recognizer.audio_input import AudioInput
from harken.recognizer.batches import PieceFeatures
from harken.recognizer.recognizer import Speakers
from harken.recognizer.runner import Recording, Result
from harken.redaction import redacted
from harken.search import DecodeOptions
from harken.segment.echo import speaker_channels

STANDARD_INPUT = Path("-")
_UNIT_UTTERANCES = 200
_UNIT_FILES, _UNIT_BYTES = 32, 2**21  # short files share batches, and a long one stands alone

Channels = list[tuple[int | None, Transcript]]
Progress = Callable[[Path, float], None]  # takes a file, and its seconds done since the last call


@dataclass(frozen=True)
class Transcriber:
    """Transcribes in this process or in others, each of which loads the model only once.

    Attributes:
        timed: whether word times are needed.
    """

    model: str | None
    device: str | None
    options: DecodeOptions
    allow_commands: bool
    jobs: int | None
    ray: str | None
    track: int | None = None
    timed: bool = True
    speakers: Speakers | None = None
    speaker_model: Path | None = None
    _identity: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def recognizer(self) -> Recognizer:
        return _load(self)

    @property
    def finds_voices(self) -> bool:
        return self.speakers not in (None, "channels")

    def key(self, *extra: object) -> str:
        """Hash the model's content and the settings, but not where the model is."""
        spec, options = self.recognizer.spec, self.recognizer.options
        file_options = "lm", "hotwords", "lexicon"
        paths = [Path(path) for name in file_options if (path := getattr(options, name))]
        paths = [find_model(path) / WEIGHTS_FILE if path.is_dir() else path for path in paths]
        weights = spec.folder.glob("*.onnx") if spec.folder and spec.is_exported else ()
        paths += [*(sorted(weights) or [spec.weights_file]), *spec.files.values()]
        paths += [self.recognizer.speaker_model.file] if self.finds_voices else []
        facts = (
            [files.checksum(path) for path in paths if path.is_file()],
            (spec.description, spec.features, options.model_dump(exclude=set(file_options))),
            (self.track, self.timed, self.speakers, extra),
        )
        return xxhash.xxh3_64_hexdigest(ascii(facts).encode())

    def seconds_of(self, path: Path) -> float:
        """Return the duration that the file's header states, or 0 if there is none."""
        if path != STANDARD_INPUT and files.is_file(path):
            with contextlib.suppress(DataError), opened(path, str(path), self.track) as recording:
                return recording.seconds or 0
        return 0

    def recordings(
        self, paths: list[Path], channel: int | str | None, on_progress: Progress | None = None
    ) -> Iterator[Channels | str]:
        """Yield each file's transcripts by channel, or an error message. `channel` may be `each`.

        `on_progress` is called only if the work is done in this process.
        """
        progress = on_progress if self._is_in_process else None
        work = functools.partial(self._transcribe_files, channel, progress)
        units = _units_of_files(paths, self._cores, lambda path: path)
        return self._map(work, units)

    def corpus(
        self, corpus: Corpus, journal: Journal
    ) -> Iterator[tuple[str, int | None, Transcript] | Problem]:
        """Yield each utterance's id, channel and transcript, or its problem."""
        adapts = self.recognizer.spec.description.adapts
        items = items_of(self.recognizer, corpus, self.allow_commands, need_text=False)
        units = enumerate(_units_of_items(in_decoding_order(items, adapts), adapts))
        work = functools.partial(self._transcribe_utterances, journal, self.key())
        for record in in_corpus_order(self._map(work, units, corpus)):
            if isinstance(record[2], str):
                yield Problem(*record)
            else:
                id, channel, data = record
                yield id, channel, Transcript.from_dict(data)

    def whole(
        self,
        recordings: list[Utterance],
        journal: Journal,
        on_progress: Callable[[float], None] | None,
    ) -> Iterator[Transcript | Problem]:
        """Transcribe a corpus's whole recordings, which may be too long to hold in memory."""
        if not recordings:
            return
        progress = on_progress if self._is_in_process else None
        work = functools.partial(self._transcribe_whole, journal, self.key(), progress)
        units = _units_of_files(recordings, self._cores, lambda each: each.source)
        folders = {each.source.parent for each in recordings if isinstance(each.source, Path)}
        for record in self._map(work, enumerate(units), *folders):
            if not isinstance(record, dict):
                yield Problem(*record)
                continue
            if on_progress and not progress:
                on_progress(record["duration"] or 0)
            yield Transcript.from_dict(record)

    @property
    def _is_in_process(self) -> bool:
        return not self.ray and (self.jobs or 1) == 1

    @property
    def _cores(self) -> int:
        """The cores of one process, for all of which a unit must have enough batches."""
        return self.recognizer.backend.cores if self._is_in_process else 1

    def _transcribe_whole(
        self,
        journal: Journal,
        settings_key: str,
        on_progress: Callable[[float], None] | None,
        unit: tuple[int, list[Utterance]],
    ) -> Any:
        def pieces(item: Utterance) -> Iterator[PieceFeatures]:
            if isinstance(item.source, Path):
                return self._pieces(item.source, item.source, item.effective_channel)
            return pieces_of(item, ClipLoader(), self.recognizer)

        def as_record(result: Result) -> Any:
            if isinstance(result.error, UtteranceError):
                return Problem.of(result.error, result.key)
            if result.error:
                return Problem(result.key, "unreadable audio", str(result.error))
            return result.transcripts[0].as_dict() | {"duration": result.transcripts[0].duration}

        def work() -> list[Any]:
            runner = self.recognizer.runner()
            advance = (lambda _, seconds: on_progress(seconds)) if on_progress else None
            recordings = (Recording(item.id, pieces(item)) for item in utterances)
            return list(map(as_record, runner.transcribe(recordings, True, advance)))

        number, utterances = unit
        return journal.once(number, key_of(utterances, settings_key), work)

    def _map(self, work: Any, units: Any, *shared: Corpus) -> Iterator[Any]:
        results = map_in_order(
            work,
            units,
            self.jobs or (None if self.ray else 1),
            self.ray,
            shared=list(filter(None, [self.model, *shared])),
            start_method="spawn",  # a fork would inherit PyTorch's threads in an unknown state
            on_gpus=self.recognizer.device.startswith("cuda"),
        )
        return itertools.chain.from_iterable(results)

    def _transcribe_files(
        self, channel: int | str | None, on_progress: Progress | None, paths: list[Path]
    ) -> list[Channels | str]:
        transcripts: dict[Path, Channels] = {path: [] for path in paths}
        errors: dict[Path, str] = {}
        sources: dict[Path, Any] = {}
        channels: dict[Path, Sequence[int | None]] = {}

        def advance(key: tuple[Path, int | None], seconds: float) -> None:
            if on_progress:
                on_progress(key[0], seconds / len(channels[key[0]]))

        def fail(path: Path, error: DataError) -> None:
            errors[path] = str(error) if redacted(path) in str(error) else f"{path}: {error}"

        def recordings() -> Iterator[Recording]:
            for path in paths:
                try:
                    sources[path] = source = stack.enter_context(_rereadable(path))
                    channels[path] = self._channels(source, path, channel)
                    for number in channels[path]:
                        yield Recording((path, number), self._pieces(source, path, number))
                except DataError as error:
                    fail(path, error)

        with contextlib.ExitStack() as stack:
            timed = self.timed or bool(self.speakers)
            for result in self.recognizer.runner().transcribe(recordings(), timed, advance):
                path, number = result.key
                if result.error:
                    fail(path, result.error)
                else:
                    transcripts[path].append((number, result.transcripts[0]))
            for path in sources.keys() - errors.keys():
                try:
                    transcripts[path] = self._with_speakers(sources[path], transcripts[path])
                except DataError as error:
                    fail(path, error)
        return [errors.get(path) or transcripts[path] for path in paths]

    def _with_speakers(self, source: Any, channels: Channels) -> Channels:
        if not self.speakers:
            return channels
        groups = [(number, [transcript]) for number, transcript in channels]
        if self.speakers == "channels":
            groups = [(None, [transcript for _, transcript in channels])]
        add_speakers = self.recognizer.with_speakers
        return [
            (n, add_speakers(transcripts, AudioInput(source, None, n, self.track), self.speakers))
            for n, transcripts in groups
        ]

    def _channels(self, source: Any, path: Path, channel: Any) -> Sequence[int | None]:
        if channel != "each" and self.speakers != "channels":
            return [channel]
        with opened(source, str(path), self.track) as recording:
            return range(recording.channels) if channel else speaker_channels(recording)

    def _pieces(self, source: Any, path: Path, channel: int | None) -> Iterator[PieceFeatures]:
        with opened(source, str(path), self.track) as recording:
            yield from self.recognizer.pieces(mono(recording, channel), recording.rate)

    def _transcribe_utterances(
        self, journal: Journal, settings_key: str, unit: tuple[int, list[tuple[int, Item]]]
    ) -> Any:
        """Return each item's index in the corpus, with its id, channel and result or a problem."""
        number, indexed = unit

        def as_record(result: Result | Problem) -> Any:
            if isinstance(result, Problem):
                return result
            return result.key.id, result.key.channel, result.transcripts[0].as_dict()

        def work() -> list[Any]:
            results = transcribe_items(self.recognizer, indexed, self.timed)
            return [(index, as_record(result)) for index, result in results]

        indices, items = zip(*indexed, strict=True)
        return journal.once(number, key_of(items, settings_key, indices), work)


def _units_of_files(
    items: list[Value], cores: int, source_of: Callable[[Value], object]
) -> Iterator[list[Value]]:
    def size(item: Value) -> int:
        path = source_of(item)
        return path.stat().st_size if isinstance(path, Path) and files.is_file(path) else 0

    units = constrained_batches(items, cores * _UNIT_BYTES, cores * _UNIT_FILES, size, strict=False)
    return map(list, units)


def _units_of_items(
    indexed: Iterable[tuple[int, Item]], whole_speakers: bool
) -> Iterator[list[tuple[int, Item]]]:
    unit, previous = list[tuple[int, Item]](), None
    for index, item in indexed:
        speaker = item.speaker if whole_speakers and isinstance(item, Utterance) else None
        if len(unit) >= _UNIT_UTTERANCES and not (speaker and speaker == previous):
            yield unit
            unit = []
        unit.append((index, item))
        previous = speaker
    if unit:
        yield unit


@functools.lru_cache(1)
def _load(transcriber: Transcriber) -> Recognizer:
    # Ray shows a worker only its own GPU, so an index in the device's name would be wrong.
    is_ray_gpu = transcriber.ray and (transcriber.device or "").startswith("cuda")
    recognizer = load(
        transcriber.model,
        "cuda" if is_ray_gpu else transcriber.device,
        transcriber.options,
        allow_commands=transcriber.allow_commands,
        speaker_model=transcriber.speaker_model,
    )
    if transcriber.finds_voices:
        _ = recognizer.speaker_model  # a failure to load it must not be blamed on each recording
    return recognizer


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[Any]:
    if path.is_dir():
        raise DataError(f"{path} holds no recordings. Check the folder.")
    with contextlib.ExitStack() as stack:
        if path == STANDARD_INPUT:
            yield stack.enter_context(on_disk(sys.stdin.buffer))
        elif path.is_fifo():
            yield stack.enter_context(on_disk(stack.enter_context(path.open("rb"))))
        else:
            yield path
