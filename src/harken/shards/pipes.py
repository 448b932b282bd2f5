"""A `pipe:` command's output as a stream. No shell is involved."""

import io
import shlex
import subprocess
import tempfile
from typing import Any

from harken.errors import ShardError
from harken.shards.urls import PIPE


def _commands(url: str) -> list[list[str]]:
    words = shlex.shlex(url.removeprefix(PIPE), posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    commands: list[list[str]] = [[]]
    for word in words:
        if word == "|":
            commands.append([])
        elif word and set(word) <= set(words.punctuation_chars):
            raise ValueError(f"{word!r} needs a shell; write pipe:sh -c '...'")
        else:
            commands[-1].append(word)
    if not all(commands):
        raise ValueError("a command is missing")
    return commands


class PipeStream(io.RawIOBase):
    """Reaching the end raises if any of the programs failed."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._processes: list[subprocess.Popen[bytes]] = []
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self._output: Any = None
        try:
            for command in _commands(url):
                earlier: Any = self._output
                process = subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=earlier or subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=self._messages,
                )
                self._processes.append(process)
                self._output = process.stdout
                if earlier:
                    earlier.close()
        except (OSError, ValueError) as error:
            self.close()
            raise ShardError(f"{url}: {error}. Correct the command.") from None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._output.readinto(buffer):
            return int(count)
        for process in reversed(self._processes):
            if status := process.wait():
                self._messages.seek(0)
                said = " ".join(self._messages.read().decode(errors="replace").split())[-300:]
                raise ShardError(f"{self._url} ended with status {status}: {said}. Try it alone.")
        return 0

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
        if self._output:
            self._output.close()
        self._messages.close()
        super().close()
