"""Writing archives and scripts."""

import contextlib
import logging
import os
import weakref
from pathlib import Path
from typing import IO, Any, Self

from harken.errors import ConfigError, DataError
from harken.kaldi import specifiers, streams
from harken.kaldi.encoding import encode
from harken.kaldi.tables import Script
from harken.kaldi.tokens import MAX_TOKEN_BYTES
from harken.kaldi.values import ValueReader

_log = logging.getLogger(__name__)


def check_key(key: object) -> bytes:
    data = key.encode(errors="replace") if isinstance(key, str) else b""
    if not 0 < len(data) < MAX_TOKEN_BYTES or min(data) <= 0x20 or str(key).split() != [key]:
        raise DataError(f"{key!r} cannot be a key in Kaldi. Give it a name without spaces.")
    return data


def _check_method(method: int | None) -> int | None:
    if method not in (None, *range(1, 8)):
        raise ConfigError(f"compression_method is {method!r}. Choose 1 to 7, or None.")
    return method


def write_object(
    name: str | os.PathLike[str],
    value: Any,
    *,
    text: bool = False,
    compression_method: int | None = None,
) -> None:
    """Write one value without a key to a file, `-` or `| command`."""
    data = encode(value, text=text, compression_method=_check_method(compression_method))
    with streams.open_output(os.fspath(name)) as stream:
        stream.write(data)


def _finalise_unclosed(outputs: contextlib.ExitStack, replaced: list[str]) -> None:
    """Finalise a writer that was never closed. It may be cut short, so it replaces no file."""
    if not replaced:
        outputs.close()
        return
    _log.warning("%s is unchanged: its TableWriter was never closed.", replaced[0])
    outputs.__exit__(GeneratorExit, GeneratorExit(), None)


class TableWriter:
    """Writes a table such as `ark:feats.ark`, `ark,t:-` or `ark,scp:feats.ark,feats.scp`.

    Files appear on closing. Existing ones stay if it is never closed, or its `with` block raises.

    Args:
        compression_method: for matrices, as in Kaldi's `copy-feats`: 1 suits features.
        allow_commands: with `scp:FILE` alone, run the commands that the script gives as targets.
    """

    def __init__(
        self,
        wspecifier: str,
        *,
        compression_method: int | None = None,
        allow_commands: bool = False,
    ) -> None:
        self._name = wspecifier
        self._specifier = specifier = specifiers.parse(wspecifier, writing=True)
        self._method = _check_method(compression_method)
        self._allow_commands = allow_commands
        self._archive: IO[bytes] | None = None
        self._script: IO[bytes] | None = None
        self._offset = 0
        with contextlib.ExitStack() as outputs:
            if specifier.archive is None:
                self._targets = dict(Script(str(specifier.script), ValueReader(), False).entries())
            else:
                # The script is finished last, so that it never points into a missing archive.
                if specifier.script is not None:
                    self._script = outputs.enter_context(streams.open_output(specifier.script))
                self._archive = outputs.enter_context(streams.open_output(specifier.archive))
            self._outputs = outputs.pop_all()
        replaced = [
            name for name in specifier[:2] if specifier.archive and name and Path(name).is_file()
        ]
        self._finaliser = weakref.finalize(self, _finalise_unclosed, self._outputs, replaced)

    def write(self, key: str, value: Any) -> int:
        """Write a value under a key, and return its byte offset in the archive."""
        head = check_key(key) + b" "
        if not self._finaliser.alive:
            raise DataError(f"{self._name} is closed. Write {key!r} before closing it.")
        try:
            data = encode(value, text=self._specifier.text, compression_method=self._method)
        except DataError as error:
            raise DataError(f"{self._name}, key {key!r}: {error}") from None
        if self._archive is None:
            self._write_to_target(key, data)
            return 0
        offset = self._offset + len(head)
        self._archive.writelines([head, data])
        self._offset = offset + len(data)
        if self._script:
            self._script.write(head + os.fsencode(f"{self._specifier.archive}:{offset}\n"))
        if self._specifier.flush:
            self._archive.flush()
        return offset

    def _write_to_target(self, key: str, data: bytes) -> None:
        if (target := self._targets.get(key)) is None:
            if self._specifier.permissive:
                return
            raise DataError(f"{self._name} has no line for {key!r}. Add one, or write to ark,scp.")
        if target.startswith("|") and not self._allow_commands:
            raise DataError(f"{self._name} has `{target}`. To run it, pass allow_commands=True.")
        if streams.split_offset(target)[1] is not None:
            raise DataError(f"{self._name} points into the archive {target}. Write to ark,scp.")
        with streams.open_output(target) as stream:
            stream.write(data)

    def close(self) -> None:
        """Finish the table, and put its files in place."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._finaliser.detach()
        self._outputs.__exit__(*exc_info)
