"""The one rule for outputs.

A command replaces only what it made itself, only when asked to, and never one of its inputs. Of two
runs with one output, the second is refused. A file is checked before the work, and again when the
result is about to take its place.
"""

import contextlib
import functools
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from harken.errors import DataError
from harken.files import writing
from harken.files.ledger import Ledger, Record
from harken.files.locks import check_spelling, work_folder
from harken.files.writing import checksum, files_below, is_stream, real_path

Location = str | os.PathLike[str]
_STAGED, _FINISHED = "staged", "finished"


def _inode(path: Location) -> tuple[int, int] | None:
    try:
        status = real_path(path).stat()  # resolves `missing/..`, as writing does
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


class Outputs(contextlib.ExitStack):
    """A `with` block in which `atomic_write` enforces the rule for every claimed file.

    Args:
        command: the name under which the files are recorded.
        inputs: the paths that the command was told to read. Files that those refer to need not be
            listed, since the command did not write them.
    """

    def __init__(
        self, command: str, inputs: Iterable[Location | None] = (), overwrite: bool = False
    ) -> None:
        super().__init__()
        self._command, self._overwrite = command, overwrite
        self._inputs = {inode: path for path in inputs if path and (inode := _inode(path))}
        self._ledger = functools.cache(Ledger)
        self._partial_files = functools.cache(writing.partial_files)

    def file(self, path: Path) -> Path | None:
        """Lock and claim a file that the user named. Return its work folder; None for a pipe."""
        self._check_not_read(path)
        check_spelling(path)
        if is_stream(path):
            return None
        work = self.lock(path, is_folder=False)
        self.claim(path, may_be_empty=True)
        return work

    def folder(self, path: Path, names: Iterable[str] = ()) -> Path:
        """Lock a folder and claim the files `names` in it. Return its work folder."""
        check_spelling(path)
        work = self.lock(path, is_folder=True)
        if (work / _FINISHED).exists():  # a run was killed while it moved its results in
            for unmoved in files_below(work / _FINISHED):
                if os.path.lexists(path / unmoved):
                    (work / _FINISHED / unmoved).unlink()
            writing.move_into(path, work / _FINISHED)
            for leftover in work.glob("*/"):
                shutil.rmtree(leftover)
        for name in names:
            self.claim(path / name)
        return work

    def new_folder(self, path: Path) -> Path:
        """Lock a folder that must be missing or empty. Return its work folder."""
        work = self.folder(path)
        if not writing.is_empty(path):
            raise DataError(f"{path} exists already and is not empty. Choose another folder.")
        return work

    def lock(self, path: Path, is_folder: bool) -> Path:
        return self.enter_context(work_folder(path, is_folder))

    def claim(self, path: Path, origin: str = "", may_be_empty: bool = False) -> None:
        """Claim a file that is covered by one of this block's locks.

        Args:
            origin: a key of the file's inputs, which `origin_of` returns later.
            may_be_empty: allow replacing an empty file of any origin, such as `mktemp` leaves.
        """
        self.check(path, may_be_empty)
        target = real_path(path)
        for leftover in self._partial_files(target.parent).pop(writing.shortened(target.name), ()):
            leftover.unlink(missing_ok=True)

        def admit(finished: Path) -> None:
            self.check(path, may_be_empty)
            record = Record(target.name, self._command, checksum(finished), origin)
            self._ledger(target.parent).add(record)

        writing.replace_hooks[target] = admit
        self.callback(writing.replace_hooks.pop, target, None)

    def check(self, path: Path, may_be_empty: bool = False) -> None:
        """Raise unless the command may write this file."""
        self._check_not_read(path)
        if not (target := real_path(path)).exists() or is_stream(path):
            return
        is_empty = target.is_file() and not target.stat().st_size
        if not (self.is_own(target) or (may_be_empty and is_empty)):
            raise DataError(
                f"{path} exists already, and it is not as `harken {self._command}` wrote it, so it "
                "is never replaced. Move it away, or choose another name for the output."
            )
        if not self._overwrite:
            raise DataError(f"{path} exists already. Choose another name, or pass --overwrite.")

    def _check_not_read(self, path: Path) -> None:
        if (inode := _inode(path)) in self._inputs and not path.is_char_device():
            raise DataError(
                f"{path} is the input {self._inputs[inode]}, so it is never replaced. Choose "
                "another name for the output."
            )

    def _records(self, path: Path) -> list[Record]:
        target = real_path(path)
        records = self._ledger(target.parent).records(target.name, self._command)
        return records if target.is_file() else []

    def is_own(self, path: Path) -> bool:
        """Whether this command wrote the file, it is unchanged since, and it is not an input."""
        records = self._records(path) if _inode(path) not in self._inputs else []
        return bool(records) and checksum(path) in {each.checksum for each in records}

    def origin_of(self, path: Path) -> str | None:
        """Return the `origin` that this command recorded, even if the file was edited since."""
        if not (records := self._records(path)):
            return None
        current = checksum(real_path(path))
        return ([each for each in records if each.checksum == current] or records)[-1].origin

    @contextlib.contextmanager
    def staged(
        self, folder: Path, work: Path, last: Collection[str] = (), recorded: bool = False
    ) -> Iterator[Path]:
        """Yield a staging folder whose files move into the locked `folder` if the block succeeds.

        Args:
            last: the files that mark the folder as complete, which are moved last.
            recorded: enter the files in the ledger, so that a later run may replace them.
        """
        shutil.rmtree(staged := work / _STAGED, ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
        except BaseException:
            shutil.rmtree(staged, ignore_errors=True)
            raise
        names = files_below(staged)
        try:
            for name in names:
                target = folder / name
                if not (target.is_file() and checksum(target) == checksum(staged / name)):
                    self.check(target)
        except DataError as error:
            raise DataError(f"{error} Until the next run, the results are in {staged}.") from None
        for name in names if recorded else ():
            record = Record(name.name, self._command, checksum(staged / name))
            self._ledger(real_path((folder / name).parent)).add(record)
        writing.move_into(folder, staged.rename(work / _FINISHED), last)


@contextlib.contextmanager
def new_folder(path: Path, command: str, last: Collection[str] = ()) -> Iterator[Path]:
    """Yield a staging folder whose files move to `path`, which must be missing or empty."""
    with (
        Outputs(command) as outputs,
        outputs.staged(path, outputs.new_folder(path), last) as staged,
    ):
        yield staged
