"""Kaldi data directories: `wav.scp` and `text`, with `utt2spk` and `segments` if present."""

import math
from collections.abc import Iterator
from pathlib import Path

from harken import files
from harken.corpus import kaldi_commands
from harken.corpus.paths import locate
from harken.corpus.tally import Problem
from harken.corpus.utterance import Command, Utterance
from harken.errors import UtteranceError


class _Table:
    """A file of keys and values. A key with two values has none: either may be wrong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, tuple[int, str]] = {}
        self.repeats: list[tuple[int, str]] = []
        self._clashes: dict[str, int] = {}
        for number, key, value in files.read_keyed_lines(path):
            if key not in self.rows:
                self.rows[key] = (number, value)
                continue
            self.repeats.append((number, key))
            if value != self.rows[key][1]:
                self._clashes[key] = number

    def value(self, key: str, reason_if_absent: str) -> str:
        if key not in self.rows:
            raise UtteranceError(reason_if_absent, f"{self.path} has no line for {key!r}. Add one.")
        if key in self._clashes:
            detail = f"{self.where(key)} and line {self._clashes[key]} disagree. Remove one."
            raise UtteranceError("duplicate id", detail)
        return self.rows[key][1]

    def where(self, key: str) -> str:
        return f"{self.path}, line {self.rows[key][0]}"


def read_kaldi_folder(folder: Path, allow_commands: bool) -> Iterator[Utterance | Problem]:
    recordings, texts = _Table(folder / "wav.scp"), _Table(folder / "text")
    segments, speakers = (
        _Table(folder / name) if (folder / name).exists() else None
        for name in ("segments", "utt2spk")
    )
    # Kaldi's paths start at the recipe's folder, which is most often two above.
    bases = [Path(), folder, *folder.resolve().parents[:3]]
    listed = segments or recordings
    for id in listed.rows | texts.rows:
        try:
            text = texts.value(id, "missing transcript")
            recording, start, duration, channel = (
                _segment(segments, id) if segments else (id, None, None, None)
            )
            source, picked = _source(recordings, recording, bases, allow_commands)
            speaker = speakers.value(id, "") if speakers and id in speakers.rows else None
        except UtteranceError as error:
            yield Problem.of(error, id)
            continue
        yield Utterance(
            id=id,
            text=text,
            source=source,
            speaker=speaker or None,
            start=start,
            duration=duration,
            channel=channel if picked is None else picked,
        )
    counted = {id for _, id in listed.repeats}
    for table in (listed, texts):
        for number, id in table.repeats:
            if table is listed or id not in counted:
                detail = f"{table.path}, line {number} repeats the id. Remove or rename it."
                yield Problem(id, "duplicate id", detail)


def _segment(segments: _Table, id: str) -> tuple[str, float, float | None, int | None]:
    fields = segments.value(id, "missing audio").split()
    try:
        recording, first, last, *rest = fields
        start, end = float(first), float(last)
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
    recordings: _Table, key: str, bases: list[Path], allow_commands: bool
) -> tuple[Path | Command, int | None]:
    value = recordings.value(key, "missing audio")
    if not value:
        raise UtteranceError("missing audio", f"{recordings.where(key)} names no file. Add one.")
    if not value.endswith("|"):
        return locate(value, bases), None
    line = value.removesuffix("|").strip()
    if allow_commands:
        return Command(line), None
    if understood := kaldi_commands.understand(line):
        return locate(understood[0], bases), understood[1]
    raise UtteranceError(
        "command not allowed",
        f"{recordings.where(key)} is the command `{line}`. If you trust it, pass --allow-commands.",
    )
