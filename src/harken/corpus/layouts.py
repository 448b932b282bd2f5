"""Telling the layouts apart."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path

from harken.corpus.checks import checked
from harken.corpus.clips import ClipLoader
from harken.corpus.folders import files_of, is_audio, recordings
from harken.corpus.readers import (
    Items,
    Request,
    aishell,
    audio_folder,
    common_voice,
    hub_folder,
    kaldi_folder,
    lhotse,
    librispeech,
    ljspeech,
    manifest,
    parquet,
    sphinx,
    table,
)
from harken.corpus.readers.rows import mentions_audio
from harken.corpus.readers.tar_shards import find_shards, read_shard
from harken.corpus.stored_features import read_feature_folder
from harken.corpus.tally import Problem
from harken.corpus.utterance import Packed, Stored, Utterance
from harken.errors import DataError, DeniedError, ShardError, UtteranceError, warn_once
from harken.kaldi.specifiers import is_specifier
from harken.shards import index, storage, urls

Corpus = urls.Location
# A command's --column, by the name of each corpus, wherever that command reads it.
chosen_columns: ContextVar[Mapping[str, Mapping[str, str]] | None] = ContextVar(
    "chosen_columns", default=None
)


# The particular before the general.
_READERS = (
    kaldi_folder,
    aishell,
    sphinx,
    common_voice,
    ljspeech,
    hub_folder,
    librispeech,
    audio_folder,
    lhotse,
    manifest,
    table,
)
_LISTS = (".jsonl", ".jsonl.gz", ".json", ".list", ".txt", ".txt.gz", *table.SUFFIXES)


def read(
    corpus: Corpus,
    *,
    on_problem: Callable[[Problem], object] | None = None,
    columns: Mapping[str, str] | None = None,
    allow_commands: bool = False,
) -> Iterator[Utterance]:
    """The utterances of a manifest, a table, a Kaldi data directory, a folder, or shards.

    A recording is opened only if the corpus does not list its duration.

    Args:
        on_problem: is told of each utterance that is left out. Without it, the first one raises
            `UtteranceError`.
        columns: of a table, where they are not clear; such as `{"text": "Satz"}`.
        allow_commands: run the commands in a `wav.scp`.
    """
    loader = ClipLoader()
    for item in scan(corpus, allow_commands, columns=columns):
        if isinstance(item, Utterance) and item.duration is None:
            clip = loader.load(item)
            item = (
                clip
                if isinstance(clip, Problem)
                else dataclasses.replace(item, duration=clip.duration)
            )
        if isinstance(item, Utterance):
            yield item
        elif on_problem:
            on_problem(item)
        else:
            raise UtteranceError(item.reason, item.detail, item.id)


def scan(
    corpus: Corpus,
    allow_commands: bool,
    lenient: bool = False,
    *,
    need_text: bool = True,
    keep_empty: bool = False,
    as_written: bool = False,
    features: bool = False,
    columns: Mapping[str, str] | None = None,
) -> Iterator[Utterance | Problem]:
    """Each listed utterance with its text cleaned, or what is wrong with it. Decodes no audio.

    A damaged shard that has no index hides how much was lost. It raises, unless `lenient`.
    Without `need_text`, a missing transcript is an empty one, and no problem.
    With `keep_empty`, a transcript is needed but may have no words.
    With `as_written`, a transcript may be missing, and one that is there keeps its lines.
    With `features`, a data directory is read by its `feats.scp` even if it has a `wav.scp`.
    """
    item = None
    name, need_text = os.fspath(corpus), need_text and not as_written
    columns = columns or (chosen_columns.get() or {}).get(name, {})
    items = _open(name, Request(need_text, allow_commands, columns, as_written), lenient, features)
    for item in checked(items, corpus, need_text, keep_empty, as_written):
        yield item
    if item is None:
        raise DataError(f"{corpus} lists no utterances. See docs/data.md for the layouts.")


def is_listed(name: str) -> bool:
    """Whether this is a corpus that has its own ids, and not a recording or a folder of them."""
    if not (path := urls.local_path(name)):
        return True
    if path.is_dir():
        marks = index.INDEX_FILE, "wav.scp", "feats.scp"
        has_shards = any(urls.is_tar(each.name) for each in path.iterdir())
        return any((path / each).exists() for each in marks) or (
            not any(recordings(path)) and (has_shards or bool(parquet.find(path)))
        )
    return (
        bool(parquet.find(path))
        or urls.is_tar(name)
        or name.lower().endswith((*_LISTS, "fileids", "transcription", *audio_folder.TIMED))
    )


def _open(name: str, request: Request, lenient: bool, features: bool) -> Items:
    path, allow_commands = urls.local_path(name), request.allow_commands
    if index.is_prepared(name):
        return _read_indexed(name)
    if features and path and path.is_dir() and not (path / "feats.scp").exists():
        raise _no_features(path)
    if (
        path
        and (
            is_audio(path)
            or path.suffix in (".scp", ".ark", ".fst")
            or path.name == index.INDEX_FILE
        )
        and path.is_file()
    ):
        raise DataError(f"{path} is not a corpus. Give its folder, {path.absolute().parent}.")
    if shards := find_shards(name, allow_commands):
        return _read_unindexed(shards, lenient, request.need_text)
    if not path:
        return _read_indexed(name)  # which says why there is no index to read
    if not path.is_dir() and not features and (items := parquet.read(path, request)):
        return items
    if not path.exists() and is_specifier(name):
        raise DataError(f"{name} is a table, not a corpus. Give the folder that has its wav.scp.")
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a manifest, a folder or shards.")
    if (path / "feats.scp").exists() and (features or not (path / "wav.scp").exists()):
        return read_feature_folder(path, allow_commands)
    if (path / "final.mdl").exists():
        raise DataError(f"{path} is a Kaldi model, not a corpus. Give a data directory.")
    items = _recognised(path, request) or _by_its_list(path, request)
    return _only_features(items, path) if features else items


def _recognised(path: Path, request: Request) -> Items | None:
    return next(filter(None, (each.read(path, request) for each in _READERS)), None)


def _by_its_list(path: Path, request: Request) -> Items:
    """A folder of no known layout is read by the one list in it, or else as bare recordings."""
    if not path.is_dir():
        raise DataError(
            f"{path} is neither a manifest, with a JSON object on each line, nor a table that "
            "names recordings. See docs/data.md."
        )
    lists = [each for each in files_of(path) if _is_list(each)]
    if len(lists) > 1:
        raise DataError(f"{path} has several lists. Name one: {', '.join(map(str, lists[:5]))}.")
    if lists and (items := _recognised(lists[0], request)):
        warn_once(f"{path} is read by its {lists[0].name}")
        return items
    if items := parquet.read(path, request):
        return items
    if not any(recordings(path)):
        raise DataError(f"{path} holds no recordings, and no list of them. See docs/data.md.")
    return audio_folder.every_recording(path, request)


def _is_list(path: Path) -> bool:
    """Not a table of speakers or the like, and of Lhotse's pair only one."""
    twin = path.with_name(path.name.replace("recordings", "supervisions"))
    if not path.name.lower().endswith(_LISTS) or (twin != path and twin.exists()):
        return False
    try:
        first = itertools.islice(_recognised(path, Request(need_text=False)) or (), 10)
        return any(isinstance(each, Utterance) for each in first)
    except DataError:
        return path.suffix not in (".json", ".txt") and mentions_audio(path)


def _no_features(path: Path) -> DataError:
    return DataError(
        f"{path} has no feats.scp, and the model takes stored features. Make a data directory "
        "with `harken features CORPUS FOLDER`."
    )


def _only_features(
    items: Iterator[Utterance | Problem], path: Path
) -> Iterator[Utterance | Problem]:
    for item in items:
        if isinstance(item, Utterance) and not isinstance(item.source, Stored):
            raise _no_features(path)
        yield item


def _read_indexed(folder: str) -> Iterator[Utterance]:
    for shard in index.read_index(folder):
        for entry in shard.entries():
            yield Utterance(
                id=entry.id,
                text=entry.text,
                source=Packed(shard.file, entry),
                speaker=entry.speaker,
                duration=entry.duration,
                translation=entry.translation,
            )


def _read_unindexed(shards: list[str], lenient: bool, need_text: bool) -> Items:
    for url in shards:
        try:
            yield from read_shard(storage.open_shard(url), need_text)
        except ShardError as error:
            if not lenient or isinstance(error, DeniedError):
                raise
            yield Problem(url, "damaged shard", str(error))
