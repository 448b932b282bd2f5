"""A corpus to a Kaldi table of features."""

import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from harken import files
from harken.corpus.clips import ClipLoader
from harken.corpus.extraction import Extracted, Extractor
from harken.corpus.journal import journal_in
from harken.corpus.kaldi_output import FolderWriter, as_key
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import in_groups, map_in_order
from harken.corpus.tally import MAX_SKIPPED, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import ConfigError, DataError
from harken.kaldi import DataFolder, TableWriter, specifiers

_log = logging.getLogger(__name__)
_UNIT_UTTERANCES = 100
_AUTOMATIC_COMPRESSION = 1


def write_features(
    corpus: Corpus,
    out: str | os.PathLike[str],
    kind: str | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
    add_pitch: bool = False,
    compress: bool = False,
    overwrite: bool = True,
    jobs: int | None = None,
    ray: str | None = None,
    max_skipped: float = MAX_SKIPPED,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> Tally:
    """Compute every utterance's features. The bytes written do not depend on `jobs` or `ray`.

    The same call goes on where one that was cut off has stopped, unless it writes to a pipe.

    Args:
        out: a wspecifier; or a folder, which becomes a data directory with `feats.scp` and
            `cmvn.scp`. It is new, or the corpus itself.
        kind: fbank, mfcc, spectrogram or pitch. None: the one in the name of `config`, or fbank.
        config: a Kaldi `.conf` file. `options` go over it.
        overwrite: whether a wspecifier's files may replace those that an earlier call wrote.
        on_progress: is given the number of utterances read so far.
    """
    out, method = os.fspath(out), _AUTOMATIC_COMPRESSION if compress else None
    if not specifiers.is_specifier(out) and (
        out.endswith((".ark", ".scp", ".gz")) or "=" in Path(out).name
    ):
        raise ConfigError(
            f"{out} is neither a wspecifier nor a likely folder. After the corpus, write one such "
            "as ark,scp:feats.ark,feats.scp or data/train."
        )
    extractor = Extractor.configure(
        kind, Path(config) if config else None, options or {}, add_pitch
    )
    is_table, is_folder = specifiers.is_specifier(out), Path(corpus, "wav.scp").is_file()
    tally, keys = Tally(), set()
    with files.Outputs("features", [corpus, config], overwrite or not is_table) as stack:
        if is_table:
            work = _claim_table(out, stack)
        else:
            original = DataFolder.read(corpus, strict=False) if is_folder else None
            folder = FolderWriter(Path(out), original, extractor.kind, stack)
            work = folder.work
        rate, items = _first_rate(scan(corpus, allow_commands, need_text=False))
        extractor = extractor.at_rate(rate)
        warps = _warps(Path(corpus)) if is_folder else {}
        if warps and "vtln_warp" in extractor.options:
            raise ConfigError(
                f"{corpus} has its own spk2warp or utt2warp. Remove that, or vtln_warp."
            )
        _log.info("Computing %s", extractor.describe())
        units = (
            (number, group, {item.id: warps[item.id] for item in group if item.id in warps})
            for number, group in enumerate(in_groups(items, _UNIT_UTTERANCES))
        )
        journal = stack.enter_context(journal_in(work))
        if is_table:
            table = TableWriter(out, compression_method=method, allow_commands=allow_commands)
            writer: TableWriter | FolderWriter = stack.enter_context(table)
        else:
            writer = stack.enter_context(folder.writing(extractor, method))
        results = map_in_order(
            functools.partial(extractor.extract_all, journal),
            units,
            jobs,
            ray,
            shared=[corpus, journal.folder or "."],
        )
        for result in itertools.chain.from_iterable(
            stack.enter_context(contextlib.closing(results))
        ):
            if isinstance(result, Problem):
                tally.problems.append(result)
            elif (key := as_key(result.utterance.id)) in keys:
                detail = f"without its spaces it is {key!r}, like another. Rename one."
                tally.problems.append(Problem(result.utterance.id, "duplicate id", detail))
            else:
                _write(writer, key, result)
                keys.add(key)
                tally.used += 1
            if on_progress:
                on_progress(tally.read)
        tally.check(corpus, max_skipped, "--max-skipped")
    return tally


def _claim_table(wspecifier: str, outputs: files.Outputs) -> Path | None:
    """Gives a work folder, unless the table goes to a pipe."""
    archive, script, *_ = specifiers.parse(wspecifier, writing=True)
    if archive is not None:
        works = [outputs.file(Path(name)) for name in (archive, script) if _is_path(name) and name]
        return next(filter(None, works), None)
    # A script alone is read: it names a file for each utterance.
    if not (_is_path(script) and script and Path(script).is_file()):
        raise ConfigError(f"{wspecifier} needs a file that lists the targets. Or write to ark,scp.")
    work = outputs.lock(Path(script), is_folder=False)
    for _, _, target in files.read_keyed_lines(Path(script)):
        if _is_path(target):
            outputs.claim(Path(target))
    return work


def _is_path(name: str | None) -> bool:
    return name not in (None, "", "-") and not str(name).startswith("|")


def _write(writer: TableWriter | FolderWriter, key: str, extracted: Extracted) -> None:
    if isinstance(writer, TableWriter):
        writer.write(key, extracted.features)
    else:
        writer.write(key, extracted)


def _first_rate(items: Iterator[Utterance | Problem]) -> tuple[int, Iterator[Utterance | Problem]]:
    """That of the first readable recording, and all the items again."""
    seen = []
    for item in items:
        seen.append(item)
        if isinstance(item, Utterance) and not isinstance(clip := ClipLoader().load(item), Problem):
            return clip.rate, itertools.chain(seen, items)
    return 16000, iter(seen)  # nothing will be computed, and the tally says why


def _warps(folder: Path) -> dict[str, float]:
    """Each utterance's VTLN factor, which Kaldi's scripts take from these tables unasked."""
    if not any((folder / name).exists() for name in ("spk2warp", "utt2warp")):
        return {}
    data = DataFolder.read(folder, strict=False)
    name = "spk2warp" if "spk2warp" in data.tables else "utt2warp"
    warps = {}
    for id in data.utterances:
        key = data.speaker(id) if name == "spk2warp" else id
        try:
            warps[id] = float(data.tables[name][key])
        except (KeyError, ValueError):
            raise DataError(f"{folder / name} has no number for {key!r}. Add one.") from None
    return warps
