"""Manifests: an object on each line, as NeMo writes them, or one array of objects."""

import functools
import json
import posixpath
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import pydantic
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictInt, StrictStr

from harken import files
from harken.corpus.folders import is_audio
from harken.corpus.readers import Items, ReadOptions, foreign_records, json_records
from harken.corpus.readers.rows import is_workbook
from harken.corpus.stored_features import DEFAULT_FRAME_RATE
from harken.corpus.tally import Problem
from harken.corpus.utterance import Source, Stored, Utterance
from harken.errors import DataError
from harken.kaldi import locations

_EXAMPLE = '{"audio_filepath": "a.wav", "text": "hello"}'
_IN_ARCHIVE = re.compile(r"\.ark:\d+$")  # how PaddleSpeech's manifests point to stored features
_Seconds = Annotated[float, Field(ge=0, le=1e7, allow_inf_nan=False)]


class _Recording(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    audio_filepath: str = Field(min_length=1)
    text: StrictStr | StrictInt | None = None
    translation: StrictStr | None = None
    id: str | None = None
    speaker: str | None = None
    duration: _Seconds | None = None
    offset: _Seconds | None = Field(None, validation_alias=AliasChoices("offset", "start"))
    end: _Seconds | None = None
    channel: int | None = Field(None, ge=0)
    model_labelled: bool | None = None


class _Transcribed(_Recording):
    text: StrictStr | StrictInt | None


def read(path: Path, options: ReadOptions) -> Items | None:
    if path.is_dir() or is_workbook(path):
        return None
    first = next((line.strip() for _, line in json_records.records(path)), "{}")
    if first in ("{", "["):
        raise DataError(f"{path}: not a manifest. Write one object a line, as in {_EXAMPLE}.")
    if not first.startswith("{"):
        return None
    if missing := [key for key in options.columns.values() if f'"{key}"' not in first]:
        raise DataError(f"{path} has no key {missing[0]!r} in its first line. Check --column.")
    return _read(path, options)


def default_id(name: str, start: float | None, channel: int | None) -> str:
    """The file's name without its suffix, followed by any start time and channel."""
    stem = name.rpartition(".")[0] if is_audio(name) else name
    id = unicodedata.normalize("NFC", posixpath.normpath(stem.replace("\\", "/")))
    if start:
        id += f"-{start:.3f}"
    return id if channel is None else f"{id}-channel{channel}"


def _read(path: Path, options: ReadOptions) -> Items:
    schema = _Transcribed if options.need_text else _Recording
    find = functools.lru_cache(1024)(lambda name: files.locate(name, [path.parent, Path()]))
    for where, line in json_records.records(path):
        if options.columns or '"audio_filepath"' not in line:
            line = _converted(line, options.columns)
        try:
            record = schema.model_validate_json(line)
        except pydantic.ValidationError as error:
            yield _explain(line, where, error)
            continue
        if record.end is not None:
            record.offset = record.offset or 0
            record.duration = round(record.end - record.offset, 6)
            if record.duration <= 0:
                detail = "it does not end after it starts. Correct the times."
                yield Problem(where, "malformed line", detail)
                continue
        source: Source = find(record.audio_filepath)
        if _IN_ARCHIVE.search(name := record.audio_filepath):
            source = Stored(locations.resolve_path(name, find), None, DEFAULT_FRAME_RATE)
        yield Utterance(
            id=record.id or default_id(name, record.offset, record.channel),
            text="" if record.text is None else str(record.text),
            source=source,
            speaker=record.speaker or None,
            duration=record.duration or None,
            start=record.offset,
            channel=record.channel,
            translation=record.translation,
            place=where,
            is_model_labelled=bool(record.model_labelled),
        )


def _converted(line: str, columns: Mapping[str, str]) -> str:
    """A line that cannot be converted is returned as it is, so that validation reports it."""
    try:
        return json.dumps(foreign_records.translate(json.loads(line), columns))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return line


def _explain(line: str, where: str, error: pydantic.ValidationError) -> Problem:
    fault = error.errors()[0]
    if not fault["loc"]:
        cause = fault["msg"].replace("line 1 ", "")
        return Problem(where, "malformed line", f"{cause}. Write it as in {_EXAMPLE}.")
    values, key = json.loads(line), str(fault["loc"][0])
    id = str(values.get("id") or values.get("audio_filepath") or where)
    if fault["type"] != "missing":
        return Problem(id, "malformed line", f"{where}: {key}: {fault['msg']}. Correct it.")
    reason = "missing transcript" if key == "text" else "malformed line"
    return Problem(id, reason, f"{where} has no {key!r}, only {list(values)}. Add or rename it.")
