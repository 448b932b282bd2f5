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
from harken.cli import (
    align_command,
    compare_command,
    corpus_commands,
    demo,
    export_command,
    import_command,
    inspect_command,
    lm_command,
    model_commands,
    segment_command,
    serve_command,
    train_command,
    transcribe_command,
)
from harken.cli.output import LogHandler, note
from harken.cli.signals import handling_signals

_OBJECTS_OF_LIBRARIES = 500_000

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
    inspect_command.inspect,
    segment_command.segment,
    corpus_commands.prepare,
    train_command.train,
    model_commands.test,
    compare_command.compare,
    transcribe_command.transcribe,
    align_command.align,
    model_commands.score,
    lm_command.lm,
    corpus_commands.features,
    import_command.import_,
    export_command.export,
    serve_command.serve,
):
    app.command(command.__name__.rstrip("_"))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"harken {harken.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    encoding: Annotated[
        str | None, typer.Option(help="Of the text files that are not Unicode, such as cp1252.")
    ] = None,
) -> None:
    if encoding:
        os.environ[files.ENCODING_VARIABLE] = encoding  # so that workers know it too


def _freeze_libraries(*_: object) -> None:
    """Before the first collection."""
    gc.callbacks.remove(_freeze_libraries)
    gc.freeze()
    gc.set_threshold(2000, 10, 100)


def _leave_garbage() -> None:
    if {"triton", "onnx"} & sys.modules.keys():  # they would report it as leaks
        gc.unfreeze()
    else:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 if the input or the machine is at fault, 2 for a wrong call."""
    if arguments is None:
        # Searching the libraries' objects for garbage would take a second, at import and at exit.
        gc.set_threshold(_OBJECTS_OF_LIBRARIES)
        gc.callbacks.append(_freeze_libraries)
        atexit.register(_leave_garbage)
    log = logging.getLogger("harken")
    log.handlers, log.propagate = [LogHandler()], False
    log.setLevel(logging.INFO)
    try:
        # So that a scheduler's SIGTERM, like Ctrl-C, leaves no half-written file.
        with handling_signals(signal.default_int_handler, signal.SIGTERM):
            app(
                train_command.spread_corpora(sys.argv[1:] if arguments is None else arguments),
                prog_name="harken",
            )
    except harken.HarkenError as error:
        note(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename2 or error.filename}: " if error.filename else ""
        note(f"error: {place}{error.strerror or error}. Check the path, its rights and free space.")
        sys.exit(1)
