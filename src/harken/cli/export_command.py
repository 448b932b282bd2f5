"""`export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken.cli import flags
from harken.cli.output import note, result
from harken.errors import ConfigError


def export(
    model: Annotated[str, Argument(help="A model, or a Kaldi network such as final.mdl.")],
    out: Annotated[Path, Argument(help="The folder to make; for a Kaldi network, the ONNX file.")],
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            help="For a Kaldi network: options of load_nnet, such as frame_subsampling_factor=3.",
        ),
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Smaller and quicker, by 8-bit weights.")] = False,
    with_lengths: Annotated[
        bool, Option("--with-lengths", help="For a Kaldi network: an input for a batch's lengths.")
    ] = False,
    overwrite: flags.Overwrite = False,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Write a model as ONNX, for any batch size and length, and check it against PyTorch.

    Example: harken export run run-onnx --int8
    """
    from harken.export import export_model, export_nnet
    from harken.kaldi.nnet.options import NnetOptions
    from harken.settings import parse_flat_overrides

    path = Path(model)
    if (
        path.is_dir()
        or path.suffix in (".pt", ".pdparams")
        or (out.suffix.lower() != ".onnx" and not path.exists())
    ):
        if settings or with_lengths:
            raise ConfigError(f"{model} is no Kaldi network's file. Give the final.mdl itself.")
        gaps = export_model(model, out, int8=int8, allow_commands=allow_commands)
        within = f"{100 * max(gaps.values()):.1f} %" if int8 else f"{max(gaps.values()):.1e}"
        result(f"{out}: within {within} of PyTorch on other batch sizes and lengths.")
        return
    if int8:
        raise ConfigError("--int8 is for model folders. Leave it out.")
    options = parse_flat_overrides(settings or [])
    NnetOptions.parse(options, "KEY=VALUE")
    if (
        "frame_subsampling_factor" not in options
        and path.with_name("frame_subsampling_factor").exists()
    ):
        note("This is a chain model: for Kaldi's decoding rate, add frame_subsampling_factor=3.")
    gap = export_nnet(model, out, with_lengths=with_lengths, overwrite=overwrite, **options)
    result(f"{out}: ONNX Runtime is within {gap:.1e} of PyTorch on other batch sizes and lengths.")
