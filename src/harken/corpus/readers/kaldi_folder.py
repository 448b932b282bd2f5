"""Kaldi data directories: `wav.scp` and `text`, with `utt2spk` and `segments` if present."""

import functools
import math
import os
from pathlib import Path

from harken import files
from harken.corpus import kaldi_commands
from harken.corpus.readers import Items, ReadOptions
from harken.corpus.tally import Problem
from harken.corpus.utterance import Archived, Command, Utterance
from harken.errors import UtteranceError
from harken.kaldi import locations, streams
from harken.kaldi.data_folder import KeyedFile


def read(path: Path, options: ReadOptions) -> Items | None:
    is_kaldi = (path / "wav.scp").exists()
    return _read(path, options.allow_commands, options.need_text) if is_kaldi else None


def _read(folder: Path, allow_commands: bool, need_text: bool) -> Items:
    recordings = KeyedFile(folder / "wav.scp")
    texts = KeyedFile(folder / "text" if need_text else Path(os.devnull))
    speakers = KeyedFile(folder / "utt2spk", may_be_absent=True)
    segments = KeyedFile(folder / "segments") if (folder / "segments").exists() else None
    folders = locations.search_folders(folder)
    listed = segments or recordings
    for id in listed.rows | texts.rows:
        try:
            text = texts.value(id, "missing transcript") if need_text else ""
            recording, start, duration, channel = (
                _segment(segments, id) if segments else (id, None, None, None)
            )
            source, command_channel = _source(recordings, recording, folders, allow_commands)
            speaker = speakers.value(id, "") if id in speakers.rows else None
        except UtteranceError as error:
            yield Problem.of(error, id)
            continue
        is_mixed = kaldi_commands.mixes_channels(recordings.value(recording, ""))
        yield Utterance(
            id=id,
            text=text,
            source=source,
            speaker=speaker or None,
            start=start,
            duration=duration,
            channel=channel if command_channel is None else command_channel,
            default_channel="mix" if is_mixed else 0,  # Kaldi takes the first channel
        )
    reported = {id for _, id in listed.duplicates}
    for table in (listed, texts):
        for number, id in table.duplicates:
            if table is listed or id not in reported:
                detail = f"{table.path}, line {number} repeats the id. Remove or rename it."
                yield Problem(id, "duplicate id", detail)


def _segment(segments: KeyedFile, id: str) -> tuple[str, float, float | None, int | None]:
    fields = segments.value(id, "missing audio").split()
    try:
        recording, start_field, end_field, *rest = fields
        start, end = float(start_field), float(end_field)
        channel = int(" ".join(rest)) if rest else None
        if math.isfinite(start + end) and start >= 0 and (end > start or end == -1):
            return recording, start, None if end == -1 else end - start, channel
    except ValueError:
        pass
    raise UtteranceError(
        "malformed line",
        f"{segments.where(id)} has {' '.join(fields)!r}. Write `id recording start end`, in "
        "seconds, with the end after the start.",
    )


def _source(
    recordings: KeyedFile, key: str, folders: list[Path], allow_commands: bool
) -> tuple[Path | Command | Archived, int | None]:
    value = recordings.value(key, "missing audio")
    if not value:
        raise UtteranceError("missing audio", f"{recordings.where(key)} names no file. Add one.")
    if not streams.is_command(value):
        name, offset = streams.split_offset(value)
        path = files.locate(name, folders)
        return path if offset is None else Archived(f"{path}:{offset}"), None
    line, where = value.removesuffix("|").strip(), recordings.where(key)
    find = functools.partial(files.locate, folders=folders)
    return kaldi_commands.source_of(line, find, allow_commands, where)
