"""`serve`."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import harken
from harken.cli import flags
from harken.cli.decoding_flags import options_of, with_decoding_flags
from harken.cli.output import note
from harken.errors import ConfigError


@with_decoding_flags
def serve(
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL] [KEY=VALUE]...",
            help="A model's folder or hub id; without one, the default model is used. Then limits: "
            "upload_mb, file_seconds, stream_seconds, connections, idle_seconds, "
            "drain_seconds.",
        ),
    ] = None,
    decoding: dict[str, Any] | None = None,
    host: Annotated[str, Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    api_key: Annotated[
        str | None, Option(help="Which clients must send. [default: $HARKEN_API_KEY, or none]")
    ] = None,
    speaker_model: flags.SpeakerModel = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Serve a model: a page, OpenAI's route for files, and a WebSocket for live audio.

    Example: harken serve --port 8000
    """
    from harken.serve import Limits
    from harken.serve.limits import is_loopback
    from harken.serve.server import make_server
    from harken.settings import parse_flat_overrides

    limits = list(arguments or ())
    has_model = bool(limits) and ("=" not in limits[0] or Path(limits[0]).exists())
    model = limits.pop(0) if has_model else None
    checked = Limits.parse(parse_flat_overrides(limits), "KEY=VALUE")
    if (key := os.environ.get("HARKEN_API_KEY") if api_key is None else api_key) == "":
        raise ConfigError("The API key is empty. Give one, or unset HARKEN_API_KEY.")
    recognizer = harken.load(
        model,
        device,
        options_of(decoding),
        allow_commands=allow_commands,
        speaker_model=speaker_model,
    )
    if speaker_model:
        _ = recognizer.speaker_model  # so that its fault shows now
    server, socket = make_server(recognizer, host, port, checked, key)
    if not key and not is_loopback(host):
        note("Anyone who can reach this machine may use it. HARKEN_API_KEY sets a key.")
    note(f"Listening on http://{f'[{host}]' if ':' in host else host}:{socket.getsockname()[1]}")
    with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises the signal again at its end
        server.run([socket])
