"""`segment`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import files_of, options_of, with_decoding_flags
from harken.cli.output import audio_progress, note, result, result_json
from harken.errors import DataError


@with_decoding_flags
def segment(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] CORPUS",
            help="A folder of long recordings, each perhaps beside its .txt, .srt or .vtt; or any "
            "other corpus. Without a model, the default one listens.",
        ),
    ],
    out: Annotated[Path, Option(help="A folder for manifest.jsonl and report.html.")],
    decoding: dict[str, Any] | None = None,
    column: flags.Columns = None,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    jobs: flags.ModelJobs = None,
    ray: flags.Ray = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Cut long recordings, with loose transcripts or none, into utterances to train on.

    Example: harken segment recordings --out corpus
    """
    from harken.corpus.tally import describe_problems
    from harken.evaluation import segmentation
    from harken.evaluation.bulk import Transcriber

    if len(arguments) > 2:
        raise BadParameter("Give one corpus, such as the folder of the recordings.")
    model, corpus = [None, *arguments][-2], arguments[-1]
    transcriber = Transcriber(model, device, options_of(decoding), allow_commands, jobs, ray)
    with (
        flags.using_columns(column, corpus),
        files.Outputs("segment", [corpus, *files_of(decoding)], overwrite) as outputs,
        audio_progress(None) as advance,
    ):
        found = segmentation.segment_corpus(transcriber, corpus, out, outputs, advance)
    problems = describe_problems(found.tally.problems, len(found.tally.problems))
    note(f"Recordings: {found.tally.counts()}\n{problems}".rstrip())
    if json:
        result_json(found.summary())
    else:
        result(_describe(found.summary()))
    if not found.kept:
        raise DataError(f"Nothing of {corpus} was kept. {out / segmentation.PAGE} shows why.")
    manifest = shlex.quote(str(out / segmentation.MANIFEST))
    note(f"Listen in {out / segmentation.PAGE}. To train on it, give --train {manifest}")


def _describe(summary: dict[str, Any]) -> str:
    lines = [
        "Kept {count:,} utterances: {minutes:.1f} minutes, {words:,} words".format(
            **summary["kept"]
        )
    ]
    if summary["model_labelled"]["count"]:
        own = (
            "  {count:,} of them ({minutes:.1f} minutes) had no transcript, and are model-labelled"
        )
        lines.append(own.format(**summary["model_labelled"]))
    dropped = (
        "Dropped as {}: {minutes:.1f} minutes and {words:,} written words (passages: {count:,})"
    )
    return "\n".join(
        [*lines, *(dropped.format(key, **own) for key, own in summary["dropped"].items())]
    )
