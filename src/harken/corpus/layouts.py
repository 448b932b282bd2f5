"""Telling the layouts apart, and the checks that all of them share."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from harken.corpus.audio_folder import has_transcribed_audio, is_audio, read_audio_folder, walk
from harken.corpus.clips import ClipLoader
from harken.corpus.kaldi_folder import read_kaldi_folder
from harken.corpus.manifest import read_manifest
from harken.corpus.stored_features import read_feature_folder
from harken.corpus.tally import Problem
from harken.corpus.tar_shards import find_shards, read_shard
from harken.corpus.utterance import Packed, Stored, Utterance
from harken.errors import DataError, ShardError, UtteranceError
from harken.kaldi.specifiers import is_specifier
from harken.shards import index, storage, urls
from harken.text.cleaning import clean

Corpus = urls.Location


def read(
    corpus: Corpus,
    *,
    on_problem: Callable[[Problem], object] | None = None,
    allow_commands: bool = False,
) -> Iterator[Utterance]:
    """The utterances of a manifest, a Kaldi data directory, a folder of audio, or shards.

    A recording is opened only if the corpus does not list its duration.

    Args:
        on_problem: is told of each utterance that is left out. Without it, the first one raises
            `UtteranceError`.
        allow_commands: run the commands in a `wav.scp`.
    """
    loader = ClipLoader()
    for item in scan(corpus, allow_commands):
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
    features: bool = False,
) -> Iterator[Utterance | Problem]:
    """Each listed utterance with its text cleaned, or what is wrong with it. Decodes no audio.

    A damaged shard that has no index hides how much was lost. It raises, unless `lenient`.
    Without `need_text`, a missing transcript is an empty one, and no problem.
    With `features`, a data directory is read by its `feats.scp` even if it has a `wav.scp`.
    """
    item = None
    items = _open(os.fspath(corpus), allow_commands, lenient, need_text, features)
    for item in checked(items, corpus, need_text):
        yield item
    if item is None:
        raise DataError(f"{corpus} lists no utterances. See docs/data.md for the layouts.")


def checked(
    items: Iterator[Utterance | Problem],
    corpus: Corpus,
    need_text: bool = True,
    features: bool = False,
) -> Iterator[Utterance | Problem]:
    """Clean each text, and turn empty ones and repeated ids into problems."""
    seen = set()
    for item in items:
        if isinstance(item, Problem):
            yield item
        elif item.id in seen:
            yield Problem(item.id, "duplicate id", f"{corpus} has this id already. Rename one.")
        elif (text := clean(item.text)) or not need_text:
            seen.add(item.id)
            yield dataclasses.replace(
                item, text=text, translation=clean(item.translation or "") or None
            )
        else:
            yield Problem(item.id, "empty transcript", f"{corpus} gives it no words. Add them.")


def _open(
    name: str, allow_commands: bool, lenient: bool, need_text: bool, features: bool
) -> Iterator[Utterance | Problem]:
    path = urls.local_path(name)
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
        return _read_unindexed(shards, lenient)
    if not path:
        raise DataError(f"{urls.shown(name)} has no index.json. A URL must lead to shards.")
    if not path.exists() and is_specifier(name):
        raise DataError(f"{name} is a table, not a corpus. Give the folder that has its wav.scp.")
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a manifest, a folder or shards.")
    if not path.is_dir():
        items = read_manifest(path, need_text)
        return _only_features(items, path) if features else items
    if (path / "feats.scp").exists() and (features or not (path / "wav.scp").exists()):
        return read_feature_folder(path, allow_commands)
    if (path / "wav.scp").exists():
        return read_kaldi_folder(path, allow_commands, need_text)
    if (path / "final.mdl").exists():
        raise DataError(f"{path} is a Kaldi model, not a corpus. Give a data directory.")
    manifests = sorted(str(manifest) for manifest in path.glob("*.jsonl"))
    has_audio = any(is_audio(name) for names in walk(path) for name in names)
    if has_audio and (not manifests or has_transcribed_audio(path)):
        return read_audio_folder(path, need_text)
    remedy = f"Name a manifest: {', '.join(manifests[:5])}." if manifests else "See docs/data.md."
    raise DataError(f"{path} holds no shards, wav.scp or audio with .txt files. {remedy}")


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


def _read_unindexed(shards: list[str], lenient: bool) -> Iterator[Utterance | Problem]:
    for url in shards:
        try:
            yield from read_shard(storage.open_shard(url))
        except ShardError as error:
            if not lenient:
                raise
            yield Problem(urls.shown(url), "damaged shard", str(error))
