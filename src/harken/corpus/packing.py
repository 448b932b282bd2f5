"""Packing utterances into a shard, and indexing a shard that is packed already."""

import contextlib
import hashlib
import json
from typing import Any, NamedTuple, cast

from harken.corpus.checks import checked
from harken.corpus.clips import Clip, ClipLoader, by_recording
from harken.corpus.journal import Journal, key_of, stamp
from harken.corpus.readers.tar_shards import read_shard
from harken.corpus.tally import Problem
from harken.corpus.utterance import Streamed, Utterance
from harken.shards import storage, urls
from harken.shards.index import Entry, ShardFile, checksum
from harken.shards.tar import ESCAPED_GROUP, SampleWriter, member_key

_Outcome = tuple[ShardFile, list[Entry], list[Problem]]


class UnitResult(NamedTuple):
    """The result of one unit of work. No file is written for a shard without entries."""

    key: str
    file: ShardFile
    entries: list[Entry]
    problems: list[Problem]


class Unit(NamedTuple):
    """The items to pack into the shard at `url`, or None if that shard is only to be indexed."""

    number: int
    url: str
    items: list[Utterance | Problem] | None

    def key(self) -> str:
        return key_of(self.items) if self.items else key_of((), stamp(self.url))


class _NothingToPack(Exception):
    """Leaves the `atomic_write` block without creating the file."""


def _entry(utterance: Utterance, clip: Clip, offset: int, audio: bytes) -> Entry:
    fields = utterance.id, utterance.text, utterance.speaker, clip.duration, clip.rate
    location = offset, len(audio), checksum(audio)
    return Entry(*fields, *location, utterance.translation, clip.feature_size)


def process_unit(journal: Journal, unit: Unit) -> UnitResult:
    def is_shard_intact(stored: list[Any]) -> bool:
        (_, size, sha256, *_), entries, _ = stored
        if not (unit.items and entries):
            return True
        if path := urls.local_path(unit.url):
            return bool(path.stat().st_size == size)
        if not storage.exists(unit.url):
            return False
        with storage.open_stream(unit.url) as stream:  # a server's file may have been replaced
            return bool(hashlib.file_digest(stream, "sha256").hexdigest() == sha256)

    def work() -> _Outcome:
        return _pack(unit.url, unit.items) if unit.items else _index(unit.url)

    key = unit.key()
    file, entries, problems = journal.once(unit.number, key, work, is_shard_intact)
    file = ShardFile(unit.url, *file[1:])  # the stored URL may be spelt or signed differently
    return UnitResult(key, file, [*map(Entry._make, entries)], [*map(Problem._make, problems)])


def _pack(url: str, items: list[Utterance | Problem]) -> _Outcome:
    entries, problems = [], []
    with contextlib.suppress(_NothingToPack), storage.atomic_write(url) as stream:
        writer = SampleWriter(stream, group=ESCAPED_GROUP)
        for loaded in ClipLoader().load_all(by_recording(items)):
            if isinstance(loaded, Problem):
                problems.append(loaded)
                continue
            utterance, clip = loaded
            suffix, audio = clip.as_file()
            metadata = {"id": utterance.id, "speaker": utterance.speaker, "duration": clip.duration}
            if utterance.translation:
                metadata["translation"] = utterance.translation
            fields = {
                suffix: audio,
                "txt": utterance.text.encode(),
                "json": json.dumps(metadata).encode(),
            }
            offsets = writer.write(member_key(utterance.id), fields)
            entries.append(_entry(utterance, clip, offsets[suffix], audio))
        sha256 = writer.finish()
        if not entries:
            raise _NothingToPack
    return ShardFile(url, writer.size, sha256), entries, problems


def _index(url: str) -> _Outcome:
    source = storage.open_shard(url, hashed=True)
    entries, problems = [], []
    for loaded in ClipLoader().load_all(checked(read_shard(source), url)):
        if isinstance(loaded, Problem):
            problems.append(loaded)
        else:
            member = cast(Streamed, loaded[0].source)
            entries.append(_entry(*loaded, member.offset, member.data))
    return ShardFile(url, source.position, source.sha256(), source.gzipped), entries, problems
