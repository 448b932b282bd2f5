"""`prepare` and `features`."""

import enum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from harken.cli import flags
from harken.cli.output import note, progress, result
from harken.redaction import redacted


class Kind(enum.StrEnum):
    fbank = "fbank"
    mfcc = "mfcc"
    spectrogram = "spectrogram"
    pitch = "pitch"


def prepare(
    corpus: flags.Corpus,
    out: Annotated[str, Argument(help="A new or empty folder, or a URL, for the shards.")],
    jobs: flags.Jobs = None,
    ray: flags.Ray = None,
    split: Annotated[
        str | None,
        Option(
            metavar="TRAIN,DEV,TEST",
            help="Shares such as 90,5,5, for three sets with no speaker in common.",
        ),
    ] = None,
    column: flags.Columns = None,
    shard_size: Annotated[
        int | None, Option(min=1, help="The most utterances in a shard. [default: 500]")
    ] = None,
    repack: Annotated[
        bool, Option("--repack", help="Copy tar shards instead of indexing them where they are.")
    ] = False,
    features: Annotated[
        bool, Option("--features", help="Pack a data directory's feats.scp, for u2_kaldi.")
    ] = False,
    max_skipped: flags.MaxSkipped = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Check a corpus and pack it into tar shards with an index.

    Example: harken prepare train.jsonl shards/train
    """
    from harken.corpus import preparation
    from harken.corpus.tally import SKIPPED_FILE, describe_problems

    try:
        shares = [float(each) for each in split.split(",")] if split else None
    except ValueError:
        raise BadParameter("--split is three numbers, as in 90,5,5.") from None
    options = flags.given(
        jobs=jobs,
        ray=ray,
        split=shares,
        shard_size=shard_size,
        max_skipped=max_skipped,
        repack=repack,
    )
    with progress("Packing") as advance:
        tally = preparation.prepare(
            corpus,
            out,
            features=features,
            columns=flags.columns_of(column),
            allow_commands=allow_commands,
            on_progress=advance,
            **options,
        )
    result(f"{redacted(out)}: {tally.counts()}")
    place = f"{redacted(out)}/{'*/' * bool(split)}{SKIPPED_FILE}"
    if tally.problems:
        note(f"{describe_problems(tally.problems)}\nAll of them are listed in {place}.")


def features(
    corpus: flags.Corpus,
    out: Annotated[
        str,
        Argument(
            metavar="WSPECIFIER|FOLDER",
            help="Such as ark,scp:feats.ark,feats.scp or ark,t:-. A folder becomes a Kaldi data "
            "directory with feats.scp and cmvn.scp; it is new, or the corpus itself.",
        ),
    ],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as num_mel_bins=80.")
    ] = None,
    kind: Annotated[
        Kind | None, Option(help="[default: the one in the configuration's name, or fbank]")
    ] = None,
    config: Annotated[Path | None, Option(help="A Kaldi file such as conf/mfcc.conf.")] = None,
    add_pitch: Annotated[
        bool, Option("--add-pitch", help="Append three pitch features, as make_mfcc_pitch.sh does.")
    ] = False,
    compress: Annotated[
        bool, Option("--compress", help="Store a byte for each value, as Kaldi's recipes do.")
    ] = False,
    overwrite: flags.Overwrite = False,
    jobs: flags.Jobs = None,
    ray: flags.Ray = None,
    max_skipped: flags.MaxSkipped = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Compute Kaldi's features of a corpus, which needs no transcripts, and write ark and scp.

    Example: harken features data/train ark,scp:feats.ark,feats.scp --config conf/mfcc.conf
    """
    from harken.corpus import write_features
    from harken.corpus.tally import describe_problems
    from harken.settings import parse_flat_overrides

    with flags.using_columns(column, corpus), progress("Computing") as advance:
        tally = write_features(
            corpus,
            out,
            kind and kind.value,
            config=config,
            options=parse_flat_overrides(settings or []),
            add_pitch=add_pitch,
            compress=compress,
            overwrite=overwrite,
            allow_commands=allow_commands,
            on_progress=advance,
            **flags.given(jobs=jobs, ray=ray, max_skipped=max_skipped),
        )
    note(f"{out}: {tally.counts()}")
    if tally.problems:
        note(describe_problems(tally.problems, len(tally.problems)))
