"""The `harken` command. Each command imports what it needs when it runs, so help is instant."""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

import harken
from harken import files
from harken.cli import demo, train_command
from harken.cli.conversion_commands import export, import_
from harken.cli.corpus_commands import features, lm, prepare
from harken.cli.evaluation_commands import align, compare, score, test
from harken.cli.inspect_command import inspect
from harken.cli.output import LogHandler, handling_signals, note
from harken.cli.segment_command import segment
from harken.cli.serve_command import serve
from harken.cli.transcribe_command import transcribe

_FIRST_GC_THRESHOLD = 500_000

app = typer.Typer(
    help="From recordings and transcripts to a tested speech recogniser. Start with `harken demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    inspect,
    segment,
    prepare,
    train_command.train,
    test,
    compare,
    transcribe,
    align,
    score,
    lm,
    features,
    import_,
    export,
    serve,
):
    app.command(command.__name__.rstrip("_"))(command)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"harken {harken.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
    encoding: Annotated[
        str | None,
        typer.Option(help="The encoding of text files that are not Unicode, such as cp1252."),
    ] = None,
) -> None:
    if encoding:
        os.environ[files.ENCODING_VARIABLE] = encoding  # worker processes inherit it


def _freeze_libraries(*_: object) -> None:
    """At the first garbage collection, exempt all that the imports have made from any search."""
    gc.callbacks.remove(_freeze_libraries)
    gc.freeze()
    gc.set_threshold(2000, 10, 100)


def _skip_final_collection() -> None:
    if {"triton", "onnx"} & sys.modules.keys():  # they would report frozen objects as leaks
        gc.unfreeze()
    else:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 if the input or the machine is at fault, 2 for a wrong call."""
    if arguments is None:
        # Searching the libraries' objects for garbage would take a second, at import and at exit.
        gc.set_threshold(_FIRST_GC_THRESHOLD)
        gc.callbacks.append(_freeze_libraries)
        atexit.register(_skip_final_collection)
    log = logging.getLogger("harken")
    log.handlers, log.propagate = [LogHandler()], False
    log.setLevel(logging.INFO)
    try:
        # So that a scheduler's SIGTERM, like Ctrl-C, leaves no half-written file.
        with handling_signals(signal.default_int_handler, signal.SIGTERM):
            words = sys.argv[1:] if arguments is None else arguments
            app(train_command.spread_corpora(words), prog_name="harken")
    except harken.HarkenError as error:
        note(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename2 or error.filename}: " if error.filename else ""
        note(f"error: {place}{error.strerror or error}. Check the path, its rights and free space.")
        sys.exit(1)
