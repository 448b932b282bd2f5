"""The commands that make files from a corpus without a model: `prepare`, `features` and `lm`."""

import itertools
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from harken import files
from harken.cli import flags
from harken.cli.output import note, progress, result
from harken.redaction import redacted


def prepare(
    corpus: flags.Corpus,
    out: Annotated[str, Argument(help="A new or empty folder, or a URL, for the shards.")],
    jobs: flags.Jobs = None,
    ray: flags.Ray = None,
    split: Annotated[
        str | None,
        Option(
            metavar="TRAIN,DEV,TEST",
            help="Split the corpus in these shares, such as 90,5,5, with no speaker in two sets.",
        ),
    ] = None,
    column: flags.Columns = None,
    shard_size: Annotated[
        int | None, Option(min=1, help="The most utterances in one shard. [default: 500]")
    ] = None,
    repack: Annotated[
        bool, Option("--repack", help="Copy tar shards instead of indexing them where they are.")
    ] = False,
    features: Annotated[
        bool, Option("--features", help="Pack a Kaldi directory's feats.scp instead of its audio.")
    ] = False,
    max_skipped: flags.MaxSkipped = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Check a corpus and pack it into tar shards with an index.

    `harken train` does this itself. Do it beforehand to share the shards between several runs.

    Example: harken prepare train.jsonl shards/train
    """
    from harken.corpus import preparation
    from harken.corpus.tally import SKIPPED_FILE, describe_problems

    try:
        shares = [float(each) for each in split.split(",")] if split else None
    except ValueError:
        raise BadParameter("--split is three numbers, as in 90,5,5.") from None
    options = flags.specified(jobs=jobs, ray=ray, shard_size=shard_size, max_skipped=max_skipped)
    with progress("Packing") as advance:
        tally = preparation.prepare(
            corpus,
            out,
            split=shares,
            repack=repack,
            features=features,
            columns=flags.parse_columns(column),
            allow_commands=allow_commands,
            on_progress=advance,
            **options,
        )
    result(f"{redacted(out)}: {tally.counts()}")
    if tally.problems:
        place = f"{redacted(out)}/{'*/' if split else ''}{SKIPPED_FILE}"
        note(f"{describe_problems(tally.problems)}\nAll of them are listed in {place}.")


def features(
    corpus: flags.Corpus,
    out: Annotated[
        str,
        Argument(
            metavar="WSPECIFIER|FOLDER",
            help="Where to write: a Kaldi table such as ark,scp:feats.ark,feats.scp, or a folder, "
            "which becomes a Kaldi data directory. The folder must be new, or the corpus itself.",
        ),
    ],
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...", help="Kaldi's feature options, such as num_mel_bins=80."
        ),
    ] = None,
    kind: Annotated[
        Literal["fbank", "mfcc", "spectrogram", "pitch"] | None,
        Option(help="The kind of features. [default: from the name of --config, or fbank]"),
    ] = None,
    config: Annotated[
        Path | None, Option(help="A file of Kaldi's options, such as mfcc.conf.")
    ] = None,
    add_pitch: Annotated[
        bool, Option("--add-pitch", help="Append three pitch features, as make_mfcc_pitch.sh does.")
    ] = False,
    compress: Annotated[
        bool, Option("--compress", help="Store one byte for each value, as Kaldi's recipes do.")
    ] = False,
    overwrite: flags.Overwrite = False,
    jobs: flags.Jobs = None,
    ray: flags.Ray = None,
    max_skipped: flags.MaxSkipped = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Compute Kaldi's features of a corpus.

    The corpus needs no transcripts. The features are written as ark and scp files.

    Example: harken features data/train ark,scp:feats.ark,feats.scp --config conf/mfcc.conf
    """
    from harken.corpus import write_features
    from harken.corpus.tally import describe_problems
    from harken.settings import parse_flat_overrides

    with flags.using_columns(column, corpus), progress("Computing") as advance:
        tally = write_features(
            corpus,
            out,
            kind,
            config=config,
            options=parse_flat_overrides(settings or []),
            add_pitch=add_pitch,
            compress=compress,
            overwrite=overwrite,
            allow_commands=allow_commands,
            on_progress=advance,
            **flags.specified(jobs=jobs, ray=ray, max_skipped=max_skipped),
        )
    note(f"{out}: {tally.counts()}")
    if tally.problems:
        note(describe_problems(tally.problems, len(tally.problems)))


def lm(
    text: Annotated[
        str,
        Argument(help="A file with a sentence on each line, a corpus, or an ARPA file to prune."),
    ],
    out: Annotated[Path, Argument(help="The ARPA file to write; gzipped if it ends in .gz.")],
    order: Annotated[
        int, Option(min=1, max=10, help="The number of words in the longest n-grams.")
    ] = 3,
    characters: Annotated[
        bool, Option("--characters", help="Take each character as a word, as for Chinese.")
    ] = False,
    prune: Annotated[
        int | None,
        Option(min=1, metavar="COUNT", help="Keep only this many n-grams, the most useful ones."),
    ] = None,
    overwrite: flags.Overwrite = False,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Estimate an n-gram language model from text.

    Give the resulting file to `--lm` of any command that decodes.

    Example: harken lm sentences.txt lm.arpa
    """
    from harken.corpus.sentences import read_sentences
    from harken.text import estimate_ngrams, read_arpa, write_arpa
    from harken.text.arpa import is_arpa
    from harken.text.pruning import prune_ngrams

    with flags.using_columns(column, text), files.Outputs("lm", [text], overwrite) as outputs:
        outputs.file(out)
        if is_arpa(Path(text)):
            model = read_arpa(text)
        else:
            sentences = read_sentences(text, allow_commands)
            model = estimate_ngrams(map(" ".join, sentences) if characters else sentences, order)
        if prune:
            model = prune_ngrams(model, prune)
        write_arpa(model, out)
    ranges = enumerate(itertools.pairwise(model.ends), 1)
    result(f"{out}: " + ", ".join(f"{end - start:,} {n}-grams" for n, (start, end) in ranges))
