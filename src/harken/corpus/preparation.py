"""Any corpus to a folder of indexed shards."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from harken import files
from harken.corpus.layouts import Corpus, scan
from harken.corpus.packing import Contents, index_shard, pack_shard
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import MAX_SKIPPED, SKIPPED_FILE, Problem, Tally
from harken.corpus.tar_shards import find_shards
from harken.errors import DataError
from harken.shards import index, storage, urls

SHARD_UTTERANCES = 500
_TABLES, _SHARDS = "shard-*.jsonl", "shard-*.tar"


def prepare(
    corpus: Corpus,
    out: Corpus,
    *,
    jobs: int | None = None,
    shard_size: int = SHARD_UTTERANCES,
    max_skipped: float = MAX_SKIPPED,
    repack: bool = False,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> Tally:
    """Check every utterance of `corpus` and pack the good ones into the new folder or URL `out`.

    Tar shards that have no index stay where they are, and `out` gets only an index of them.

    Args:
        jobs: processes; None uses every core. The bytes written do not depend on it.
        shard_size: the most utterances in a shard.
        max_skipped: the share of bad utterances above which no index is written.
        repack: copy such shards too. Those that come from a `pipe:` always are.
        on_progress: is given the number of utterances read so far.
    """
    folder = os.fspath(out)
    foreign = [] if repack else find_shards(corpus, allow_commands) or []
    if any(url.startswith(urls.PIPE) for url in foreign):
        foreign = []
    if foreign:
        results = map_in_order(index_shard, foreign, jobs)
    else:
        groups = enumerate(in_groups(scan(corpus, allow_commands), shard_size))
        units = ((urls.join(folder, f"shard-{number:06}.tar"), group) for number, group in groups)
        results = map_in_order(pack_shard, units, jobs)
    tally, shards = Tally(), []
    with _claimed(folder, foreign):
        for number, (file, entries, problems) in enumerate(
            _unique(results) if foreign else results
        ):
            if entries:
                table = urls.join(folder, f"shard-{number:06}.jsonl")
                shards.append(index.Shard.summarise(file, table, entries))
                shards[-1].write_table(entries)
            tally.add(Tally(len(entries), problems))
            if on_progress:
                on_progress(tally.read)
        tally.write(urls.join(folder, SKIPPED_FILE))
        tally.check(corpus, max_skipped, "--max-skipped (in training, data.max_skipped)")
        index.write_index(folder, shards)
    return tally


def _unique(results: Iterator[Contents]) -> Iterator[Contents]:
    """Shards that are indexed side by side do not know of each other's ids."""
    seen: set[str] = set()
    for file, entries, problems in results:
        detail = f"{urls.shown(file.url)} repeats it from an earlier shard. Rename one."
        problems += [
            Problem(each.id, "duplicate id", detail) for each in entries if each.id in seen
        ]
        yield Contents(file, [each for each in entries if each.id not in seen], problems)
        seen.update(each.id for each in entries)


@contextlib.contextmanager
def _claimed(folder: str, foreign: list[str]) -> Iterator[None]:
    """Make sure that nothing in the folder can be overwritten, but for our own failed try."""
    taken = DataError(f"{urls.shown(folder)} is not empty. Remove it, or choose another folder.")
    if index.is_prepared(folder):
        raise taken
    if not (path := urls.local_path(folder)):
        if not foreign and storage.exists(urls.join(folder, "shard-000000.tar")):
            raise taken
        yield
        return
    with files.locked(path):
        marker = path / index.UNFINISHED_FILE
        # The marker lists what that try wrote: never the shards that it only indexed.
        for pattern in {_TABLES, _SHARDS, SKIPPED_FILE} & set(_lines(marker)):
            for leftover in (*path.glob(pattern), *path.glob(".*.partial")):
                leftover.unlink()
        indexed = {Path(url).resolve() for url in foreign}
        if any(each.resolve() not in indexed for each in path.glob("[!.]*")):
            raise taken
        files.write_text(marker, "\n".join([_TABLES, SKIPPED_FILE, "" if foreign else _SHARDS]))
        yield
        marker.unlink()


def _lines(path: Path) -> list[str]:
    return files.read_text(path).split() if path.exists() else []
