"""From the corpora that a user names to the shards that a run trains and validates on."""

import dataclasses
import itertools
import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harken.corpus import preparation
from harken.corpus.readers.tar_shards import find_shards
from harken.corpus.tally import SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Packed
from harken.errors import DataError, UtteranceError
from harken.redaction import redacted
from harken.shards import index
from harken.shards.index import Entry, Shard
from harken.streamdata.stage import random_stream
from harken.training.fingerprints import changed_files, local_files

log = logging.getLogger(__name__)

_DEV_SHARE, _MAX_DEV_UTTERANCES = 0.05, 2000
_MIN_SPEAKERS_TO_SPLIT = 10


Texts = dict[str, str]  # by `text_key`


def text_key(id: str, text: str) -> str:
    """Return an utterance's key. The id is not enough, as two corpora may use the same ids."""
    return f"{id} {text}"


def audio_hash(entry: Entry) -> int:
    return int(entry.xxh3, 16)


@dataclass(frozen=True)
class Split:
    """A training or dev set, with the problems of the utterances that were left out of it.

    Attributes:
        texts: transcripts that replace those in the shards.
    """

    name: str
    corpora: Sequence[Sequence[Shard]]
    problems: Sequence[Problem] = ()
    texts: Texts = dataclasses.field(default_factory=dict)

    @property
    def shards(self) -> list[Shard]:
        return [shard for corpus in self.corpora for shard in corpus]

    @property
    def tally(self) -> Tally:
        return Tally(sum(shard.utterances for shard in self.shards), list(self.problems))

    def seconds(self, weights: Sequence[float] | None = None) -> float:
        """Return the duration of an epoch."""
        pairs = zip(self.corpora, weights or [1] * len(self.corpora), strict=True)
        return sum(weight * shard.seconds for corpus, weight in pairs for shard in corpus)

    def entries(self) -> Iterator[Entry]:
        for shard in self.shards:
            yield from map(self._with_text, shard.entries())

    def _with_text(self, entry: Entry) -> Entry:
        text = self.texts and self.texts.get(text_key(entry.id, entry.text))
        return entry._replace(text=text) if text else entry

    def sample(self, count: int) -> list[Packed]:
        """Return about `count` utterances from the whole set, the same ones every time."""
        share, random = count / max(1, self.tally.used), random_stream("sample")
        items = ((shard.file, entry) for shard in self.shards for entry in shard.entries())
        chosen = (item for item in items if random.random() < share)
        return [Packed(file, self._with_text(entry)) for file, entry in chosen]

    def select(self, keep: Callable[[Entry], bool]) -> Self:
        """Keep the entries for which `keep` is true. Those for which it raises become problems."""
        problems = list(self.problems)

        def filter_shard(shard: Shard) -> Shard | None:
            kept = []
            for entry in shard.entries():
                try:
                    if keep(self._with_text(entry)):
                        kept.append(entry)
                except UtteranceError as error:
                    problems.append(Problem.of(error, entry.id))
            if len(kept) == shard.utterances:
                return shard
            return shard.only(kept) if kept else None

        corpora = [list(filter(None, map(filter_shard, corpus))) for corpus in self.corpora]
        return dataclasses.replace(self, corpora=corpora, problems=problems)


def open_split(
    corpora: Sequence[str],
    fingerprints: Sequence[str],
    store: Path,
    max_skipped: float,
    allow_commands: bool,
    features: bool = False,
    resuming: bool = False,
) -> Split:
    """Open the corpora's shards. A corpus that is not prepared is packed into `store` once."""
    shards, problems = [], []
    for corpus, name in zip(corpora, fingerprints, strict=True):
        if index.is_prepared(corpus):
            shards.append(index.read_index(corpus))
            continue
        folder, record = store / name, store / f"{name}.checksums.json"
        paths = local_files(corpus, allow_commands, features)
        if changed := changed_files(paths, record):
            if resuming:
                raise DataError(
                    f"{changed[0]} has changed since {store.parent} was started. Restore it to "
                    "resume, or choose another --out."
                )
            shutil.rmtree(folder, ignore_errors=True)
            record.unlink()
            changed_files(paths, record)
        if not index.is_prepared(folder):
            log.info("Preparing %s", redacted(corpus))
            preparation.prepare(
                corpus,
                folder,
                max_skipped=max_skipped,
                features=features,
                allow_commands=allow_commands,
            )
        problems += Tally.load(folder / SKIPPED_FILE, 0).problems
        shards.append(_with_credentials(folder, find_shards(corpus, allow_commands) or []))
    return Split(", ".join(map(redacted, corpora)), shards, problems)


def _with_credentials(folder: Path, urls: Sequence[str]) -> list[Shard]:
    """Return the shards with the signed `urls`. The stored index keeps no signature."""

    def with_url(shard: Shard, url: str) -> Shard:
        return dataclasses.replace(shard, file=shard.file._replace(url=url))

    shards, signed = index.read_index(folder), {redacted(url): url for url in urls}
    if len(signed) < len(urls):  # only their queries tell them apart
        return shards
    unsigned = [with_url(shard, redacted(shard.file.url)) for shard in shards]
    if unsigned != shards:
        index.write_index(str(folder), unsigned)
    return [with_url(shard, signed.get(shard.file.url, shard.file.url)) for shard in unsigned]


def dev_size(total: int) -> int:
    """Return how many of `total` utterances or sentences to hold out."""
    return max(1, min(round(_DEV_SHARE * total), _MAX_DEV_UTTERANCES))


def hold_out(everything: Split, with_copies: bool = True) -> tuple[Split, Split]:
    """Split into training and dev sets. The dev set is whole speakers if there are enough.

    With `with_copies`, the copies of a held-out recording are held out too.
    """
    total = everything.tally.used
    if total < 2:
        raise DataError(f"{everything.name} has too little to hold a part out. Give --dev.")
    wanted = dev_size(total)
    by_speaker, recordings = defaultdict(list), []
    for number, entry in enumerate(everything.entries()):
        by_speaker[entry.speaker].append(number)
        recordings.append(audio_hash(entry))
    groups = [rows for speaker, rows in by_speaker.items() if speaker and len(rows) <= 3 * wanted]
    if len(by_speaker) < _MIN_SPEAKERS_TO_SPLIT or sum(map(len, groups)) < wanted:
        groups = [[number] for number in range(total)]
    held: set[int] = set()
    for group in random_stream("hold out").permutation(len(groups)):
        if len(held) >= wanted:
            break
        held.update(groups[group])
    if with_copies:
        chosen = {recordings[number] for number in held}
        held = {number for number, recording in enumerate(recordings) if recording in chosen}
    kind = "single utterances" if len(groups) == total else "whole speakers"
    log.info("Holding out %s as the dev set", kind)

    def part(split: Split, is_dev: bool) -> Split:
        # Select by position, since two corpora may use the same ids.
        numbers = itertools.count()
        return split.select(lambda _: (next(numbers) in held) == is_dev)

    return part(everything, False), part(Split("the held-out dev set", everything.corpora), True)
