"""Turning any corpus into a folder of indexed shards."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from more_itertools import chunked

from harken import files
from harken.corpus import splitting
from harken.corpus.journal import key_of
from harken.corpus.layouts import Corpus, scan
from harken.corpus.output_folder import OutputFolder
from harken.corpus.packing import Unit, UnitResult, process_unit
from harken.corpus.pool import map_in_order
from harken.corpus.readers.tar_shards import find_shards
from harken.corpus.tally import MAX_SKIPPED, SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import DataError
from harken.redaction import redacted
from harken.shards import index, urls

SHARD_UTTERANCES = 500
_LIMIT_NAME = "--max-skipped (in training, data.max_skipped)"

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
    If a call is interrupted, the same call resumes it.

    Args:
        jobs: the number of processes; None uses every core. It does not change the bytes written.
        ray: the address of a Ray cluster to work on, which does not change them either.
        shard_size: the largest number of utterances in a shard.
        split: shares such as (90, 5, 5), for the folders `train`, `dev` and `test` in `out`.
        columns: a table's column for each role that is ambiguous, as for `read`.
        max_skipped: the share of bad utterances above which `DataError` is raised.
        repack: copy tar shards instead of indexing them. Those from a `pipe:` are always copied.
        features: pack a data directory's `feats.scp`, even if it has a `wav.scp`.
        allow_commands: run the commands in a `wav.scp` or a list of shards.
        on_progress: is called with the number of utterances read so far.
    """
    folder, total = os.fspath(out), Tally()
    inputs = find_shards(corpus, allow_commands) or []
    has_pipes = any(url.startswith(urls.PIPE) for url in inputs)
    packing = bool(repack or split or not inputs or has_pipes)
    read = functools.partial(scan, corpus, allow_commands, features=features, columns=columns)

    def write(location: str, items: Iterable[Utterance | Problem], max_share: float) -> Tally:
        output = OutputFolder(location, inputs, packing)
        if packing:
            groups = enumerate(chunked(items, shard_size))
            units = (Unit(number, output.shard_url(number), group) for number, group in groups)
        else:
            units = (Unit(number, url, None) for number, url in enumerate(inputs))
        tally, shards, keys = Tally(), [], []
        with output.claimed() as journal:
            if output.source_key:
                return _finished_tally(output, units)
            work = functools.partial(process_unit, journal)
            results = map_in_order(work, units, jobs, ray, shared=[corpus, location])
            with contextlib.closing(results):
                for number, result in enumerate(results if packing else _deduplicated(results)):
                    if entries := result.entries:
                        table = output.table_url(number)
                        shards.append(index.Shard.summarise(result.file, table, entries))
                        shards[-1].write_table(entries)
                    keys.append(result.key)
                    tally.add(Tally(len(entries), result.problems))
                    if on_progress:
                        on_progress(total.read + tally.read)
            tally.write(urls.join(location, SKIPPED_FILE))
            tally.check(corpus, max_share, _LIMIT_NAME)
            output.finish(shards, key_of((), *keys))
        return tally

    if not split:
        return write(folder, read(), max_skipped)
    shares = splitting.shares_of(split)
    if (path := urls.local_path(folder)) and path.is_dir() and not files.is_empty(path, shares):
        raise DataError(f"{path} is not empty. Choose another folder.")
    part_of = splitting.assign(read(), shares, corpus)
    # The finished parts come first: if they are of another split, nothing is added to them.
    for part in sorted(shares, key=lambda part: not index.is_prepared(urls.join(folder, part))):
        location = urls.join(folder, part)
        # `max_skipped` applies to the whole corpus, and not to each part.
        tally = write(location, (item for item in read() if part_of(item) == part), max_share=1)
        total.add(tally)
        log.info("%s: %s", redacted(location), tally.counts())
    total.check(corpus, max_skipped, _LIMIT_NAME)
    return total


def _finished_tally(output: OutputFolder, units: Iterable[Unit]) -> Tally:
    """The tally of a folder that is prepared already, which must be from the same input."""
    if output.source_key != key_of((), *(unit.key() for unit in units)):
        raise output.prepared_already()
    log.info("%s has these utterances already", redacted(output.location))
    used = sum(shard.utterances for shard in index.read_index(output.location))
    return Tally.load(urls.join(output.location, SKIPPED_FILE), used)


def _deduplicated(results: Iterator[UnitResult]) -> Iterator[UnitResult]:
    """Drop the ids that an earlier shard has, which the workers cannot know of."""
    seen: set[str] = set()
    for key, file, entries, problems in results:
        detail = f"{file.url} repeats it from an earlier shard. Rename one."
        repeated = [Problem(each.id, "duplicate id", detail) for each in entries if each.id in seen]
        unique = [each for each in entries if each.id not in seen]
        yield UnitResult(key, file, unique, problems + repeated)
        seen.update(each.id for each in entries)
