"""`inspect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from harken.cli import flags
from harken.cli.output import progress, result, result_json

_SHOWN_CHARACTERS, _SHOWN_PROBLEMS = 120, 20


def inspect(
    path: Annotated[
        str, Argument(metavar="CORPUS|MODEL", help="A corpus, a model folder or a Kaldi network.")
    ],
    json: flags.Json = False,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a page on the corpus, with charts and samples."),
    ] = None,
    overwrite: flags.Overwrite = False,
    column: flags.Columns = None,
    jobs: flags.Jobs = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """List a corpus's hours, speakers, durations and problems, or describe a model.

    Example: harken inspect train.jsonl --html train.html
    """
    from harken import corpus
    from harken.kaldi.nnet import is_nnet
    from harken.models.folder import describe_model, is_model
    from harken.models.opening import open_model, toolkit_of

    is_folder = is_model(Path(path)) or (Path(path).suffix != ".mdl" and toolkit_of(Path(path)))
    if html and (is_folder or is_nnet(Path(path))):
        raise BadParameter("--html is for a corpus, and this is a model.")
    if is_folder:
        facts = describe_model(open_model(path, allow_commands))
        shown = {
            name: ", ".join(value) if isinstance(value, list) else value
            for name, value in facts.items()
        }
        text = _table({name.replace("_", " "): value for name, value in shown.items() if value})
    elif is_nnet(Path(path)):
        from harken.kaldi.nnet.summary import describe_nnet

        facts = describe_nnet(path)
        text = _describe_nnet(facts)
    else:
        with progress("Reading") as advance:
            facts = corpus.inspect(
                path,
                html=html,
                overwrite=overwrite,
                columns=flags.columns_of(column),
                jobs=jobs,
                allow_commands=allow_commands,
                on_progress=advance,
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
        "rare": " ".join(each["character"] for each in facts["rare_characters"][:_SHOWN_CHARACTERS])
        or "none",
        "problems": len(problems) or "none",
    }
    parts = [_table(rows), describe_problems(problems, _SHOWN_PROBLEMS)]
    if warnings := [Problem(**each) for each in facts["warnings"]]:
        parts += [
            _table({"warnings": f"{len(warnings):,}, which are kept"}),
            describe_problems(warnings),
        ]
    parts += ["--json lists them all."] * (len(problems) > _SHOWN_PROBLEMS)
    return "\n".join(filter(None, parts))


def _describe_nnet(facts: dict[str, Any]) -> str:
    def dims(nodes: dict[str, int]) -> str:
        return ", ".join(f"{name} {dim}" for name, dim in nodes.items())

    rows = {
        "format": facts["format"] + (", recurrent" if facts["recurrent"] else ""),
        "inputs": dims(facts["inputs"]),
        "outputs": dims(facts["outputs"]),
        "context": "{left_context} frames left, {right_context} right".format(**facts),
        "size": f"{facts['parameters']:,} parameters, {facts['bytes'] / 1e6:,.2f} MB",
        "pdfs": f"{facts['pdfs']:,}, with{'' if facts['priors'] else 'out'} priors"
        if facts["pdfs"]
        else "no transition model",
    }
    heading = {"name": "node", "type": "type", "dim": "dim", "parameters": "parameters"}
    layers = [heading | {"input": "input"}, *facts["layers"]]
    name, kind = (max(len(layer[key]) for layer in layers) for key in ("name", "type"))
    line = f"{{name:{name}}}  {{type:{kind}}}  {{dim:>5}}  {{parameters:>10}}  {{input}}"
    return "\n".join([_table(rows), "", *(line.format(**layer) for layer in layers)])
