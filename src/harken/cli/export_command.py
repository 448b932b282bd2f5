"""`export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken.cli.output import note, result
from harken.errors import DataError


def export(
    model: Annotated[Path, Argument(help="A Kaldi network: final.mdl, final.raw or final.nnet.")],
    out: Annotated[Path, Argument(help="The ONNX file to write.")],
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            help="Options of load_nnet, such as frame_subsampling_factor=3.",
        ),
    ] = None,
    with_lengths: Annotated[
        bool, Option("--with-lengths", help="Add an input for the lengths in a padded batch.")
    ] = False,
) -> None:
    """Write a Kaldi network as ONNX, for any batch size and length, and check it in ONNX Runtime.

    Example: harken export exp/chain/tdnn/final.mdl tdnn.onnx frame_subsampling_factor=3
    """
    from harken.export import export_nnet
    from harken.kaldi.nnet.options import NnetOptions
    from harken.settings import parse_flat_overrides

    if model.is_dir():
        raise DataError(f"{model} is a folder. Export takes a Kaldi network, such as final.mdl.")
    options = parse_flat_overrides(settings or [])
    NnetOptions.parse(options, "KEY=VALUE")
    if (
        "frame_subsampling_factor" not in options
        and model.with_name("frame_subsampling_factor").exists()
    ):
        note("This is a chain model: for Kaldi's decoding rate, add frame_subsampling_factor=3.")
    gap = export_nnet(model, out, with_lengths=with_lengths, **options)
    result(f"{out}: ONNX Runtime is within {gap:.1e} of PyTorch on other batch sizes and lengths.")
