"""Any corpus to a folder of indexed shards."""

import contextlib
import os
from collections.abc import Callable, Iterator

from harken.corpus.layouts import Corpus, scan
from harken.corpus.output_folder import OutputFolder
from harken.corpus.packing import Contents, index_shard, pack_shard
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import MAX_SKIPPED, SKIPPED_FILE, Problem, Tally
from harken.corpus.tar_shards import find_shards
from harken.shards import index, urls

SHARD_UTTERANCES = 500


def prepare(
    corpus: Corpus,
    out: Corpus,
    *,
    jobs: int | None = None,
    shard_size: int = SHARD_UTTERANCES,
    max_skipped: float = MAX_SKIPPED,
    repack: bool = False,
    features: bool = False,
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
        features: pack a data directory's `feats.scp`, even if it has a `wav.scp`.
        on_progress: is given the number of utterances read so far.
    """
    folder = os.fspath(out)
    inputs = find_shards(corpus, allow_commands) or []
    packing = repack or not inputs or any(url.startswith(urls.PIPE) for url in inputs)
    output = OutputFolder(folder, inputs, packing)
    if packing:
        groups = enumerate(in_groups(scan(corpus, allow_commands, features=features), shard_size))
        units = ((output.shard(number), group) for number, group in groups)
        results = map_in_order(pack_shard, units, jobs)
    else:
        results = map_in_order(index_shard, inputs, jobs)
    tally, shards = Tally(), []
    with output.claimed(), contextlib.closing(results):
        for number, (file, entries, problems) in enumerate(
            results if packing else _unique(results)
        ):
            if entries:
                shards.append(index.Shard.summarise(file, output.table(number), entries))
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
