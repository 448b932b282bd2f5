"""Detecting the layout of a corpus, and reading it with that layout's reader."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from harken.corpus.checks import checked
from harken.corpus.clips import ClipLoader
from harken.corpus.folders import is_audio, recordings, visible_files
from harken.corpus.readers import (
    Items,
    ReadOptions,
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
# The running command's --column choices by corpus name, for any code that reads those corpora.
chosen_columns: ContextVar[Mapping[str, Mapping[str, str]] | None] = ContextVar(
    "chosen_columns", default=None
)

# The first reader that recognises a path is used, so the specific ones come first.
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
_LIST_SUFFIXES = (".jsonl", ".jsonl.gz", ".json", ".list", ".txt", ".txt.gz", *table.SUFFIXES)


def read(
    corpus: Corpus,
    *,
    on_problem: Callable[[Problem], object] | None = None,
    columns: Mapping[str, str] | None = None,
    allow_commands: bool = False,
) -> Iterator[Utterance]:
    """Yield the utterances of `corpus`: a folder, manifest, table, Kaldi data directory or shards.

    A recording is opened only if the corpus does not list its duration.

    Args:
        on_problem: is called with the `Problem` of each utterance that is skipped. Without it, the
            first such utterance raises `UtteranceError`.
        columns: the name or number of a table's column for each role that is ambiguous, such as
            `{"text": "Satz"}`.
        allow_commands: run the commands in a `wav.scp` or a list of shards.
    """
    loader = ClipLoader()
    for item in scan(corpus, allow_commands, columns=columns):
        if isinstance(item, Utterance) and item.duration is None:
            clip = loader.load(item)
            item = clip if isinstance(clip, Problem) else replace(item, duration=clip.duration)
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
    """Yield each listed utterance with its text cleaned, or its problem. No audio is decoded.

    Args:
        lenient: a damaged shard without an index is one problem, though the loss is unknown.
        need_text: if false, a missing transcript counts as empty and is no problem.
        keep_empty: a transcript is needed, but may have no words.
        as_written: a transcript may be missing, and one that exists keeps its line breaks.
        features: read a data directory by its `feats.scp`, even if it has a `wav.scp`.
    """
    item = None
    name = os.fspath(corpus)
    need_text = need_text and not as_written
    columns = columns or (chosen_columns.get() or {}).get(name, {})
    options = ReadOptions(need_text, allow_commands, columns, as_written)
    items = _open(name, options, lenient, features)
    for item in checked(items, corpus, need_text, keep_empty, as_written):
        yield item
    if item is None:
        raise DataError(f"{corpus} lists no utterances. See docs/data.md for the layouts.")


def is_listed(name: str) -> bool:
    """Whether this is a corpus that has its own ids, and not a recording or a folder of them."""
    if not (path := urls.local_path(name)):
        return True
    if path.is_dir():
        if any((path / each).exists() for each in (index.INDEX_FILE, "wav.scp", "feats.scp")):
            return True
        has_shards = any(urls.is_tar(each.name) for each in path.iterdir())
        return not any(recordings(path)) and (has_shards or bool(parquet.find(path)))
    endings = (*_LIST_SUFFIXES, "fileids", "transcription", *audio_folder.CUE_READERS)
    return bool(parquet.find(path)) or urls.is_tar(name) or name.lower().endswith(endings)


def _open(name: str, options: ReadOptions, lenient: bool, features: bool) -> Items:
    path, allow_commands = urls.local_path(name), options.allow_commands
    if index.is_prepared(name):
        return _read_indexed(name)
    if features and path and path.is_dir() and not (path / "feats.scp").exists():
        raise _no_features(path)
    if path and _is_part_of_a_corpus(path):
        raise DataError(f"{path} is not a corpus. Give its folder, {path.absolute().parent}.")
    if shards := find_shards(name, allow_commands):
        return _read_unindexed(shards, lenient, options.need_text)
    if not path:
        return _read_indexed(name)  # raises an error that says why there is no index
    if not path.is_dir() and not features and (items := parquet.read(path, options)):
        return items
    if not path.exists() and is_specifier(name):
        raise DataError(f"{name} is a table, not a corpus. Give the folder that has its wav.scp.")
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a manifest, a folder or shards.")
    if (path / "feats.scp").exists() and (features or not (path / "wav.scp").exists()):
        return read_feature_folder(path, allow_commands)
    if (path / "final.mdl").exists():
        raise DataError(f"{path} is a Kaldi model, not a corpus. Give a data directory.")
    items = _read_known_layout(path, options) or _read_other_folder(path, options)
    return _only_features(items, path) if features else items


def _is_part_of_a_corpus(path: Path) -> bool:
    is_kaldi_file = path.suffix in (".scp", ".ark", ".fst")
    return (is_audio(path) or is_kaldi_file or path.name == index.INDEX_FILE) and path.is_file()


def _read_known_layout(path: Path, options: ReadOptions) -> Items | None:
    return next(filter(None, (reader.read(path, options) for reader in _READERS)), None)


def _read_other_folder(path: Path, options: ReadOptions) -> Items:
    """A folder of no known layout is read by the one list in it, or else as bare recordings."""
    if not path.is_dir():
        raise DataError(
            f"{path} is neither a manifest, with a JSON object on each line, nor a table that "
            "names recordings. See docs/data.md."
        )
    lists = [each for each in visible_files(path) if _is_list(each)]
    if len(lists) > 1:
        raise DataError(f"{path} has several lists. Name one: {', '.join(map(str, lists[:5]))}.")
    if lists and (items := _read_known_layout(lists[0], options)):
        warn_once(f"{path} is read by its {lists[0].name}")
        return items
    if items := parquet.read(path, options):
        return items
    if not any(recordings(path)):
        raise DataError(f"{path} holds no recordings, and no list of them. See docs/data.md.")
    return audio_folder.read_folder(path, options)


def _is_list(path: Path) -> bool:
    """Whether the file lists utterances. Of Lhotse's two files, only the supervisions count."""
    sibling = path.with_name(path.name.replace("recordings", "supervisions"))
    if not path.name.lower().endswith(_LIST_SUFFIXES) or (sibling != path and sibling.exists()):
        return False
    try:
        first = itertools.islice(_read_known_layout(path, ReadOptions(need_text=False)) or (), 10)
        return any(isinstance(each, Utterance) for each in first)
    except DataError:
        return path.suffix not in (".json", ".txt") and mentions_audio(path)


def _no_features(path: Path) -> DataError:
    return DataError(
        f"{path} has no feats.scp, and the model takes stored features. Make a data directory "
        "with `harken features CORPUS FOLDER`."
    )


def _only_features(items: Items, path: Path) -> Items:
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
