"""Our networks' weights from those of WeNet and PaddleSpeech, which share their names."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from harken.errors import DataError

Renames = list[tuple[str, str]]  # from our names to theirs, in order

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
UNUSED = r"\.pe$|\.concat_linear\d?\."
EMPTY_DECODER = r"|^decoder\.right_decoder\.(?!decoders)"  # what one of no blocks still has
_REMEDY = "Use the files of one model together."


def attention_renames(kind: str, factor: int) -> Renames:
    """For an encoder of this kind and subsampling factor, and for its decoders."""
    projection = [(r"embed\.out\.0", "embed.linear")] if factor > 4 else []
    norms = zip(("attention_norm", "feed_forward_norm"), _NORMS[kind], strict=True)
    return [*_LAYERS, *norms, *projection]


def decoder_renames(is_two_way: bool) -> Renames:
    sides = [(r"^decoder", "decoder.left_decoder"), (r"^reverse_decoder", "decoder.right_decoder")]
    return [(r"^ctc\.", "ctc.ctc_lo."), *sides * is_two_way]


def convert(
    theirs: Mapping[str, Tensor],
    network: nn.Module,
    renames: Renames,
    path: Path,
    *,
    given: Mapping[str, np.ndarray],
    unused: str,
    transposed: bool = False,
) -> dict[str, Tensor]:
    """Every weight of the network. One that is missing, misshapen or left over is an error.

    Args:
        renames: `{qkv}` stands for three tensors, which are one here.
        given: ours that come from elsewhere.
        unused: a pattern for those of theirs that may be left over.
        transposed: whether their linear layers are (inputs, outputs).
    """
    left, weights = dict(theirs), {name: torch.tensor(given[name]).float() for name in given}
    for name, own in network.state_dict().items():
        if name in weights:
            continue
        is_linear = isinstance(network.get_submodule(name.rpartition(".")[0]), nn.Linear)
        names, parts = _their_names(name, renames), []
        for each in names:
            if each not in left and name.endswith("num_batches_tracked"):
                left[each] = own
            if each not in left:
                raise DataError(
                    f"{path} lacks {each}, which its configuration calls for. {_REMEDY}"
                )
            part, shape = left.pop(each), list(own.shape)
            if len(names) > 1:
                shape[0] //= len(names)
            is_turned = transposed and is_linear and part.dim() == 2
            wanted = [size for size in (shape[::-1] if is_turned else shape) if size != 1]
            if [size for size in part.shape if size != 1] != wanted:
                raise DataError(
                    f"{path}: {each} is {list(part.shape)}, but its configuration and its list of "
                    f"tokens call for {wanted}. {_REMEDY}"
                )
            parts.append((part.T if is_turned else part).reshape(shape))
        weights[name] = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(own.dtype)
    if extra := [name for name in left if not re.search(unused, name)]:
        more = f", and {len(extra) - 1:,} more" if len(extra) > 1 else ""
        raise DataError(f"{path}: its configuration has no place for {extra[0]}{more}. {_REMEDY}")
    return weights


def _their_names(name: str, renames: Renames) -> list[str]:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    if joined := re.search(r"\{(\w+)\}", name):
        return [name.replace(joined[0], letter) for letter in joined[1]]
    return [name]
