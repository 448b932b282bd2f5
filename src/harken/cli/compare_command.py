"""`compare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import files_of, options_of, with_decoding_flags
from harken.cli.output import note, result, result_json


@with_decoding_flags
def compare(
    corpus: flags.Corpus,
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Two models or more.")],
    decoding: dict[str, Any] | None = None,
    normalize: flags.Normalize = "auto",
    replace: flags.Replace = None,
    column: flags.Columns = None,
    out: Annotated[Path | None, Option(help="A folder for report.html.")] = None,
    audio: flags.Audio = "0",
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    device: flags.Device = None,
    max_skipped: flags.MaxSkippedInTests = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Test several models on one corpus, and tell whether their differences are luck.

    Example: harken compare test.jsonl nvidia/parakeet-tdt-0.6b-v3 tuned --out comparison
    """
    from harken.evaluation.comparison import PAGE, compare_models

    sounds = flags.audio_of(audio)
    if len(models) < 2:
        raise BadParameter("Give the corpus and then two models or more. `harken test` takes one.")
    with (
        flags.using_columns(column, corpus),
        files.Outputs("compare", [corpus, replace, *files_of(decoding)], overwrite) as outputs,
    ):
        if out:
            outputs.folder(out, [PAGE])
        limits = flags.given(max_skipped=max_skipped, allow_commands=allow_commands)
        comparison = compare_models(
            corpus,
            models,
            options_of(decoding),
            device,
            normalize=normalize,
            replacements=replace,
            **limits,
        )
        if out:
            comparison.write_page(out / PAGE, sounds)
    note(comparison.contestants[0].evaluation.tally.describe())
    if json:
        result_json(comparison.summary)
    else:
        method = "{rule}; a difference is tested by redrawing whole {redrawn}"
        result(f"{_in_columns(comparison.table())}\n{method.format(**comparison.summary)}")
    if out:
        note(f"Open {out / PAGE} in a browser.")


def _in_columns(rows: list[list[str]]) -> str:
    first, *middle, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, figures, middle), verdict])
        for name, *figures, verdict in rows
    )
