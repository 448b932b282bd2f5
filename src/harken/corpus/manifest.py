"""JSON-lines manifests: one object a line."""

import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, ValidationError

from harken import files
from harken.corpus import foreign_records
from harken.corpus.tally import Problem
from harken.corpus.utterance import Source, Stored, Utterance
from harken.errors import DataError
from harken.kaldi import locations

_EXAMPLE = '{"audio_filepath": "a.wav", "text": "hello"}'
_IN_ARCHIVE, _USUAL_FRAME_RATE = re.compile(r"\.ark:\d+$"), 100  # features, in PaddleSpeech's
_Seconds = Annotated[float, Field(ge=0, le=1e7, allow_inf_nan=False)]


class _Recording(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    audio_filepath: str = Field(min_length=1)
    text: StrictStr | StrictInt | None = None
    translation: StrictStr | None = None
    id: str | None = None
    speaker: str | None = None
    duration: _Seconds | None = None
    offset: _Seconds | None = None
    channel: int | None = Field(None, ge=0)


class _Transcribed(_Recording):
    text: StrictStr | StrictInt | None


def read_manifest(path: Path, need_text: bool = True) -> Iterator[Utterance | Problem]:
    first, folders = True, [path.parent, Path()]
    find = functools.lru_cache(1024)(lambda name: files.locate(name, folders))
    for number, line in files.read_lines(path):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        if first and not (line.lstrip().startswith("{") and line.strip() != "{"):
            raise DataError(f"{where}: not a manifest. Write one object a line, as in {_EXAMPLE}.")
        first = False
        if '"audio_filepath"' not in line:
            line = _translated(line)
        try:
            record = (_Transcribed if need_text else _Recording).model_validate_json(line)
        except ValidationError as error:
            yield _explain(line, where, error)
            continue
        whole_name = str(PurePath(os.path.splitext(record.audio_filepath)[0]))  # noqa: PTH122
        part = (f"-{record.offset:.3f}" if record.offset else "") + (
            "" if record.channel is None else f"-channel{record.channel}"
        )
        source: Source = find(record.audio_filepath)
        if _IN_ARCHIVE.search(name := record.audio_filepath):
            source = Stored(locations.anchor(name, find), None, _USUAL_FRAME_RATE)
        yield Utterance(
            id=record.id or whole_name + part,
            text="" if record.text is None else str(record.text),
            source=source,
            speaker=record.speaker or None,
            duration=record.duration or None,
            start=record.offset,
            channel=record.channel,
            translation=record.translation,
        )


def _translated(line: str) -> str:
    """What cannot be translated is left for `_explain`."""
    try:
        return json.dumps(foreign_records.translate(json.loads(line)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return line


def _explain(line: str, where: str, error: ValidationError) -> Problem:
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
