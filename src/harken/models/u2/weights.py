"""Converting U2's weights from WeNet and PaddleSpeech, which both give them the same names."""

from pathlib import Path
from typing import Any

from torch import Tensor

from harken.foreign import companions, paddle, pickles
from harken.foreign.config_converter import ConfigConverter
from harken.foreign.weights import Renames, convert
from harken.models.u2.foreign_keys import is_bidirectional

_LAYERS: Renames = [
    (r"subsampling\.first", "embed.conv.0"),
    (r"subsampling\.second", "embed.conv.2"),
    (r"subsampling\.third", "embed.conv.4"),
    (r"subsampling\.out", "embed.out.0"),
    (r"\.embedding\.", ".embed.0."),
    (r"^(encoder|.*decoder)\.final_norm", r"\1.after_norm"),
    (r"decoder\.out\.", "decoder.output_layer."),
    (r"^encoder\.blocks", "encoder.encoders"),
    (r"decoder\.blocks", "decoder.decoders"),
    (r"(decoders\.\d+)\.feed_forward_norm", r"\1.norm3"),
    (r"(decoders\.\d+)\.attention_norm", r"\1.norm1"),
    (r"source_norm", "norm2"),
    (r"macaron_norm", "norm_ff_macaron"),
    (r"convolution_norm", "norm_conv"),
    (r"final_norm", "norm_final"),
    (r"\.macaron\.", ".feed_forward_macaron."),
    (r"convolution\.expand", "conv_module.pointwise_conv1"),
    (r"convolution\.out", "conv_module.pointwise_conv2"),
    (r"convolution\.depthwise", "conv_module.depthwise_conv"),
    (r"convolution\.norm", "conv_module.norm"),
    (r"(feed_forward\w*)\.expand", r"\1.w_1"),
    (r"(feed_forward\w*)\.out", r"\1.w_2"),
    (r"(attention|source)\.out", r"\1.linear_out"),
    (r"project_position", "linear_pos"),
    (r"project_query", "linear_q"),
    (r"project_source", "linear_{kv}"),
    (r"project\.", "linear_{qkv}."),
    (r"content_bias", "pos_bias_u"),
    (r"position_bias", "pos_bias_v"),
    (r"\.attention\.", ".self_attn."),
    (r"\.source\.", ".src_attn."),
]
_NORMS = {"conformer": ("norm_mha", "norm_ff"), "transformer": ("norm1", "norm2")}
# The table of positions is computed here, and `concat_linear` was stored even when it was unused.
_UNUSED = r"\.pe$|\.concat_linear\d?\."
_EMPTY_DECODER = r"|^decoder\.right_decoder\.(?!decoders)"  # stored even if it has no blocks
_PADDLE_BATCH_NORM = [(r"\.running_mean", "._mean"), (r"\.running_var", "._variance")]


def _renames(encoder: Any) -> Renames:
    """Return the renames for an encoder with these settings, and for the decoders' layers."""
    projection = [(r"embed\.out\.0", "embed.linear")] if encoder.subsampling.factor > 4 else []
    norms = zip(("attention_norm", "feed_forward_norm"), _NORMS[encoder.kind], strict=True)
    return [*_LAYERS, *norms, *projection]


def _head_renames(keys: ConfigConverter) -> Renames:
    sides = [(r"^decoder", "decoder.left_decoder"), (r"^reverse_decoder", "decoder.right_decoder")]
    return [(r"^ctc\.", "ctc.ctc_lo."), *(sides if is_bidirectional(keys) else [])]


def from_wenet(
    path: Path, keys: ConfigConverter, folders: list[Path], network: Any
) -> dict[str, Tensor]:
    theirs = pickles.read_pytorch(path)
    cmvn_file = keys.get("cmvn_conf.cmvn_file") or keys.get("cmvn_file")
    bins = len(network.encoder.normalisation.mean)
    steps = companions.inner_normalisation(theirs, path, bins, folders, cmvn_file)
    renames = _renames(network.config.encoder) + _head_renames(keys)
    unused = _UNUSED if network.reverse_decoder else _UNUSED + _EMPTY_DECODER
    cmvn = companions.normalisation_weights(steps, bins)
    return convert(theirs, network, renames, path, precomputed=cmvn, unused=unused)


def from_paddle(
    path: Path,
    keys: ConfigConverter,
    folders: list[Path],
    network: Any,
    heads: Renames | None = None,
) -> dict[str, Tensor]:
    """`heads` renames the decoders and CTC layers, if they are not U2's own."""
    theirs = pickles.read_paddle(path)
    bins = len(network.encoder.normalisation.mean)
    steps = paddle.outer_normalisation(keys, folders, bins)
    if cmvn_file := keys.get("cmvn_file"):
        steps += companions.inner_normalisation(theirs, path, bins, folders, cmvn_file)
    renames = _renames(network.config.encoder) + (heads or _head_renames(keys)) + _PADDLE_BATCH_NORM
    cmvn = companions.normalisation_weights(steps, bins)
    unused = _UNUSED + r"|\.global_cmvn\."
    return convert(theirs, network, renames, path, precomputed=cmvn, unused=unused, transposed=True)
