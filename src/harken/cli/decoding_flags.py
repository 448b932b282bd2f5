"""The flags of `DecodeOptions`, which every command that decodes shares."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import harken

Language = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The language of the speech, such as en, pt-BR or French. [default: detected]",
    ),
]
Precision = Annotated[
    str | None,
    Option(
        metavar="auto|float32|bfloat16|int8",
        help="The number type that the network computes in. auto takes the quickest one that keeps "
        "the accuracy on this machine. [default: auto]",
    ),
]
_FILE_FLAGS = "lm", "hotwords", "lexicon"
_FLAGS = {
    "method": Annotated[
        str | None,
        Option(
            help="The search method, such as attention_rescoring, joint_ctc_attention, "
            "ctc_greedy_search or graph_search. Each family has its own. [default: the model's]"
        ),
    ],
    "beam": Annotated[
        float | None,
        Option(
            min=1,
            max=1000,
            metavar="N",
            help="The number of hypotheses kept at each step. In a graph search it is a range of "
            "costs, as in Kaldi. [default: the model's]",
        ),
    ],
    "chunk": Annotated[
        int | None,
        Option(
            min=-1,
            help="Decode in chunks of this many encoder frames, as a stream does; -1 takes each "
            "utterance whole.",
        ),
    ],
    "left_chunks": Annotated[
        int | None, Option(min=-1, help="How many earlier chunks the encoder sees; -1 for all.")
    ],
    "language": Language,
    "task": Annotated[
        str | None,
        Option(
            metavar="transcribe|translate",
            help="Whether Whisper transcribes, or translates into English. [default: the model's]",
        ),
    ],
    "prompt": Annotated[
        str | None, Option(help="A prompt for Whisper: names to spell, or a sample of the style.")
    ],
    "previous_text": Annotated[
        bool | None,
        Option(
            "--previous-text/--no-previous-text",
            help="Prompt Whisper with the words that it has just recognised. [default: off]",
        ),
    ],
    "precision": Precision,
    "vad": Annotated[
        bool | None,
        Option(
            "--vad/--no-vad",
            help="Decode only the parts in which speech is detected. [default: on]",
        ),
    ],
    "guards": Annotated[
        bool | None,
        Option(
            "--guards/--no-guards",
            help="Decode again where the model skips speech or repeats itself. [default: on]",
        ),
    ],
    "lm": Annotated[
        str | None,
        Option(metavar="PATH", help="A language model: an ARPA file, or a neural one's folder."),
    ],
    "alpha": Annotated[
        float | None, Option(help="The weight of the language model. [default: as tuned]")
    ],
    "beta": Annotated[
        float | None, Option(help="The score added for each word. [default: as tuned]")
    ],
    "hotwords": Annotated[
        Path | None,
        Option(help="A file of phrases to favour, one on each line, with optional weights."),
    ],
    "lexicon": Annotated[
        Path | None, Option(help="A file of each word's tokens or phones, for a graph search.")
    ],
    "max_active": Annotated[
        int | None, Option(min=1, help="The most states that a graph search keeps at each frame.")
    ],
}


def with_decoding_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `decoding` by the flags. It receives the given ones as a dict."""
    signature, parameters = inspect.signature(command), []
    for name, parameter in signature.parameters.items():
        flags = (parameter.replace(name=flag, annotation=_FLAGS[flag]) for flag in _FLAGS)
        parameters += list(flags) if name == "decoding" else [parameter]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        values = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        command(**arguments, decoding=values)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def decode_options(decoding: dict[str, Any] | None) -> "harken.DecodeOptions":
    values = dict(decoding or {})
    # -1 is how WeNet's users say "no limit".
    values |= {name: None for name in ("chunk", "left_chunks") if values.get(name) == -1}
    return harken.DecodeOptions.parse(values, "the decoding flags")


def input_files(decoding: dict[str, Any] | None) -> list[str | Path]:
    return [value for name, value in (decoding or {}).items() if name in _FILE_FLAGS]
