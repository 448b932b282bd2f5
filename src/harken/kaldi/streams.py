"""Kaldi's extended file names: a path, `path:offset`, `-`, or a command in a pipe."""

import contextlib
import gzip
import os
import stat
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from harken import files
from harken.kaldi.tokens import Error, Reader


def is_command(name: str) -> bool:
    return name.endswith("|")


def split_offset(name: str) -> tuple[str, int | None]:
    path, _, digits = name.rpartition(":")
    is_offset = path and digits.isascii() and digits.isdigit() and len(digits) < 19
    return (path, int(digits)) if is_offset else (name, None)


def is_plain_file(name: str) -> bool:
    """Whether an offset into what `open_reader` gives is an offset into a file of this name."""
    if not os.path.isfile(name):  # noqa: PTH113 (never raises)
        return False
    with files.open_binary(Path(name)) as stream:
        return stream.read(len(files.GZIP_MARK)) != files.GZIP_MARK


@contextlib.contextmanager
def open_reader(name: str) -> Iterator[Reader]:
    """Open an rxfilename, unpacking gzip files. A command runs in a shell, so trust `name`."""
    if name in ("", "-"):
        yield Reader(cast(IO[bytes], sys.stdin.buffer), "standard input")
    elif is_command(name):
        with _command(name[:-1].strip(), reading=True) as stream:
            yield Reader(stream, f"the output of `{name[:-1].strip()}`")
    else:
        with _open_file(*split_offset(name)) as reader:
            yield reader


@contextlib.contextmanager
def _open_file(path: str, offset: int | None) -> Iterator[Reader]:
    try:
        stream = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115 (once for each scp entry)
    except (OSError, ValueError) as error:
        raise Error(f"{path}: {getattr(error, 'strerror', error)}. Check the path.") from None
    with stream:
        status = os.fstat(stream.fileno())
        if not stat.S_ISREG(status.st_mode):
            if offset is not None:
                raise Error(f"{path} is no plain file, so it has no byte {offset}. Check the path.")
            yield Reader(stream, path)
        elif offset is not None or stream.read(len(files.GZIP_MARK)) != files.GZIP_MARK:
            stream.seek(min(offset or 0, status.st_size))
            yield Reader(stream, path, offset or 0, status.st_size)
        else:
            stream.seek(0)
            reader = Reader(cast(IO[bytes], gzip.GzipFile(fileobj=stream)), f"{path} (unpacked)")
            try:
                yield reader
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                reader.fail(f"{error}. Copy the file again.")


@contextlib.contextmanager
def open_output(name: str) -> Iterator[IO[bytes]]:
    """Open a wxfilename. A file appears only if the block ends without an exception."""
    if name in ("", "-"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif name.startswith("|"):
        with _command(name[1:].strip(), reading=False) as stream:
            yield stream
    else:
        with files.atomic_write(Path(name)) as stream:
            yield stream


@contextlib.contextmanager
def _command(line: str, *, reading: bool) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as messages:
        pipes = {"stdout" if reading else "stdin": subprocess.PIPE}
        process = subprocess.Popen(line, shell=True, stderr=messages, **pipes)  # type: ignore[call-overload]
        pipe = process.stdout or process.stdin

        def check(timeout: float | None) -> None:
            if status := process.wait(timeout):
                messages.seek(0)
                tail = " ".join(messages.read().decode(errors="replace").split())[-300:]
                raise Error(f"`{line}` ended with status {status}: {tail}. Try it in a shell.")

        try:
            yield pipe.raw if reading else pipe
            while reading and pipe.read(2**16):  # or the command would die of a broken pipe
                pass
            pipe.close()
            check(None)
        except (Error, BrokenPipeError) as error:
            # If the data was cut short, the command's own error message explains why.
            with contextlib.suppress(subprocess.TimeoutExpired):
                check(0.5)
            if isinstance(error, BrokenPipeError) and not reading:
                raise Error(f"`{line}` stopped reading before the end. Check it.") from None
            raise
        finally:
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
            process.wait()
