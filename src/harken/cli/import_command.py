"""`import`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken.cli.output import result


def import_(
    source: Annotated[
        str, Argument(help="A model of Kaldi, Vosk, WeNet or PaddleSpeech, or a hub id.")
    ],
    out: Annotated[Path, Argument(help="The model folder to make.")],
    settings: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="For Kaldi, such as frames_per_chunk=140."),
    ] = None,
    config: Annotated[Path | None, Option(help="WeNet's or PaddleSpeech's YAML file.")] = None,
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
    import_model(
        source,
        out,
        config=config,
        graph=graph,
        features=features,
        extractor=extractor,
        settings=changes,
    )
    result(f"Imported. Try it with: harken transcribe {shlex.quote(str(out))} AUDIO")
