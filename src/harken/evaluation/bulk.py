"""Transcribing many recordings, or a corpus, in units of work that any process can do."""

import contextlib
import functools
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import xxhash

from harken import files
from harken.audio.blocks import on_disk, opened
from harken.corpus.journal import Journal, key_of
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import DataError
from harken.evaluation.inputs import groups_of, inputs_of, transcripts_of
from harken.features.options import StoredOptions
from harken.models.folder import WEIGHTS_FILE, find_model
from harken.recognizer import Recognizer, Transcript, load
from harken.search import DecodeOptions

STANDARD_INPUT = Path("-")
_UNIT_UTTERANCES = 200

Channels = list[tuple[int | None, Transcript]]


@dataclass(frozen=True)
class Transcriber:
    """Each process that is sent one loads the model once."""

    model: str
    device: str | None
    options: DecodeOptions
    allow_commands: bool
    jobs: int | None
    ray: str | None
    track: int | None = None
    _identity: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def recognizer(self) -> Recognizer:
        return _load(self)

    def key(self, *more: object) -> str:
        """Changes with the model's content and the settings, and not when the model is moved."""
        recognizer, named = self.recognizer, ("lm", "hotwords", "lexicon")
        spec, options = recognizer.spec, recognizer.options
        used = [Path(path) for name in named if (path := getattr(options, name))]
        used = [find_model(path) / WEIGHTS_FILE if path.is_dir() else path for path in used]
        weights = spec.folder.glob("*.onnx") if spec.folder and spec.is_exported else ()
        used += [*(sorted(weights) or [spec.weights_file]), *spec.files.values()]
        facts = (
            [files.checksum(path) for path in used if path.is_file()],
            (spec.description, spec.features, options.model_dump(exclude=set(named))),
            (self.track, more),
        )
        return xxhash.xxh3_64_hexdigest(ascii(facts).encode())

    def recordings(self, paths: list[Path], channel: int | str | None) -> Iterator[Channels | str]:
        """For each, its channels' transcripts or what is wrong with it. `channel` may be `each`."""
        return self._map(functools.partial(self._recording, channel), paths)

    def corpus(
        self, corpus: Corpus, journal: Journal
    ) -> Iterator[tuple[str, int | None, Transcript] | Problem]:
        """Each utterance's id, channel and transcript."""
        spec = self.recognizer.spec
        is_stored = isinstance(spec.features, StoredOptions)
        items = scan(corpus, self.allow_commands, need_text=False, features=is_stored)
        work = functools.partial(self._utterances, journal, self.key())
        units = enumerate(in_groups(items, _UNIT_UTTERANCES))
        for found, problems in self._map(work, units, corpus):
            yield from (Problem(*each) for each in problems)
            yield from ((id, channel, Transcript.from_dict(said)) for id, channel, said in found)

    def _map(self, work: Any, units: Any, *shared: Corpus) -> Iterator[Any]:
        jobs = self.jobs or (None if self.ray else 1)
        # A fork would inherit PyTorch's threads in whatever state they are.
        return map_in_order(
            work, units, jobs, self.ray, shared=[self.model, *shared], start_method="spawn"
        )

    def _recording(self, channel: int | str | None, path: Path) -> Channels | str:
        recognizer = self.recognizer
        try:
            with _rereadable(path) as source:
                numbers: Any = [channel]
                if channel == "each":
                    with opened(source, str(path), self.track) as recording:
                        numbers = range(recording.channels)
                transcribe = functools.partial(recognizer.transcribe, source, track=self.track)
                return [(at, transcribe(channel=at)) for at in numbers]
        except DataError as error:
            return str(error) if str(path) in str(error) else f"{path}: {error}"

    def _utterances(
        self, journal: Journal, settings: object, unit: tuple[int, list[Utterance | Problem]]
    ) -> Any:
        number, items = unit

        def work() -> tuple[list[Any], list[Problem]]:
            recognizer, tally, found = self.recognizer, Tally(), []
            bare = [each if isinstance(each, Problem) else replace(each, text="") for each in items]
            for group in groups_of(recognizer, bare, tally, need_text=False):
                said = recognizer.transcribe_features(*inputs_of(group)[:2], timed=True)
                for (own, *_), each in zip(group, transcripts_of(group, said), strict=True):
                    found.append((own.id, own.channel, each.as_dict()))
            return found, tally.problems

        return journal.once(number, key_of(items, settings), work)


@functools.lru_cache(1)
def _load(owner: Transcriber) -> Recognizer:
    return load(owner.model, owner.device, owner.options, allow_commands=owner.allow_commands)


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
