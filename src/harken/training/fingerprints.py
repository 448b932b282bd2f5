"""Telling whether a corpus is still the one that a run has packed."""

import functools
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from harken import files
from harken.corpus.layouts import scan
from harken.corpus.readers.tar_shards import find_shards
from harken.corpus.utterance import Archived, InParquet, Stored, Utterance
from harken.errors import DataError
from harken.kaldi import locations, streams
from harken.redaction import redacted
from harken.shards import index, urls


def fingerprint(corpus: str, store: Path, allow_commands: bool, features: bool = False) -> str:
    """Hash the corpus's utterances without opening any audio, to name its folder in `store`.

    Moving the corpus does not change the hash.
    """
    digest = hashlib.sha256()
    if index.is_prepared(corpus):
        digest.update(" ".join(shard.file.sha256 for shard in index.read_index(corpus)).encode())
        return digest.hexdigest()[:16]
    if shards := find_shards(corpus, allow_commands):
        # The index stores the location of tar shards, so here the location counts.
        resolved = [urls.resolved(url) for url in shards]
        digest.update(repr([(str(url), _file_size(url)) for url in resolved]).encode())
        name = digest.hexdigest()[:16]
        return name if (store / name).exists() else _signed_before(shards, store) or name
    header_checksum = functools.cache(_header_checksum)
    for item in scan(corpus, allow_commands, features=features):
        if isinstance(item, Utterance):
            size = _file_size(item.source)
            part = (item.start, item.duration, item.channel)
            digest.update(repr((item.id, item.text, item.speaker, part, size)).encode())
            digest.update((item.translation or "").encode())
            if isinstance(stored := item.source, Stored):
                archives = [(_archive(location), location) for location in stored[:2] if location]
                locators = [(header_checksum(path), full[len(path) :]) for path, full in archives]
                digest.update(repr((locators, stored.frame_rate)).encode())
    return digest.hexdigest()[:16]


def _signed_before(shards: Sequence[str], store: Path) -> str | None:
    """Return the fingerprint of these remote shards, if indexed under other credentials."""
    if not all(urls.is_remote(url) and urls.is_tar(url) for url in shards):
        return None
    for path in sorted(store.glob(f"*/{index.INDEX_FILE}")):
        indexed = [redacted(shard.file.url) for shard in index.read_index(path.parent)]
        if indexed == list(map(redacted, shards)):
            return path.parent.name
    return None


def _archive(location: str) -> str:
    return streams.split_offset(locations.split_range(location)[0])[0]


def _header_checksum(archive: str) -> object:
    """Hash the start of an archive, since recomputed features would have the same size."""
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


def local_files(corpus: str, allow_commands: bool, features: bool) -> list[Path]:
    """List the local recordings, archives or shards that hold the corpus's audio."""

    def sources() -> Iterator[Path | None]:
        if shards := find_shards(corpus, allow_commands):
            yield from map(urls.local_path, shards)
            return
        for item in scan(corpus, allow_commands, features=features):
            source = item.source if isinstance(item, Utterance) else None
            if isinstance(source, Archived | Stored):
                yield Path(_archive(source[0]))
            elif isinstance(source, Path | InParquet):
                yield source if isinstance(source, Path) else source.path

    return [path for path in dict.fromkeys(sources()) if path and files.is_file(path)]


def changed_files(paths: Sequence[Path], record: Path) -> list[Path]:
    """Return the files whose content differs from `record`. If none does, update the record.

    A file is read only if its inode or its times have changed.
    """
    before = json.loads(record.read_bytes()) if record.exists() else []
    before = before if len(before) == len(paths) else [[None, None]] * len(paths)
    now = [_state(path, *old) for path, old in zip(paths, before, strict=True)]
    states = zip(paths, before, now, strict=True)
    changed = [path for path, (_, old), (_, new) in states if old and new and old != new]
    if not changed and now != before:
        files.write_text(record, json.dumps(now))
    return changed


def _state(path: Path, old_stamp: str | None, old_checksum: str | None) -> list[str | None]:
    try:
        status = path.stat()
        stamp = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
        return [stamp, old_checksum if stamp == old_stamp else files.checksum(path)]
    except (OSError, DataError):  # packing reports such a file
        return [None, old_checksum]
