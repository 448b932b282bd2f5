"""The commands that convert a model: `export` and `import`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken.cli import flags
from harken.cli.output import note, result
from harken.errors import ConfigError


def export(
    model: Annotated[str, Argument(help="A model folder, a hub id, or a Kaldi network's file.")],
    out: Annotated[Path, Argument(help="The folder to make; for a Kaldi network, the ONNX file.")],
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            help="Options for a Kaldi network, such as frame_subsampling_factor=3.",
        ),
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise the weights to 8 bits.")] = False,
    with_lengths: Annotated[
        bool,
        Option("--with-lengths", help="Give a Kaldi network an input for each utterance's length."),
    ] = False,
    overwrite: flags.Overwrite = False,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Export a model to ONNX.

    The result takes any batch size and length, and is checked against PyTorch.

    Example: harken export run run-onnx --int8
    """
    from harken.export import export_model, export_nnet
    from harken.kaldi.nnet.options import NnetOptions
    from harken.settings import parse_flat_overrides

    path = Path(model)
    is_folder_or_checkpoint = path.is_dir() or path.suffix in (".pt", ".pdparams")
    if is_folder_or_checkpoint or (out.suffix.lower() != ".onnx" and not path.exists()):
        if settings or with_lengths:
            raise ConfigError(f"{model} is no Kaldi network's file. Give the final.mdl itself.")
        gap = max(export_model(model, out, int8=int8, allow_commands=allow_commands).values())
        within = f"{100 * gap:.1f} %" if int8 else f"{gap:.1e}"
        result(f"{out}: within {within} of PyTorch on other batch sizes and lengths.")
        return
    if int8:
        raise ConfigError("--int8 is for model folders. Leave it out.")
    options = parse_flat_overrides(settings or [])
    NnetOptions.parse(options, "KEY=VALUE")
    is_chain = path.with_name("frame_subsampling_factor").exists()
    if is_chain and "frame_subsampling_factor" not in options:
        note("This is a chain model: for Kaldi's decoding rate, add frame_subsampling_factor=3.")
    gap = export_nnet(model, out, with_lengths=with_lengths, overwrite=overwrite, **options)
    result(f"{out}: ONNX Runtime is within {gap:.1e} of PyTorch on other batch sizes and lengths.")


def import_(
    source: Annotated[
        str,
        Argument(help="A model of Kaldi, Vosk, WeNet or PaddleSpeech, or a Hugging Face hub id."),
    ],
    out: Annotated[Path, Argument(help="The model folder to make.")],
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            help="Settings for a Kaldi model, such as frames_per_chunk=140.",
        ),
    ] = None,
    config: Annotated[
        Path | None, Option(help="The YAML file of a WeNet or PaddleSpeech model.")
    ] = None,
    graph: Annotated[
        Path | None, Option(help="The folder of Kaldi's HCLG.fst and words.txt.")
    ] = None,
    features: Annotated[Path | None, Option(help="A Kaldi mfcc.conf or fbank.conf.")] = None,
    extractor: Annotated[
        Path | None, Option(help="The folder of Kaldi's i-vector extractor.")
    ] = None,
) -> None:
    """Convert another toolkit's model into a model folder.

    The folder needs none of the original files. The model's parts are searched for, so give a flag
    only for one that is not found, or that has several candidates.

    Example: harken import exp/chain/tdnn model --graph exp/chain/tree/graph
    """
    from harken.importers import import_model
    from harken.settings import parse_flat_overrides

    paths = flags.specified(config=config, graph=graph, features=features, extractor=extractor)
    import_model(source, out, settings=parse_flat_overrides(settings or []), **paths)
    result(f"Imported. Try it with: harken transcribe {shlex.quote(str(out))} AUDIO")
