"""`import`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken.cli.output import result


def import_(
    source: Annotated[Path, Argument(help="A Kaldi experiment's folder, or a Vosk model.")],
    out: Annotated[Path, Argument(help="The model folder to make.")],
    settings: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Such as frames_per_chunk=140."),
    ] = None,
    graph: Annotated[Path | None, Option(help="The folder of HCLG.fst and words.txt.")] = None,
    features: Annotated[Path | None, Option(help="The network's mfcc.conf or fbank.conf.")] = None,
    extractor: Annotated[Path | None, Option(help="The folder of final.ie.")] = None,
) -> None:
    """Make a model folder that stands alone from another toolkit's model.

    Example: harken import exp/chain/tdnn model --graph exp/chain/tree/graph
    """
    from harken.importers import import_model
    from harken.settings import parse_flat_overrides

    changes = parse_flat_overrides(settings or [])
    import_model(source, out, graph=graph, features=features, extractor=extractor, settings=changes)
    result(f"Imported. Try it with: harken transcribe {shlex.quote(str(out))} AUDIO")
