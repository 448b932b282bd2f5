"""Any corpus to a folder of indexed shards."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from harken import files
from harken.corpus import splitting
from harken.corpus.journal import key_of
from harken.corpus.layouts import Corpus, scan
from harken.corpus.output_folder import OutputFolder
from harken.corpus.packing import Contents, Unit, work_on
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.readers.tar_shards import find_shards
from harken.corpus.tally import MAX_SKIPPED, SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import DataError
from harken.redaction import redacted
from harken.shards import index, urls

SHARD_UTTERANCES = 500
_SWITCH = "--max-skipped (in training, data.max_skipped)"

log = logging.getLogger(__name__)


def prepare(
    corpus: Corpus,
    out: Corpus,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    shard_size: int = SHARD_UTTERANCES,
    split: Sequence[float] | None = None,
    columns: Mapping[str, str] | None = None,
    max_skipped: float = MAX_SKIPPED,
    repack: bool = False,
    features: bool = False,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> Tally:
    """Check every utterance of `corpus` and pack the good ones into the new folder or URL `out`.

    Tar shards that have no index stay where they are, and `out` gets only an index of them.
    The same call goes on where one that was cut off has stopped.

    Args:
        jobs: processes; None uses every core. The bytes written do not depend on it, or on `ray`.
        ray: the address of a Ray cluster to work on.
        shard_size: the most utterances in a shard.
        split: shares such as (90, 5, 5), for the folders `train`, `dev` and `test` in `out`.
        columns: of a table, as for `read`.
        max_skipped: the share of bad utterances above which no index is written.
        repack: copy such shards too. Those that come from a `pipe:` always are.
        features: pack a data directory's `feats.scp`, even if it has a `wav.scp`.
        on_progress: is given the number of utterances read so far.
    """
    folder, total = os.fspath(out), Tally()
    inputs = find_shards(corpus, allow_commands) or []
    packing = bool(
        repack or split or not inputs or any(url.startswith(urls.PIPE) for url in inputs)
    )
    read = functools.partial(scan, corpus, allow_commands, features=features, columns=columns)

    def write(place: str, items: Iterable[Utterance | Problem]) -> Tally:
        output = OutputFolder(place, inputs, packing)
        units = (
            (
                Unit(at, output.shard(at), group)
                for at, group in enumerate(in_groups(items, shard_size))
            )
            if packing
            else (Unit(at, url, None) for at, url in enumerate(inputs))
        )
        run = functools.partial(map_in_order, jobs=jobs, ray=ray, shared=[corpus, place])
        tally = _write(
            output, units, run, lambda read: on_progress and on_progress(total.read + read), check
        )
        total.add(tally)
        return tally

    def check(tally: Tally) -> None:
        tally.check(corpus, 1 if split and tally is not total else max_skipped, _SWITCH)

    if not split:
        return write(folder, read())
    shares = splitting.shares_of(split)
    if (path := urls.local_path(folder)) and path.is_dir() and not files.is_empty(path, shares):
        raise DataError(f"{path} is not empty. Choose another folder.")
    part_of = splitting.assign(read(), shares, corpus)
    # The finished parts come first: if they are of another split, nothing is added to them.
    for part in sorted(shares, key=lambda part: not index.is_prepared(urls.join(folder, part))):
        tally = write(urls.join(folder, part), (each for each in read() if part_of(each) == part))
        log.info("%s: %s", redacted(urls.join(folder, part)), tally.counts())
    check(total)
    return total


def _write(
    output: OutputFolder,
    units: Iterator[Unit],
    run: Callable[..., Any],
    on_progress: Callable[[int], object],
    check: Callable[[Tally], None],
) -> Tally:
    tally, shards, keys = Tally(), [], []
    with output.claimed() as journal:
        if output.source:
            if output.source != key_of((), *(unit.key() for unit in units)):
                raise output.prepared_already()
            log.info("%s has these utterances already", redacted(output.location))
            used = sum(shard.utterances for shard in index.read_index(output.location))
            return Tally.load(urls.join(output.location, SKIPPED_FILE), used)
        with contextlib.closing(run(functools.partial(work_on, journal), units)) as results:
            for number, (key, file, entries, problems) in enumerate(
                results if output.packing else _unique(results)
            ):
                if entries:
                    shards.append(index.Shard.summarise(file, output.table(number), entries))
                    shards[-1].write_table(entries)
                keys.append(key)
                tally.add(Tally(len(entries), problems))
                on_progress(tally.read)
        tally.write(urls.join(output.location, SKIPPED_FILE))
        check(tally)
        output.finish(shards, key_of((), *keys))
    return tally


def _unique(results: Iterator[Contents]) -> Iterator[Contents]:
    """Shards that are indexed side by side do not know of each other's ids."""
    seen: set[str] = set()
    for key, file, entries, problems in results:
        detail = f"{file.url} repeats it from an earlier shard. Rename one."
        problems += [
            Problem(each.id, "duplicate id", detail) for each in entries if each.id in seen
        ]
        yield Contents(key, file, [each for each in entries if each.id not in seen], problems)
        seen.update(each.id for each in entries)
