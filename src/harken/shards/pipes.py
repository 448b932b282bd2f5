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
    """The output of a pipeline. At its end, `ShardError` is raised if any program failed."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._processes: list[subprocess.Popen[bytes]] = []
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self._output: Any = None
        try:
            for command in _commands(url):
                previous_output: Any = self._output
                process = subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=previous_output or subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=self._stderr,
                )
                self._processes.append(process)
                self._output = process.stdout
                if previous_output:
                    previous_output.close()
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
                self._stderr.seek(0)
                stderr = " ".join(self._stderr.read().decode(errors="replace").split())[-300:]
                raise ShardError(f"{self._url} ended with status {status}: {stderr}. Try it alone.")
        return 0

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
        if self._output:
            self._output.close()
        self._stderr.close()
        super().close()
