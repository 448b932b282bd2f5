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
from harken.segment.echo import sides_of

STANDARD_INPUT = Path("-")
_UNIT_UTTERANCES = 200
_UNIT_FILES, _UNIT_BYTES = 32, 2**21  # short files share batches, and a long one stands alone

Channels = list[tuple[int | None, Transcript]]
Progress = Callable[[Path, float], None]  # takes the further seconds that are done of a file


@dataclass(frozen=True)
class Transcriber:
    """Each process that is sent one loads the model once.

    Attributes:
        timed: whether the words' times are wanted.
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

    def key(self, *more: object) -> str:
        """Changes with the model's content and the settings, and not when the model is moved."""
        recognizer, named = self.recognizer, ("lm", "hotwords", "lexicon")
        spec, options = recognizer.spec, recognizer.options
        used = [Path(path) for name in named if (path := getattr(options, name))]
        used = [find_model(path) / WEIGHTS_FILE if path.is_dir() else path for path in used]
        weights = spec.folder.glob("*.onnx") if spec.folder and spec.is_exported else ()
        used += [*(sorted(weights) or [spec.weights_file]), *spec.files.values()]
        used += [recognizer.speaker_model.file] if self.finds_voices else []
        facts = (
            [files.checksum(path) for path in used if path.is_file()],
            (spec.description, spec.features, options.model_dump(exclude=set(named))),
            (self.track, self.timed, self.speakers, more),
        )
        return xxhash.xxh3_64_hexdigest(ascii(facts).encode())

    def seconds_of(self, path: Path) -> float:
        """As its header says; 0 if it cannot be told beforehand."""
        if path != STANDARD_INPUT and files.is_file(path):
            with contextlib.suppress(DataError), opened(path, str(path), self.track) as recording:
                return recording.seconds or 0
        return 0

    def recordings(
        self, paths: list[Path], channel: int | str | None, on_progress: Progress | None = None
    ) -> Iterator[Channels | str]:
        """For each, its channels' transcripts or what is wrong with it. `channel` may be `each`.

        Only work in this process tells `on_progress` how far it is within a recording.
        """
        work = functools.partial(self._recordings, channel, on_progress if self._is_here else None)
        units = _units_of_files(paths, self._cores, lambda path: path)
        return itertools.chain.from_iterable(self._map(work, units))

    def corpus(
        self, corpus: Corpus, journal: Journal
    ) -> Iterator[tuple[str, int | None, Transcript] | Problem]:
        """Each utterance's id, channel and transcript."""
        adapts = self.recognizer.spec.description.adapts
        items = items_of(self.recognizer, corpus, self.allow_commands, need_text=False)
        units = enumerate(_units_of_items(in_decoding_order(items, adapts), adapts))
        work = functools.partial(self._utterances, journal, self.key())
        placed = itertools.chain.from_iterable(self._map(work, units, corpus))
        for id, middle, last in in_corpus_order(placed):
            is_problem = isinstance(last, str)
            yield (
                Problem(id, middle, last)
                if is_problem
                else (id, middle, Transcript.from_dict(last))
            )

    def whole(
        self,
        recordings: list[Utterance],
        journal: Journal,
        on_progress: Callable[[float], None] | None,
    ) -> Iterator[Transcript | Problem]:
        """Of a corpus's whole recordings, which may be too long to hold in memory."""
        if not recordings:
            return
        own_progress = on_progress if self._is_here else None
        work = functools.partial(self._whole, journal, self.key(), own_progress)
        units = _units_of_files(recordings, self._cores, lambda each: each.source)
        shared = {each.source.parent for each in recordings if isinstance(each.source, Path)}
        for found in itertools.chain.from_iterable(self._map(work, enumerate(units), *shared)):
            if not isinstance(found, dict):
                yield Problem(*found)
                continue
            if on_progress and not own_progress:
                on_progress(found["duration"] or 0)
            yield Transcript.from_dict(found)

    @property
    def _is_here(self) -> bool:
        return not self.ray and (self.jobs or 1) == 1

    @property
    def _cores(self) -> int:
        """A unit must have enough batches for all of a process's cores."""
        return self.recognizer.cores if self._is_here else 1

    def _whole(
        self,
        journal: Journal,
        settings: str,
        on_progress: Callable[[float], None] | None,
        unit: tuple[int, list[Utterance]],
    ) -> Any:
        def pieces(item: Utterance) -> Iterator[PieceFeatures]:
            if isinstance(item.source, Path):
                return self._pieces(item.source, item.source, item.heard_channel)
            return pieces_of(item, ClipLoader(), self.recognizer)

        def plain(result: Result) -> Any:
            if isinstance(result.error, UtteranceError):
                return Problem.of(result.error, result.key)
            if result.error:
                return Problem(result.key, "unreadable audio", str(result.error))
            return result.transcripts[0].as_dict() | {"duration": result.transcripts[0].duration}

        def advance(_: str, seconds: float) -> None:
            if on_progress:
                on_progress(seconds)

        def work() -> list[Any]:
            recordings = (Recording(item.id, pieces(item)) for item in unit[1])
            return list(map(plain, self.recognizer.runner().transcribe(recordings, True, advance)))

        return journal.once(unit[0], key_of(unit[1], settings), work)

    def _map(self, work: Any, units: Any, *shared: Corpus) -> Iterator[Any]:
        jobs, places = self.jobs or (None if self.ray else 1), filter(None, [self.model, *shared])
        # A fork would inherit PyTorch's threads in whatever state they are.
        return map_in_order(
            work,
            units,
            jobs,
            self.ray,
            shared=list(places),
            start_method="spawn",
            on_gpus=self.recognizer.device.startswith("cuda"),
        )

    def _recordings(
        self, channel: int | str | None, on_progress: Progress | None, paths: list[Path]
    ) -> list[Channels | str]:
        found: dict[Path, Channels] = {path: [] for path in paths}
        faults: dict[Path, str] = {}
        sources: dict[Path, Any] = {}
        sides: dict[Path, Sequence[int | None]] = {}

        def advance(key: tuple[Path, int | None], seconds: float) -> None:
            if on_progress:
                on_progress(key[0], seconds / len(sides[key[0]]))

        def fail(path: Path, error: DataError) -> None:
            faults[path] = str(error) if redacted(path) in str(error) else f"{path}: {error}"

        def recordings() -> Iterator[Recording]:
            for path in paths:
                try:
                    sources[path] = source = stack.enter_context(_rereadable(path))
                    sides[path] = self._channels(source, path, channel)
                    for number in sides[path]:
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
                    found[path].append((number, result.transcripts[0]))
            for path in sources.keys() - faults.keys():
                try:
                    found[path] = self._with_speakers(sources[path], found[path])
                except DataError as error:
                    fail(path, error)
        return [faults.get(path) or found[path] for path in paths]

    def _with_speakers(self, source: Any, channels: Channels) -> Channels:
        if not self.speakers:
            return channels
        groups = [(number, [said]) for number, said in channels]
        if self.speakers == "channels":
            groups = [(None, [said for _, said in channels])]
        find, track = self.recognizer.with_speakers, self.track
        return [
            (number, find(said, AudioInput(source, None, number, track), self.speakers))
            for number, said in groups
        ]

    def _channels(self, source: Any, path: Path, channel: Any) -> Sequence[int | None]:
        if channel != "each" and self.speakers != "channels":
            return [channel]
        with opened(source, str(path), self.track) as recording:
            return range(recording.channels) if channel else sides_of(recording)

    def _pieces(self, source: Any, path: Path, channel: int | None) -> Iterator[PieceFeatures]:
        with opened(source, str(path), self.track) as recording:
            yield from self.recognizer.pieces(mono(recording, channel), recording.rate)

    def _utterances(
        self, journal: Journal, settings: object, unit: tuple[int, list[tuple[int, Item]]]
    ) -> Any:
        """Each one's place, with its id, channel and transcript or with its problem."""
        number, placed = unit

        def work() -> list[Any]:
            return [
                (
                    place,
                    own
                    if isinstance(own, Problem)
                    else (own.key.id, own.key.channel, own.transcripts[0].as_dict()),
                )
                for place, own in transcribe_items(self.recognizer, placed, self.timed)
            ]

        places, items = zip(*placed, strict=True)
        return journal.once(number, key_of(items, settings, places), work)


