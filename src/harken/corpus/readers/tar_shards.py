"""Tar shards that have no index, as WebDataset and WeNet write them."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from harken import files
from harken.corpus.readers.audio_folder import has_transcribed_audio
from harken.corpus.readers.json_records import is_array
from harken.corpus.readers.rows import is_workbook
from harken.corpus.tally import Problem
from harken.corpus.utterance import Streamed, Utterance
from harken.errors import DataError, UtteranceError, warn_once
from harken.shards import index, urls
from harken.shards.grouping import RawSample, read_samples
from harken.shards.storage import TarStream


def find_shards(corpus: urls.Location, allow_commands: bool) -> list[str] | None:
    """The shards of a pattern, a folder or a list file; None if the corpus is of another kind."""
    name = os.fspath(corpus)
    path = urls.local_path(name)
    if path and path.is_dir():
        if any((path / mark).exists() for mark in (index.INDEX_FILE, "wav.scp")):
            return None
        marker = path / index.UNFINISHED_FILE
        if marker.exists() and marker.read_bytes() == index.PACKING:
            raise DataError(f"{path} was not packed to the end. Repeat its `harken prepare`.")
        shards = [str(each) for each in sorted(path.glob("[!.]*")) if urls.is_tar(each.name)]
        if shards and has_transcribed_audio(path):
            warn_once(f"{path} is read as a folder of recordings, without {shards[0]} and its like")
            return None
        return shards or None
    if name.startswith(urls.PIPE) or urls.is_tar(name):
        return [name] if path and path.exists() else urls.expand(name)
    if path and path.is_file() and not is_workbook(path) and path.suffix.lower() != ".parquet":
        return _read_list(path, allow_commands)
    return None


def _read_list(path: Path, allow_commands: bool) -> list[str] | None:
    if is_array(path):  # a JSON array may be one line that is too long to read
        return None
    lines = (line.strip() for _, line in files.read_lines(path) if line.strip())
    first = next(lines, "")
    if not (first.startswith(urls.PIPE) or urls.is_tar(first)):
        return None
    names = urls.expand([first, *lines])
    if not allow_commands:
        urls.refuse_commands(names, path)
    folders = [path.parent, Path()]
    return [
        str(files.locate(str(file), folders)) if (file := urls.local_path(name)) else name
        for name in names
    ]


def read_shard(source: TarStream, need_text: bool = True) -> Iterator[Utterance | Problem]:
    """Yield the shard's samples, and close it. Damage to the archive raises `ShardError`."""
    with contextlib.closing(source):
        for item in read_samples(source):
            if isinstance(item, UtteranceError):
                yield Problem.of(item)
            else:
                yield _utterance(item, source.url, need_text)


def _utterance(sample: RawSample, url: str, need_text: bool) -> Utterance | Problem:
    id = sample.key
    fields = {name: member.data or b"" for name, member in sample.fields.items()}
    audio_fields = sample.audio_fields()
    if len(audio_fields) != 1:
        reason = "several recordings" if audio_fields else "missing audio"
        return Problem(id, reason, f"{url} has {list(fields)} for it. Pack one recording.")
    metadata = {}
    with contextlib.suppress(ValueError, TypeError):
        metadata = dict(json.loads(fields.get("json", b"{}")))
    text = metadata.get("text", None if need_text else "")
    try:
        if "txt" in fields:
            text = fields["txt"].decode()
    except UnicodeDecodeError:
        return Problem(id, "unreadable transcript", f"{url}: it is not UTF-8. Pack it again.")
    if not isinstance(text, str):
        return Problem(id, "missing transcript", f"{url} has only {list(fields)}. Add a txt.")
    source = Streamed(url, sample.fields[audio_fields[0]].offset, fields[audio_fields[0]])
    speaker, translation = metadata.get("speaker"), metadata.get("translation")
    return Utterance(
        id=id,
        text=text,
        source=source,
        translation=translation if isinstance(translation, str) else None,
        speaker=None if speaker is None else str(speaker),
    )
