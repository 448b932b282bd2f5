"""`inspect`, and the text that it prints for a corpus or a model."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from harken.cli import flags
from harken.cli.output import progress, result

_MAX_CHARACTERS, _MAX_PROBLEMS = 120, 20


def inspect(
    path: Annotated[
        str, Argument(metavar="CORPUS|MODEL", help="A corpus, a model folder or a Kaldi network.")
    ],
    json: flags.Json = False,
    html: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write a web page about the corpus, with charts and audio samples."
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
    column: flags.Columns = None,
    jobs: flags.Jobs = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Describe a corpus and list its problems, or describe a model.

    For a corpus, it decodes every recording and prints the hours, speakers and durations.

    Example: harken inspect train.jsonl --html train.html
    """
    from harken import corpus
    from harken.kaldi.nnet import is_nnet
    from harken.models.folder import describe_model, is_model
    from harken.models.opening import open_model, toolkit_of

    local = Path(path)
    is_model_folder = is_model(local) or (local.suffix != ".mdl" and toolkit_of(local))
    if html and (is_model_folder or is_nnet(local)):
        raise BadParameter("--html is for a corpus, and this is a model.")
    if is_model_folder:
        summary = describe_model(open_model(path, allow_commands))
        rows = {
            name.replace("_", " "): ", ".join(value) if isinstance(value, list) else value
            for name, value in summary.items()
            if value
        }
        text = _format_rows(rows)
    elif is_nnet(local):
        from harken.kaldi.nnet.summary import describe_nnet

        summary = describe_nnet(path)
        text = _describe_nnet(summary)
    else:
        with progress("Reading") as advance:
            summary = corpus.inspect(
                path,
                html=html,
                overwrite=overwrite,
                columns=flags.parse_columns(column),
                jobs=jobs,
                allow_commands=allow_commands,
                on_progress=advance,
            )
        text = _describe_corpus(summary)
    result(dumps(summary) if json else text)


def _format_rows(rows: dict[str, Any]) -> str:
    return "\n".join(f"{name:14}{value}" for name, value in rows.items())


def _describe_corpus(summary: dict[str, Any]) -> str:
    from harken.corpus.tally import Problem, describe_problems

    problems = [Problem(**each) for each in summary["problems"]]
    characters = summary["characters"]
    rare = [each["character"] for each in summary["rare_characters"]]
    rates = [f"{rate} Hz ({count:,})" for rate, count in summary["sample_rates"].items()]
    rows = {
        "utterances": f"{summary['utterances']:,} usable of {summary['read']:,}",
        "hours": f"{summary['hours']:.2f} ({60 * summary['hours']:,.1f} minutes)",
        "speakers": summary["speakers"] or "not given",
        "seconds": ", ".join(f"{key} {value:.2f}" for key, value in summary["durations"].items()),
        "sample rates": ", ".join(rates),
        "words": f"{summary['words']:,}, of which {summary['distinct_words']:,} differ",
        "characters": f"{len(characters):,}: {characters[:_MAX_CHARACTERS]}",
        "rare": " ".join(rare[:_MAX_CHARACTERS]) or "none",
        "problems": len(problems) or "none",
    }
    parts = [_format_rows(rows), describe_problems(problems, _MAX_PROBLEMS)]
    if warnings := [Problem(**each) for each in summary["warnings"]]:
        parts.append(_format_rows({"warnings": f"{len(warnings):,}, which are kept"}))
        parts.append(describe_problems(warnings))
    if len(problems) > _MAX_PROBLEMS:
        parts.append("--json lists them all.")
    return "\n".join(filter(None, parts))


def _describe_nnet(summary: dict[str, Any]) -> str:
    def dims(nodes: dict[str, int]) -> str:
        return ", ".join(f"{name} {dim}" for name, dim in nodes.items())

    priors = "with priors" if summary.get("priors") else "without priors"
    rows = {
        "format": summary["format"] + (", recurrent" if summary["recurrent"] else ""),
        "inputs": dims(summary["inputs"]),
        "outputs": dims(summary["outputs"]),
        "context": "{left_context} frames left, {right_context} right".format(**summary),
        "size": f"{summary['parameters']:,} parameters, {summary['bytes'] / 1e6:,.2f} MB",
        "pdfs": f"{summary['pdfs']:,}, {priors}" if summary["pdfs"] else "no transition model",
    }
    heading = {"name": "node", "type": "type", "dim": "dim", "parameters": "parameters"}
    layers = [heading | {"input": "input"}, *summary["layers"]]
    widths = {key: max(len(layer[key]) for layer in layers) for key in ("name", "type")}
    line = "{name:{widths[name]}}  {type:{widths[type]}}  {dim:>5}  {parameters:>10}  {input}"
    lines = [line.format(**layer, widths=widths) for layer in layers]
    return "\n".join([_format_rows(rows), "", *lines])
