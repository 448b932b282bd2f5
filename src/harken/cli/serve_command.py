"""`serve`, which starts the HTTP server."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import harken
from harken.cli import flags
from harken.cli.decoding_flags import decode_options, with_decoding_flags
from harken.cli.output import note
from harken.errors import ConfigError


@with_decoding_flags
def serve(
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL] [KEY=VALUE]...",
            help="A model folder or a hub id; without one, the default model is used. Limits such "
            "as connections=4 may follow: upload_mb, file_seconds, stream_seconds, connections, "
            "idle_seconds and drain_seconds.",
        ),
    ] = None,
    decoding: dict[str, Any] | None = None,
    host: Annotated[
        str, Option(help="The address to listen on; 0.0.0.0 opens the server to the network.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, Option(help="A key that clients must send. [default: $HARKEN_API_KEY, or none]")
    ] = None,
    speaker_model: flags.SpeakerModel = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Serve a model over HTTP.

    The server has a web page, OpenAI's transcription route, and a WebSocket for live audio.

    Example: harken serve --port 8000
    """
    from harken.serve import Limits
    from harken.serve.limits import is_loopback
    from harken.serve.server import make_server
    from harken.settings import parse_flat_overrides

    words = list(arguments or ())
    has_model = bool(words) and ("=" not in words[0] or Path(words[0]).exists())
    model = words.pop(0) if has_model else None
    limits = Limits.parse(parse_flat_overrides(words), "KEY=VALUE")
    key = os.environ.get("HARKEN_API_KEY") if api_key is None else api_key
    if key == "":
        raise ConfigError("The API key is empty. Give one, or unset HARKEN_API_KEY.")
    options = decode_options(decoding)
    recognizer = harken.load(
        model, device, options, allow_commands=allow_commands, speaker_model=speaker_model
    )
    if speaker_model:
        _ = recognizer.speaker_model  # loaded here, so that a bad one stops the start
    server, socket = make_server(recognizer, host, port, limits, key)
    if not key and not is_loopback(host):
        note("Anyone who can reach this machine may use it. HARKEN_API_KEY sets a key.")
    note(f"Listening on http://{f'[{host}]' if ':' in host else host}:{socket.getsockname()[1]}")
    with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises the signal again at its end
        server.run([socket])
