"""The flags of `DecodeOptions`, which every command that decodes shares."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import harken

Precision = Annotated[
    str | None,
    Option(
        metavar="auto|float32|bfloat16|int8",
        help="Of the network. [default: auto, the quickest that costs no accuracy here]",
    ),
]
_FLAGS = {
    "method": Annotated[
        str | None,
        Option(
            help="A search of the model's family, such as attention_rescoring, "
            "joint_ctc_attention, ctc_greedy_search or graph_search. [default: the model's]"
        ),
    ],
    "beam": Annotated[
        float | None,
        Option(
            min=1,
            max=1000,
            metavar="N",
            help="Hypotheses kept; in a graph, Kaldi's beam. [default: the model's]",
        ),
    ],
    "chunk": Annotated[
        int | None,
        Option(
            min=-1, help="Encoder frames in a chunk, as when streaming; -1 for the whole utterance."
        ),
    ],
    "left_chunks": Annotated[
        int | None, Option(min=-1, help="Earlier chunks that a frame sees; -1 for all.")
    ],
    "language": Annotated[
        str | None,
        Option(metavar="NAME", help="The speech's: en, pt-BR or French. [default: detected]"),
    ],
    "task": Annotated[
        str | None,
        Option(
            metavar="transcribe|translate",
            help="Whisper translates into English. [default: the model's]",
        ),
    ],
    "prompt": Annotated[
        str | None, Option(help="For Whisper: names to spell, or a sample of the style.")
    ],
    "previous_text": Annotated[
        bool | None,
        Option(
            "--previous-text/--no-previous-text",
            help="Whisper reads the text before each piece. [default: no-previous-text]",
        ),
    ],
    "precision": Precision,
    "vad": Annotated[
        bool | None,
        Option("--vad/--no-vad", help="Decode only where there is speech. [default: vad]"),
    ],
    "guards": Annotated[
        bool | None,
        Option(
            "--guards/--no-guards",
            help="Decode again where the model skips speech or loops. [default: guards]",
        ),
    ],
    "lm": Annotated[
        str | None,
        Option(metavar="PATH", help="An ARPA file, or the run of a neural language model."),
    ],
    "alpha": Annotated[float | None, Option(help="Its weight. [default: as tuned]")],
    "beta": Annotated[float | None, Option(help="The bonus for each word. [default: as tuned]")],
    "hotwords": Annotated[
        Path | None, Option(help="A file of phrases to favour, each perhaps with a weight.")
    ],
    "lexicon": Annotated[
        Path | None, Option(help="The tokens of each word, for a graph with --lm.")
    ],
    "max_active": Annotated[
        int | None, Option(min=1, help="The most states of a graph kept at a frame.")
    ],
}


def with_decoding_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags in the place of the parameter `decoding`, which gets those that were given."""
    signature, parameters = inspect.signature(command), []
    for name, parameter in signature.parameters.items():
        flags = (parameter.replace(name=flag, annotation=kind) for flag, kind in _FLAGS.items())
        parameters += list(flags) if name == "decoding" else [parameter]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        command(**arguments, decoding=given)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def options_of(decoding: dict[str, Any] | None) -> "harken.DecodeOptions":
    values = dict(decoding or {})
    # -1 is how WeNet's users say "no limit".
    values |= {name: None for name in ("chunk", "left_chunks") if values.get(name) == -1}
    return harken.DecodeOptions.parse(values, "the decoding flags")


def files_of(decoding: dict[str, Any] | None) -> list[str | Path]:
    """The files that the flags name."""
    return [
        decoding[name] for name in ("lm", "hotwords", "lexicon") if decoding and name in decoding
    ]
