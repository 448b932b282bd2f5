"""`segment`, and the summary that it prints."""

import shlex
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import decode_options, input_files, with_decoding_flags
from harken.cli.output import audio_progress, note, result
from harken.errors import DataError

_KEPT = "Kept {count:,} utterances: {minutes:.1f} minutes, {words:,} words"
_LABELLED = "  {count:,} of them ({minutes:.1f} minutes) had no transcript, and are model-labelled"
_DROPPED = "Dropped as {}: {minutes:.1f} minutes and {words:,} written words (passages: {count:,})"


@with_decoding_flags
def segment(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] CORPUS",
            help="A folder of long recordings, each perhaps beside a .txt, .srt or .vtt file, or "
            "any other corpus. A model may come first; without one, the default model is used.",
        ),
    ],
    out: Annotated[Path, Option(help="The folder for manifest.jsonl and report.html.")],
    decoding: dict[str, Any] | None = None,
    column: flags.Columns = None,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    jobs: flags.ModelJobs = None,
    ray: flags.Ray = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Cut long recordings into utterances to train on.

    A model transcribes each recording, and an approximate transcript is matched to its words. A
    recording without a transcript keeps the model's words.

    Example: harken segment recordings --out corpus
    """
    from harken.corpus.tally import describe_problems
    from harken.evaluation import segmentation
    from harken.evaluation.bulk import Transcriber

    if len(arguments) > 2:
        raise BadParameter("Give one corpus, such as the folder of the recordings.")
    model = arguments[0] if len(arguments) == 2 else None
    corpus = arguments[-1]
    transcriber = Transcriber(model, device, decode_options(decoding), allow_commands, jobs, ray)
    with (
        flags.using_columns(column, corpus),
        files.Outputs("segment", [corpus, *input_files(decoding)], overwrite) as outputs,
        audio_progress(None) as advance,
    ):
        outcome = segmentation.segment_corpus(transcriber, corpus, out, outputs, advance)
    problems = describe_problems(outcome.tally.problems, len(outcome.tally.problems))
    note(f"Recordings: {outcome.tally.counts()}\n{problems}".rstrip())
    result(dumps(outcome.summary()) if json else _describe(outcome.summary()))
    if not outcome.kept:
        raise DataError(f"Nothing of {corpus} was kept. {out / segmentation.PAGE} shows why.")
    manifest = shlex.quote(str(out / segmentation.MANIFEST))
    note(f"Listen in {out / segmentation.PAGE}. To train on it, give --train {manifest}")


def _describe(summary: dict[str, Any]) -> str:
    lines = [_KEPT.format(**summary["kept"])]
    if summary["model_labelled"]["count"]:
        lines.append(_LABELLED.format(**summary["model_labelled"]))
    lines += [_DROPPED.format(reason, **counts) for reason, counts in summary["dropped"].items()]
    return "\n".join(lines)
