"""What `transcribe` calls each recording, and the files that it writes for them."""

import uuid
from collections import Counter
from pathlib import Path

from harken import files
from harken.errors import DataError

_CHANNELS_CHECKED_FIRST = 32


def names_of(paths: list[Path]) -> dict[Path, Path]:
    """Each recording's name below the folder that was given. An empty folder stands as it is."""
    from harken.corpus.folders import recordings

    found: dict[Path, Path] = {}
    for path in paths:
        inside = (
            {each: each.relative_to(path) for each in recordings(path)} if path.is_dir() else {}
        )
        found |= inside or {
            path: Path("stdin" if path == Path("-") else path.name.strip(".") or "_")
        }
    return found


def ids_of(names: dict[Path, Path]) -> dict[Path, str]:
    """For CTM and RTTM: a recording's stem, or as much of its path as sets it apart."""
    choices = {
        path: (name.stem, name.with_suffix("").as_posix(), str(path).removesuffix(path.suffix))
        for path, name in names.items()
    }
    users = Counter(id for own in choices.values() for id in set(own))
    return {
        path: next((id for id in own if users[id] == 1), str(path)) for path, own in choices.items()
    }


class TranscriptFiles:
    """A file in `out` for each recording, or for each of its channels.

    Args:
        settings: a key of the model and of all else that decides the words.
    """

    def __init__(
        self,
        names: dict[Path, Path],
        out: Path,
        suffix: str,
        per_channel: bool,
        settings: str,
        outputs: files.Outputs,
    ) -> None:
        self._suffix, self._per_channel = suffix, per_channel
        self._settings, self._outputs = settings, outputs
        # An id may change with the other recordings.
        self._ids = ids_of(names) if suffix in (".ctm", ".rttm") else {}
        owners: dict[Path, Path] = {}
        for path, name in names.items():
            stem = out / name.with_suffix("")
            if (other := owners.setdefault(stem, path)) != path:
                raise DataError(f"{other} and {path} would both write {stem}. Rename one.")
        self._stems = {path: stem for stem, path in owners.items()}

    def _target(self, path: Path, channel: int | None) -> Path:
        stem, ending = self._stems[path], f".{channel}" * self._per_channel + self._suffix
        return stem.with_name(
            files.shortened(stem.name, files.MAX_NAME_BYTES - len(ending)) + ending
        )

    def _origin(self, path: Path) -> str:
        """What comes from a pipe is never the same again."""
        try:
            content = files.checksum(path) if path.is_file() else uuid.uuid4()
            return f"{self._settings}{self._ids.get(path, '')} {content}"
        except DataError:  # which transcribing it will report
            return ""

    def to_do(self, overwrite: bool) -> list[Path]:
        """The recordings that these settings have not transcribed yet. A clash is refused."""
        wanted = []
        for path in self._stems:
            origin = None if overwrite else self._outputs.origin_of(self._target(path, 0))
            if origin and origin == self._origin(path):
                continue
            if origin:
                self._outputs.check(self._target(path, 0))  # or --overwrite would be no remedy
                raise DataError(
                    f"{self._target(path, 0)} is of another model, other settings or another "
                    "recording. Choose another --out, or pass --overwrite."
                )
            for channel in range(_CHANNELS_CHECKED_FIRST if self._per_channel else 1):
                self._outputs.check(self._target(path, channel))
            wanted.append(path)
        return wanted

    def write(self, path: Path, texts: dict[int | None, str]) -> None:
        origin = self._origin(path)
        # The first channel's file marks a recording as done, so it is written last.
        for channel, text in reversed(texts.items()):
            self._outputs.claim(target := self._target(path, channel), origin)
            files.write_text(target, text)
