"""The output of `transcribe`: each recording's name, its text in each format, and its files."""

import json
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from harken import files
from harken.cli import flags
from harken.errors import DataError

if TYPE_CHECKING:
    from harken.recognizer import SubtitleLimits, Transcript

Format = Literal["text", "json", "srt", "vtt", "ctm", "rttm"]
_CHECKED_CHANNELS = 32  # whose files are checked before the real number of channels is known


def names_of(paths: list[Path]) -> dict[Path, Path]:
    """Each recording's path below the folder that was given, or else just its file's name."""
    from harken.corpus.folders import recordings

    names: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir() and (inside := list(recordings(path))):
            names |= {recording: recording.relative_to(path) for recording in inside}
        else:
            names[path] = Path("stdin" if path == Path("-") else path.name.strip(".") or "_")
    return names


def ids_of(names: dict[Path, Path]) -> dict[Path, str]:
    """Each recording's id in CTM and RTTM: its stem, or as much of its path as is unique."""
    choices = {
        path: (name.stem, name.with_suffix("").as_posix(), str(path).removesuffix(path.suffix))
        for path, name in names.items()
    }
    counts = Counter(id for ids in choices.values() for id in set(ids))
    return {
        path: next((id for id in ids if counts[id] == 1), str(path))
        for path, ids in choices.items()
    }


class TranscriptFiles:
    """The output files: one in `out` for each recording, or for each of its channels.

    `settings_key` is a hash of the model and of all else that decides the words.
    """

    def __init__(
        self,
        names: dict[Path, Path],
        out: Path,
        suffix: str,
        per_channel: bool,
        settings_key: str,
        outputs: files.Outputs,
    ) -> None:
        self._suffix, self._per_channel = suffix, per_channel
        self._settings_key, self._outputs = settings_key, outputs
        # These formats hold an id, which depends on the names of the other recordings.
        self._ids = ids_of(names) if suffix in (".ctm", ".rttm") else {}
        sources: dict[Path, Path] = {}
        for path, name in names.items():
            stem = out / name.with_suffix("")
            if (other := sources.setdefault(stem, path)) != path:
                raise DataError(f"{other} and {path} would both write {stem}. Rename one.")
        self._stems = {path: stem for stem, path in sources.items()}

    def _target(self, path: Path, channel: int | None) -> Path:
        stem = self._stems[path]
        ending = f".{channel}{self._suffix}" if self._per_channel else self._suffix
        name = files.shortened(stem.name, files.MAX_NAME_BYTES - len(ending))
        return stem.with_name(name + ending)

    def _origin(self, path: Path) -> str:
        """A key of the settings and the audio. That of a pipe is random, and so never matches."""
        try:
            content = files.checksum(path) if path.is_file() else uuid.uuid4()
            return f"{self._settings_key}{self._ids.get(path, '')} {content}"
        except DataError:  # transcribing the file will report this
            return ""

    def pending_recordings(self, overwrite: bool) -> list[Path]:
        """The recordings not yet transcribed with these settings. A file in the way is an error."""
        pending = []
        for path in self._stems:
            origin = None if overwrite else self._outputs.origin_of(self._target(path, 0))
            if origin and origin == self._origin(path):
                continue
            if origin:
                self._outputs.check(self._target(path, 0))  # raises if --overwrite would not help
                raise DataError(
                    f"{self._target(path, 0)} is of another model, other settings or another "
                    "recording. Choose another --out, or pass --overwrite."
                )
            for channel in range(_CHECKED_CHANNELS if self._per_channel else 1):
                self._outputs.check(self._target(path, channel))
            pending.append(path)
        return pending

    def write(self, path: Path, texts: dict[int | None, str]) -> None:
        origin = self._origin(path)
        # The first channel's file marks a recording as done, so it is written last.
        for channel, text in reversed(texts.items()):
            target = self._target(path, channel)
            self._outputs.claim(target, origin)
            files.write_text(target, text)


@dataclass(frozen=True)
class Formatter:
    format: Format
    limits: "SubtitleLimits"

    def text(
        self, transcript: "Transcript", fields: dict[str, str], name: str, channel: int | None
    ) -> str:
        """The transcript as text. JSON starts with `fields`; CTM and RTTM lines carry `name`."""
        from harken.recognizer import formats

        match self.format:
            case "json":
                record = fields | flags.specified(channel=channel) | transcript.as_dict()
                return json.dumps(record) + "\n"
            case "ctm":
                return formats.as_ctm(transcript.words or (), name, channel or 0)
            case "rttm":
                return formats.as_rttm(transcript.turns or (), name)
            case "srt":
                return formats.as_srt(transcript, self.limits)
            case "vtt":
                return formats.as_vtt(transcript, self.limits)
        return formats.as_text(transcript)
