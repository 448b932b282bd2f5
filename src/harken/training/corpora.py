"""From the corpora that a user names to the shards that a run trains and validates on."""

import functools
import hashlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harken.corpus import preparation
from harken.corpus.layouts import scan
from harken.corpus.readers.tar_shards import find_shards
from harken.corpus.tally import SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Packed, Stored, Utterance
from harken.errors import DataError, UtteranceError
from harken.kaldi import locations, streams
from harken.shards import index, urls
from harken.shards.index import Entry, Shard
from harken.streamdata.seeds import random_stream

log = logging.getLogger(__name__)

_DEV_SHARE, _MOST_DEV_UTTERANCES = 0.05, 2000
_FEWEST_SPEAKERS_TO_SPLIT = 10


def fingerprint(corpus: str, allow_commands: bool, features: bool = False) -> str:
    """Changes with the corpus's utterances, and not when it is moved. Opens no audio."""
    digest = hashlib.sha256()
    if index.is_prepared(corpus):
        digest.update(" ".join(shard.file.sha256 for shard in index.read_index(corpus)).encode())
        return digest.hexdigest()[:16]
    if shards := find_shards(corpus, allow_commands):
        # Their index says where they are, so these may not be moved.
        found = [urls.resolved(url) for url in shards]
        digest.update(repr([(str(place), _file_size(place)) for place in found]).encode())
        return digest.hexdigest()[:16]
    glimpse = functools.cache(_glimpse)
    for item in scan(corpus, allow_commands, features=features):
        if isinstance(item, Utterance):
            size = _file_size(item.source)
            part = (item.start, item.duration, item.channel)
            digest.update(repr((item.id, item.text, item.speaker, part, size)).encode())
            digest.update((item.translation or "").encode())
            if isinstance(stored := item.source, Stored):
                places = [_stored_place(each, glimpse) for each in stored[:2] if each]
                digest.update(repr((places, stored.frame_rate)).encode())
    return digest.hexdigest()[:16]


def _stored_place(location: str, glimpse: Callable[[str], object]) -> object:
    """Where in which archive, without the archive's path."""
    path = streams.split_offset(locations.split_range(location)[0])[0]
    return glimpse(path), location[len(path) :]


def _glimpse(archive: str) -> object:
    """Features computed anew have the same size, but not the same first values."""
    try:
        with Path(archive).open("rb") as stream:
            return _file_size(Path(archive)), index.checksum(stream.read(2**16))
    except (OSError, ValueError):
        return archive


def _file_size(source: object) -> int | None:
    try:
        return source.stat().st_size if isinstance(source, Path) else None
    except (OSError, ValueError):
        return None


@dataclass(frozen=True)
class Split:
    """Utterances to train or to validate on, and those that were skipped on the way here."""

    name: str
    corpora: Sequence[Sequence[Shard]]
    problems: Sequence[Problem] = ()

    @property
    def shards(self) -> list[Shard]:
        return [shard for corpus in self.corpora for shard in corpus]

    @property
    def tally(self) -> Tally:
        return Tally(sum(shard.utterances for shard in self.shards), list(self.problems))

    def seconds(self, weights: Sequence[float] | None = None) -> float:
        """The audio of an epoch."""
        pairs = zip(self.corpora, weights or [1] * len(self.corpora), strict=True)
        return sum(weight * shard.seconds for corpus, weight in pairs for shard in corpus)

    def entries(self) -> Iterator[Entry]:
        for shard in self.shards:
            yield from shard.entries()

    def sample(self, count: int) -> list[Packed]:
        """About `count` utterances from all over, the same ones every time."""
        share, random = count / max(1, self.tally.used), random_stream("sample")
        items = (Packed(shard.file, entry) for shard in self.shards for entry in shard.entries())
        return [item for item in items if random.random() < share]

    def select(self, keep: Callable[[Entry], bool]) -> Self:
        """The entries for which `keep` is true. Those for which it raises become problems."""
        problems = list(self.problems)

        def view(shard: Shard) -> Shard | None:
            kept = []
            for entry in shard.entries():
                try:
                    kept += [entry] if keep(entry) else []
                except UtteranceError as error:
                    problems.append(Problem.of(error, entry.id))
            if len(kept) == shard.utterances:
                return shard
            return shard.only(kept) if kept else None

        corpora = [list(filter(None, map(view, corpus))) for corpus in self.corpora]
        return type(self)(self.name, corpora, problems)


def open_split(
    corpora: Sequence[str],
    fingerprints: Sequence[str],
    store: Path,
    max_skipped: float,
    allow_commands: bool,
    features: bool = False,
) -> Split:
    """The corpora's shards. What is not yet shards is packed into `store`, once."""
    shards, problems = [], []
    for corpus, name in zip(corpora, fingerprints, strict=True):
        folder = corpus if index.is_prepared(corpus) else store / name
        if not index.is_prepared(folder):
            log.info("Preparing %s", urls.shown(corpus))
            preparation.prepare(
                corpus,
                folder,
                max_skipped=max_skipped,
                features=features,
                allow_commands=allow_commands,
            )
        if folder != corpus:
            problems += Tally.load(store / name / SKIPPED_FILE, 0).problems
        shards.append(index.read_index(folder))
    return Split(", ".join(map(urls.shown, corpora)), shards, problems)


def dev_size(total: int) -> int:
    """How many of so many utterances, or sentences, to hold out."""
    return max(1, min(round(_DEV_SHARE * total), _MOST_DEV_UTTERANCES))


def hold_out(everything: Split) -> tuple[Split, Split]:
    """Training and dev sets. The dev set is whole speakers where there are enough of them."""
    total = everything.tally.used
    if total < 2:
        raise DataError(f"{everything.name} has too little to hold a part out. Give --dev.")
    wanted = dev_size(total)
    by_speaker = defaultdict(list)
    for number, entry in enumerate(everything.entries()):
        by_speaker[entry.speaker].append(number)
    groups = [each for speaker, each in by_speaker.items() if speaker and len(each) <= 3 * wanted]
    if len(by_speaker) < _FEWEST_SPEAKERS_TO_SPLIT or sum(map(len, groups)) < wanted:
        groups = [[number] for number in range(total)]
    held: set[int] = set()
    for group in random_stream("hold out").permutation(len(groups)):
        if len(held) >= wanted:
            break
        held.update(groups[group])
    kind = "single utterances" if len(groups) == total else "whole speakers"
    log.info("Holding out %s as the dev set", kind)

    def part(split: Split, is_dev: bool) -> Split:
        # By position, since two corpora may use the same ids.
        numbers = itertools.count()
        return split.select(lambda _: (next(numbers) in held) == is_dev)

    return part(everything, False), part(Split("the held-out dev set", everything.corpora), True)


def warn_of_overlap(train: Split, dev: Split) -> None:
    recordings = {(entry.size, entry.xxh3) for entry in dev.entries()}
    shared = [entry.id for entry in train.entries() if (entry.size, entry.xxh3) in recordings]
    if shared:
        message = "%d training recordings, such as %r, are in the dev set too: its WER will flatter"
        log.warning(message, len(shared), shared[0])
