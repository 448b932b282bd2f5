"""Writing the features of a corpus as a Kaldi table or data directory."""

import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from more_itertools import chunked

from harken import files
from harken.corpus.clips import ClipLoader
from harken.corpus.extraction import Extractor
from harken.corpus.journal import journal_in
from harken.corpus.kaldi_output import FolderWriter, as_key
from harken.corpus.layouts import Corpus, scan
from harken.corpus.pool import map_in_order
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
    """Compute Kaldi's features for each utterance of `corpus`, and write them to `out`.

    The bytes written do not depend on `jobs` or `ray`. If a call is interrupted, the same call
    resumes it, unless it writes to a pipe. The arguments not listed here are those of `prepare`.

    Args:
        out: a wspecifier, or a folder that becomes a data directory with `feats.scp` and
            `cmvn.scp`. The folder must be new, or be the corpus itself.
        kind: fbank, mfcc, spectrogram or pitch; by default the one in `config`'s name, or fbank.
        config: a Kaldi `.conf` file.
        options: Kaldi's options, such as `{"num_mel_bins": 80}`. They override `config`.
        add_pitch: append three pitch features to each frame.
        compress: store Kaldi's compressed matrices, of about a byte for each value.
        overwrite: whether a wspecifier's files may replace those that an earlier call wrote.
    """
    out = os.fspath(out)
    is_table = specifiers.is_specifier(out)
    if not is_table and (out.endswith((".ark", ".scp", ".gz")) or "=" in Path(out).name):
        raise ConfigError(
            f"{out} is neither a wspecifier nor a likely folder. After the corpus, write one such "
            "as ark,scp:feats.ark,feats.scp or data/train."
        )
    config_path = Path(config) if config else None
    extractor = Extractor.configure(kind, config_path, options or {}, add_pitch)
    method = _AUTOMATIC_COMPRESSION if compress else None
    is_data_folder = Path(corpus, "wav.scp").is_file()
    tally, keys = Tally(), set()
    with files.Outputs("features", [corpus, config], overwrite or not is_table) as outputs:
        if is_table:
            work = _claim_table(out, outputs)
        else:
            original = DataFolder.read(corpus, strict=False) if is_data_folder else None
            folder = FolderWriter(Path(out), original, extractor.kind, outputs)
            work = folder.work
        rate, items = _first_rate(scan(corpus, allow_commands, need_text=False))
        extractor = extractor.at_rate(rate)
        warps = _warps(Path(corpus)) if is_data_folder else {}
        if warps and "vtln_warp" in extractor.options:
            raise ConfigError(
                f"{corpus} has its own spk2warp or utt2warp. Remove that, or vtln_warp."
            )
        _log.info("Computing %s", extractor.describe())
        units = (
            (number, group, {item.id: warps[item.id] for item in group if item.id in warps})
            for number, group in enumerate(chunked(items, _UNIT_UTTERANCES))
        )
        journal = outputs.enter_context(journal_in(work))
        if is_table:
            table = TableWriter(out, compression_method=method, allow_commands=allow_commands)
            writer: TableWriter | FolderWriter = outputs.enter_context(table)
        else:
            writer = outputs.enter_context(folder.writing(extractor, method))
        extract = functools.partial(extractor.extract_all, journal)
        results = map_in_order(extract, units, jobs, ray, shared=[corpus, journal.folder or "."])
        outputs.enter_context(contextlib.closing(results))
        for result in itertools.chain.from_iterable(results):
            if isinstance(result, Problem):
                tally.problems.append(result)
            elif (key := as_key(result.utterance.id)) in keys:
                detail = f"without its spaces it is {key!r}, like another. Rename one."
                tally.problems.append(Problem(result.utterance.id, "duplicate id", detail))
            else:
                if isinstance(writer, TableWriter):
                    writer.write(key, result.features)
                else:
                    writer.write(key, result)
                keys.add(key)
                tally.used += 1
            if on_progress:
                on_progress(tally.read)
        tally.check(corpus, max_skipped, "--max-skipped")
    return tally


def _claim_table(wspecifier: str, outputs: files.Outputs) -> Path | None:
    """Claim the table's files. Returns a work folder, or None if the table goes to a pipe."""
    archive, script, *_ = specifiers.parse(wspecifier, writing=True)
    if archive is not None:
        paths = [Path(name) for name in (archive, script) if name and _is_path(name)]
        work_folders = [outputs.file(path) for path in paths]
        return next(filter(None, work_folders), None)
    # Without an archive, the script is an input that names a target file for each utterance.
    if not (script and _is_path(script) and Path(script).is_file()):
        raise ConfigError(f"{wspecifier} needs a file that lists the targets. Or write to ark,scp.")
    work = outputs.lock(Path(script), is_folder=False)
    for _, _, target in files.read_keyed_lines(Path(script)):
        if _is_path(target):
            outputs.claim(Path(target))
    return work


def _is_path(name: str) -> bool:
    return name not in ("", "-") and not name.startswith("|")


def _first_rate(items: Iterator[Utterance | Problem]) -> tuple[int, Iterator[Utterance | Problem]]:
    """The sample rate of the first readable recording, and an iterator over all the items."""
    consumed = []
    for item in items:
        consumed.append(item)
        if isinstance(item, Utterance) and not isinstance(clip := ClipLoader().load(item), Problem):
            return clip.rate, itertools.chain(consumed, items)
    return 16000, iter(consumed)  # nothing will be computed, and the tally says why


def _warps(folder: Path) -> dict[str, float]:
    """Each utterance's VTLN warp factor. Kaldi's scripts also use these tables if they exist."""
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
