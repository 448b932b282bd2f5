"""File locks that keep two processes from writing to the same output."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from harken.errors import DataError
from harken.files.writing import real_path, shortened

# The workers of a killed run hold its lock for up to five seconds more.
LOCK_WAIT_SECONDS = 8
_LOCK_FILE, _HELD_FILE, _WORK = ".lock", ".lock-held", ".harken-work"


def check_spelling(output: Path) -> None:
    """Refuse `missing/../name`, which may name an existing file once the folder is created."""
    for folder in (output, *output.parents):
        if folder.name == ".." and not folder.parent.is_dir():
            raise DataError(
                f"{output} leads through {folder.parent}, which is no folder. Correct it."
            )


def _check_folder(folder: Path) -> None:
    check_spelling(folder)
    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder} is a file. Choose another name for the folder.")


@contextlib.contextmanager
def locked(folder: Path, shown: Path | None = None) -> Iterator[None]:
    """Create `folder` and lock it for the block. The error names `shown`, if that is given."""
    import filelock  # loads asyncio, which is too slow for `harken --help`

    _check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock, held = filelock.FileLock(folder / _LOCK_FILE), folder / _HELD_FILE
    refusal = DataError(f"Another process is writing to {shown or folder}. Wait, or stop it.")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock.acquire(timeout=0))
        except filelock.Timeout:
            try:
                stack.enter_context(lock.acquire(timeout=LOCK_WAIT_SECONDS))
            except (filelock.Timeout, FileNotFoundError):
                raise refusal from None
            # Only a killed run leaves the marker. Without it, a live run has just written here.
            if not held.exists():
                raise refusal from None
        held.touch()
        stack.callback(held.unlink, missing_ok=True)
        yield


@contextlib.contextmanager
def work_folder(output: Path, is_folder: bool) -> Iterator[Path]:
    """Lock a hidden work folder inside an output folder, or beside an output file.

    At the end it is deleted unless it holds work to resume, and so are the parent folders that were
    created for it and stayed empty.
    """
    target = real_path(output)
    if is_folder:
        _check_folder(output)
    elif target.is_dir():
        raise DataError(f"{output} is a folder. Name a file.")
    work = target / _WORK if is_folder else target.with_name(f".{shortened(target.name)}{_WORK}")
    created = list(itertools.takewhile(lambda folder: not folder.exists(), work.parents))

    def tidy() -> None:
        if {path.name for path in work.glob("*")} <= {_LOCK_FILE, _HELD_FILE}:
            shutil.rmtree(work, ignore_errors=True)
        for folder in created:
            with contextlib.suppress(OSError):
                folder.rmdir()

    try:
        work.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        error.filename = str(output)
        raise
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(work, output))
        except DataError:
            if not (work / _HELD_FILE).exists():  # waiting for the lock has recreated the folder
                tidy()
            raise
        stack.callback(tidy)
        yield work
