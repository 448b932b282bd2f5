"""Telling the layouts apart, and the checks that all of them share."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from harken.corpus.audio_folder import is_audio, read_audio_folder, walk
from harken.corpus.clips import ClipLoader
from harken.corpus.kaldi_folder import read_kaldi_folder
from harken.corpus.manifest import read_manifest
from harken.corpus.tally import Problem
from harken.corpus.utterance import Packed, Utterance
from harken.errors import DataError, UtteranceError
from harken.shards import index
from harken.text.cleaning import clean

Corpus = str | os.PathLike[str]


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


def scan(corpus: Corpus, allow_commands: bool) -> Iterator[Utterance | Problem]:
    """Each listed utterance with its text cleaned, or what is wrong with it. Opens no audio."""
    return _checked(_open(Path(corpus), allow_commands), corpus)


def _checked(items: Iterator[Utterance | Problem], corpus: Corpus) -> Iterator[Utterance | Problem]:
    seen, item = set(), None
    for item in items:
        if isinstance(item, Problem):
            yield item
        elif item.id in seen:
            yield Problem(item.id, "duplicate id", f"{corpus} has this id already. Rename one.")
        elif text := clean(item.text):
            seen.add(item.id)
            yield dataclasses.replace(item, text=text)
        else:
            yield Problem(item.id, "empty transcript", f"{corpus} gives it no words. Add them.")
    if item is None:
        raise DataError(f"{corpus} lists no utterances. See docs/data.md for the layouts.")


def _open(path: Path, allow_commands: bool) -> Iterator[Utterance | Problem]:
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a local manifest or folder.")
    if not path.is_dir():
        if is_audio(path) or path.suffix in (".tar", ".scp") or path.name == index.INDEX_FILE:
            raise DataError(f"{path} is not a corpus. Give its folder, {path.parent}.")
        return read_manifest(path)
    if index.is_prepared(path):
        return _read_shards(path)
    if (path / index.UNFINISHED_FILE).exists():
        raise DataError(f"{path} was not packed to the end. Repeat its `harken prepare` command.")
    if (path / "wav.scp").exists():
        return read_kaldi_folder(path, allow_commands)
    names = (name for names in walk(path) for name in names)
    manifests = sorted(str(manifest) for manifest in path.glob("*.jsonl"))
    if any(
        is_audio(name) and (not manifests or name.with_suffix(".txt").exists()) for name in names
    ):
        return read_audio_folder(path)
    remedy = f"Name a manifest: {', '.join(manifests[:5])}." if manifests else "See docs/data.md."
    raise DataError(f"{path} holds no index.json, wav.scp or audio with .txt files. {remedy}")


def _read_shards(folder: Path) -> Iterator[Utterance]:
    for shard in index.read_index(folder):
        yield from shard_utterances(shard)


def shard_utterances(shard: index.Shard) -> Iterator[Utterance]:
    for entry in shard.entries():
        yield Utterance(
            id=entry.id,
            text=entry.text,
            source=Packed(shard.path, entry),
            speaker=entry.speaker,
            duration=entry.duration,
        )
