"""Lhotse: a manifest of cuts, or one of recordings beside one of supervisions."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harken import files
from harken.corpus import kaldi_commands
from harken.corpus.readers import Items, ReadOptions, json_records
from harken.corpus.tally import Problem
from harken.corpus.utterance import Command, Utterance
from harken.errors import DataError, UtteranceError
from harken.kaldi import locations

_PARSE_ERRORS = ValueError, LookupError, TypeError, AttributeError, RecursionError
_TOLERANCE_SECONDS = 0.002


def read(path: Path, options: ReadOptions) -> Items | None:
    try:
        keys = next(_records(path))[1].keys() if path.is_file() else set()
    except (*_PARSE_ERRORS, StopIteration):
        return None
    if keys & {"supervisions", "tracks"}:
        return _read(path, None, options)
    if {"sources", "sampling_rate"} <= keys and "audio_filepath" not in keys:
        return _read(_sibling(path, "recordings", "supervisions"), path, options)
    if {"recording_id", "start"} <= keys and not keys & {"audio_filepath", "wav", "file_name"}:
        return _read(path, _sibling(path, "supervisions", "recordings"), options)
    return None


def _sibling(path: Path, kind: str, other: str) -> Path:
    sibling = path.with_name(path.name.replace(kind, other))
    if kind not in path.name or not sibling.exists():
        raise DataError(f"{path} lists Lhotse's {kind}. Put its {other} beside it, named alike.")
    return sibling


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each line's place and its record, which is None if the line is not JSON."""
    for where, line in json_records.records(path):
        try:
            yield where, json.loads(line)
        except _PARSE_ERRORS:
            yield where, None


def _read(path: Path, recordings: Path | None, options: ReadOptions) -> Items:
    listed = (each for _, each in _records(recordings)) if recordings else ()
    by_id = {str(each.get("id")): each for each in listed if isinstance(each, dict)}
    folders = locations.search_folders(path.parent)
    find = functools.lru_cache(1024)(lambda name: files.locate(name, folders))
    for where, record in _records(path):
        try:
            cut = record
            if recordings:
                cut = {"recording": by_id.get(record["recording_id"]), "supervisions": [record]}
            elif not cut.get("supervisions"):
                if "tracks" in cut or options.need_text:
                    detail = f"{where} is mixed, or has no supervision. Give the plain cuts."
                    yield Problem(cut["id"], "missing transcript", detail)
                    continue
                cut["supervisions"] = [cut | {"start": 0}]
            for segment in cut["supervisions"]:
                try:
                    yield _utterance(segment, cut, find, options, where)
                except UtteranceError as error:
                    yield Problem.of(error, str(segment["id"]))
        except _PARSE_ERRORS:
            yield Problem(where, "malformed line", "it is not as Lhotse writes it. Correct it.")


def _utterance(
    segment: dict[str, Any], cut: dict[str, Any], find: Any, options: ReadOptions, where: str
) -> Utterance:
    if not (recording := cut.get("recording")):
        raise UtteranceError("missing audio", f"{where} has no recording. Add it.")
    if transforms := {each["name"] for each in recording.get("transforms") or ()} - {"Resample"}:
        detail = f"{where} is changed by {min(transforms)}. Give the cuts from before that."
        raise UtteranceError("unreadable audio", detail)
    wanted = segment.get("channel", 0)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    if not (sources := [each for each in recording["sources"] if wanted[0] in each["channels"]]):
        raise UtteranceError("no such channel", f"{where}: no source has {wanted}. Correct it.")
    kind, name, channels = (sources[0][key] for key in ("type", "source", "channels"))
    channel = channels.index(wanted[0]) if len(channels) > 1 and len(wanted) == 1 else None
    source: Path | Command
    if kind == "command":
        source, selected = kaldi_commands.source_of(name, find, options.allow_commands, where)
        channel = channel if selected is None else selected
    elif kind == "file":
        source = find(name)
    else:
        detail = f"{where} has audio of the type {kind!r}. Save it as files first."
        raise UtteranceError("unreadable audio", detail)
    start, duration = round(cut.get("start", 0) + segment["start"], 6), float(segment["duration"])
    if not (0 <= start < 1e7 and 0 < duration < 1e7):
        raise ValueError
    is_whole = not start and abs(duration - recording["duration"]) < _TOLERANCE_SECONDS
    return Utterance(
        id=str(segment["id"]),
        text=str(segment.get("text") or ""),
        source=source,
        speaker=None if segment.get("speaker") is None else str(segment["speaker"]),
        start=None if is_whole else start,
        duration=duration,
        channel=channel,
    )
