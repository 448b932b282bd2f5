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

_Done = tuple[ShardFile, list[Entry], list[Problem]]


class Contents(NamedTuple):
    """What came of one unit of work. No file is written for a shard without entries."""

    key: str
    file: ShardFile
    entries: list[Entry]
    problems: list[Problem]


class Unit(NamedTuple):
    """The items to pack into the shard at `url`; or none, if that is only to be indexed."""

    number: int
    url: str
    items: list[Utterance | Problem] | None

    def key(self) -> str:
        return key_of(self.items) if self.items else key_of((), stamp(self.url))


class _NothingToPack(Exception):
    pass


def _entry(utterance: Utterance, clip: Clip, offset: int, audio: bytes) -> Entry:
    about = utterance.id, utterance.text, utterance.speaker
    place = offset, len(audio), checksum(audio)
    return Entry(*about, clip.duration, clip.rate, *place, utterance.translation, clip.feature_size)


def work_on(journal: Journal, unit: Unit) -> Contents:
    def is_whole(done: list[Any]) -> bool:
        (_, size, sha256, *_), entries, _ = done
        if not (unit.items and entries):
            return True
        if path := urls.local_path(unit.url):
            return bool(path.stat().st_size == size)
        if not storage.exists(unit.url):
            return False
        with storage.open_stream(unit.url) as stream:  # a server's file may have been replaced
            return bool(hashlib.file_digest(stream, "sha256").hexdigest() == sha256)

    key = unit.key()
    (_, *file), entries, problems = journal.once(
        unit.number,
        key,
        lambda: _pack(unit.url, unit.items) if unit.items else _index(unit.url),
        is_whole,
    )
    return Contents(
        key,
        ShardFile(unit.url, *file),
        [*map(Entry._make, entries)],
        [*map(Problem._make, problems)],
    )


def _pack(url: str, items: list[Utterance | Problem]) -> _Done:
    entries, problems = [], []
    with contextlib.suppress(_NothingToPack), storage.atomic_write(url) as stream:
        writer = SampleWriter(stream, group=ESCAPED_GROUP)
        for loaded in ClipLoader().load_all(by_recording(items)):
            if isinstance(loaded, Problem):
                problems.append(loaded)
                continue
            utterance, clip = loaded
            suffix, audio = clip.as_file()
            about = {"id": utterance.id, "speaker": utterance.speaker, "duration": clip.duration}
            about |= {"translation": utterance.translation} if utterance.translation else {}
            fields = {
                suffix: audio,
                "txt": utterance.text.encode(),
                "json": json.dumps(about).encode(),
            }
            offsets = writer.write(member_key(utterance.id), fields)
            entries.append(_entry(utterance, clip, offsets[suffix], audio))
        sha256 = writer.finish()
        if not entries:
            raise _NothingToPack
    return ShardFile(url, writer.size, sha256), entries, problems


def _index(url: str) -> _Done:
    source = storage.open_shard(url, hashed=True)
    entries, problems = [], []
    for loaded in ClipLoader().load_all(checked(read_shard(source), url)):
        if isinstance(loaded, Problem):
            problems.append(loaded)
        else:
            _, offset, audio = cast(Streamed, loaded[0].source)
            entries.append(_entry(*loaded, offset, audio))
    return ShardFile(url, source.position, source.sha256(), source.gzipped), entries, problems