def _units_of_files(
    items: list[Value], cores: int, source_of: Callable[[Value], object]
) -> Iterator[list[Value]]:
    unit, size = list[Value](), 0
    for item in items:
        path = source_of(item)
        own = path.stat().st_size if isinstance(path, Path) and files.is_file(path) else 0
        if unit and (len(unit) >= cores * _UNIT_FILES or size + own > cores * _UNIT_BYTES):
            yield unit
            unit, size = [], 0
        unit.append(item)
        size += own
    if unit:
        yield unit


def _units_of_items(
    placed: Iterable[tuple[int, Item]], whole_speakers: bool
) -> Iterator[list[tuple[int, Item]]]:
    unit, last = list[tuple[int, Item]](), None
    for place, item in placed:
        speaker = item.speaker if whole_speakers and isinstance(item, Utterance) else None
        if len(unit) >= _UNIT_UTTERANCES and not (speaker and speaker == last):
            yield unit
            unit = []
        unit.append((place, item))
        last = speaker
    if unit:
        yield unit


@functools.lru_cache(1)
def _load(owner: Transcriber) -> Recognizer:
    is_given_a_gpu = owner.ray and (owner.device or "").startswith("cuda")  # and sees no other
    recognizer = load(
        owner.model,
        "cuda" if is_given_a_gpu else owner.device,
        owner.options,
        allow_commands=owner.allow_commands,
        speaker_model=owner.speaker_model,
    )
    if owner.finds_voices:
        _ = recognizer.speaker_model  # so that its fault is not taken for each recording's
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
