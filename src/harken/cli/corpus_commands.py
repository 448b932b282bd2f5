"""`inspect` and `prepare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harken.cli import flags
from harken.cli.output import note, progress, result, result_json

_SHOWN_CHARACTERS = 120


def inspect(
    path: Annotated[str, Argument(metavar="CORPUS|MODEL", help="A corpus, or a model folder.")],
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """List a corpus's hours, speakers, durations and problems, or describe a model.

    Example: harken inspect train.jsonl
    """
    from harken import corpus
    from harken.models.folder import describe_model, is_model

    if is_model(Path(path)):
        facts = describe_model(path)
        text = _table({name.replace("_", " "): value for name, value in facts.items()})
    else:
        with progress("Reading") as advance:
            facts = corpus.inspect(
                path, jobs=jobs, allow_commands=allow_commands, on_progress=advance
            )
        text = _describe_corpus(facts)
    if json:
        result_json(facts)
    else:
        result(text)


def _table(rows: dict[str, Any]) -> str:
    return "\n".join(f"{name:14}{value}" for name, value in rows.items())


def _describe_corpus(facts: dict[str, Any]) -> str:
    from harken.corpus.tally import Problem, describe_problems

    problems, characters = [Problem(**each) for each in facts["problems"]], facts["characters"]
    rows = {
        "utterances": f"{facts['utterances']:,} usable of {facts['read']:,}",
        "hours": f"{facts['hours']:.2f} ({60 * facts['hours']:,.1f} minutes)",
        "speakers": facts["speakers"] or "not given",
        "seconds": ", ".join(f"{name} {value:.2f}" for name, value in facts["durations"].items()),
        "sample rates": ", ".join(
            f"{rate} Hz ({n:,})" for rate, n in facts["sample_rates"].items()
        ),
        "words": f"{facts['words']:,}, of which {facts['distinct_words']:,} differ",
        "characters": f"{len(characters):,}: {characters[:_SHOWN_CHARACTERS]}",
        "problems": len(problems) or "none",
    }
    return f"{_table(rows)}\n{describe_problems(problems, len(problems))}".rstrip()


def prepare(
    corpus: flags.Corpus,
    out: Annotated[str, Argument(help="A new or empty folder, or a URL, for the shards.")],
    jobs: flags.Jobs = None,
    shard_size: Annotated[
        int | None, Option(min=1, help="The most utterances in a shard. [default: 500]")
    ] = None,
    repack: Annotated[
        bool, Option("--repack", help="Copy tar shards instead of indexing them where they are.")
    ] = False,
    max_skipped: flags.MaxSkipped = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Check a corpus and pack it into tar shards with an index.

    Example: harken prepare train.jsonl shards/train
    """
    from harken.corpus import preparation
    from harken.corpus.tally import SKIPPED_FILE, describe_problems

    options = flags.given(jobs=jobs, shard_size=shard_size, max_skipped=max_skipped, repack=repack)
    with progress("Packing") as advance:
        tally = preparation.prepare(
            corpus, out, allow_commands=allow_commands, on_progress=advance, **options
        )
    result(f"{out}: {tally.counts()}")
    if tally.problems:
        note(
            f"{describe_problems(tally.problems)}\nAll of them are listed in {out}/{SKIPPED_FILE}."
        )
