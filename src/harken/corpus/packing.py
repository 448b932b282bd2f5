"""Packing a corpus into shards."""

import contextlib
import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from harken import files
from harken.corpus.clips import Clip, ClipLoader
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import MAX_SKIPPED, SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import DataError
from harken.shards.index import UNFINISHED_FILE, Entry, Shard, write_index
from harken.shards.tar import SampleWriter, member_key

SHARD_UTTERANCES = 500


def prepare(
    corpus: Corpus,
    out: Corpus,
    *,
    jobs: int | None = None,
    shard_size: int = SHARD_UTTERANCES,
    max_skipped: float = MAX_SKIPPED,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> Tally:
    """Check every utterance of `corpus` and pack the good ones into the new folder `out`.

    Args:
        jobs: processes; None uses every core. The bytes written do not depend on it.
        shard_size: the most utterances in a shard.
        max_skipped: the share of bad utterances above which no index is written.
        on_progress: is given the number of utterances read so far.
    """
    folder = Path(out)
    groups = in_groups(scan(corpus, allow_commands), shard_size)
    units = ((folder / f"shard-{number:06}.tar", group) for number, group in enumerate(groups))
    tally, shards = Tally(), []
    with files.locked(folder), _claimed(folder):
        for shard, problems in map_in_order(_pack, units, jobs):
            shards += [shard] if shard else []
            tally.used += shard.utterances if shard else 0
            tally.problems += problems
            if on_progress:
                on_progress(tally.read)
        tally.write(folder / SKIPPED_FILE)
        tally.check(corpus, max_skipped, "--max-skipped (in training, data.max_skipped)")
        write_index(folder, shards)
    return tally


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    marker = folder / UNFINISHED_FILE
    if marker.exists():
        for pattern in ("shard-*.tar", "shard-*.jsonl", ".*.partial"):
            for leftover in folder.glob(pattern):
                leftover.unlink()
    elif not files.is_empty(folder):
        raise DataError(f"{folder} is not empty. Remove it, or choose another folder.")
    marker.touch()
    yield
    marker.unlink()


def _pack(unit: tuple[Path, list[Utterance | Problem]]) -> tuple[Shard | None, list[Problem]]:
    path, items = unit
    by_recording: dict[object, list[Utterance | Problem]] = {}
    for item in items:
        by_recording.setdefault(item.source if isinstance(item, Utterance) else item, []).append(
            item
        )
    entries, problems = [], []
    with files.atomic_write(path) as stream:
        writer = SampleWriter(stream)
        for loaded in ClipLoader().load_all(itertools.chain.from_iterable(by_recording.values())):
            if isinstance(loaded, Problem):
                problems.append(loaded)
            else:
                entries.append(_write(writer, *loaded))
        checksum = writer.finish()
    if not entries:
        path.unlink()
        return None, problems
    shard = Shard.summarise(path, writer.size, checksum, entries)
    shard.write_table(entries)
    return shard, problems


def _write(writer: SampleWriter, utterance: Utterance, clip: Clip) -> Entry:
    id, text, speaker = utterance.id, utterance.text, utterance.speaker
    suffix, audio = clip.as_file()
    about = json.dumps({"id": id, "speaker": speaker, "duration": clip.duration})
    fields = {suffix: audio, "txt": text.encode(), "json": about.encode()}
    offset = writer.write(member_key(id), fields)[suffix]
    return Entry(id, text, speaker, clip.duration, clip.rate, offset, len(audio), zlib.crc32(audio))
