"""Transcribing many recordings, or a corpus, in units of work that any process can do."""

import contextlib
import functools
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harken.audio.blocks import on_disk, opened
from harken.corpus.journal import Journal, key_of, stamp
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import DataError
from harken.evaluation.inputs import groups_of, inputs_of, transcripts_of
from harken.features.options import StoredOptions
from harken.recognizer import Recognizer, Transcript, load
from harken.search import DecodeOptions

STANDARD_INPUT = Path("-")
_UNIT_UTTERANCES = 200

Channels = list[tuple[int | None, Transcript]]


@dataclass(frozen=True)
class Transcriber:
    """Each process that is sent one loads the model once."""

    model: Path
    device: str | None
    options: DecodeOptions
    allow_commands: bool
    jobs: int | None
    ray: str | None
    _identity: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def recognizer(self) -> Recognizer:
        return _load(self)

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
        used = [self.model, self.options.lm, self.options.hotwords, self.options.lexicon]
        paths = [Path(each) for each in (*used, spec.folder) if each]
        stamps = [stamp(each) for path in paths for each in (sorted(path.glob("[!.]*")) or [path])]
        work = functools.partial(self._utterances, journal, (self.options, stamps))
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
                    with opened(source, str(path)) as recording:
                        numbers = range(next((each.shape[1] for each in recording.blocks), 1))
                return [(at, recognizer.transcribe(source, channel=at)) for at in numbers]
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
