"""Converting a Parakeet checkpoint from the hub to our network's weights."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harken.errors import DataError
from harken.foreign.weights import Renames, convert, read_hub

_IMPOSSIBLE = -1e4  # the logit of our end token, which the model does not have
_RENAMES: Renames = [
    (r"subsampling\.halvings\.0\.0", "subsampling.layers.0"),
    # Each later halving is two convolutions and a ReLU, which the hub numbers in one sequence.
    *(
        (rf"subsampling\.halvings\.{halving}\.{i}", f"subsampling.layers.{3 * halving - 1 + i}")
        for halving in range(1, 5)
        for i in (0, 1)
    ),
    (r"subsampling\.out", "subsampling.linear"),
    (r"encoder\.blocks", "encoder.layers"),
    (r"macaron_norm", "norm_feed_forward1"),
    (r"attention_norm", "norm_self_att"),
    (r"convolution_norm", "norm_conv"),
    (r"feed_forward_norm", "norm_feed_forward2"),
    (r"final_norm", "norm_out"),
    (r"\.feed_forward\.", ".feed_forward2."),
    (r"\.macaron\.", ".feed_forward1."),
    (r"(feed_forward\d)\.expand", r"\1.linear1"),
    (r"(feed_forward\d)\.out", r"\1.linear2"),
    (r"convolution\.expand", "conv.pointwise_conv1"),
    (r"convolution\.depthwise", "conv.depthwise_conv"),
    (r"convolution\.out", "conv.pointwise_conv2"),
    (r"convolution\.norm", "conv.norm"),
    (r"attention\.project\.", "self_attn.{qkv}_proj."),
    (r"attention\.project_position", "self_attn.relative_k_proj"),
    (r"attention\.out", "self_attn.o_proj"),
    (r"attention\.content_bias", "self_attn.bias_u"),
    (r"attention\.position_bias", "self_attn.bias_v"),
    (r"^ctc\.", "ctc_head."),
    (r"^project\.", "encoder_projector."),
    (r"^predictor\.out", "decoder.decoder_projector"),
    (r"^predictor", "decoder"),
    (r"^out\.", "joint.head."),
]
_HAS_ROW_PER_TOKEN = r"ctc_head\.\w+|joint\.head\.\w+|decoder\.embedding\.weight"
# For each of the hub's switches, the biases that a model lacks if it is off. Ours are then zero.
_OPTIONAL_BIASES = {
    "attention_bias": r"\.(attention|macaron|feed_forward)\.(project|expand|out)\.bias",
    "convolution_bias": r"\.convolution\.(expand|depthwise|out)\.bias",
}


def read(
    path: Path, rows: Sequence[int], encoder: Mapping[str, Any], network: nn.Module
) -> dict[str, Tensor]:
    """`rows` has the hub's id for each of our tokens but the last; `encoder` the hub's settings."""
    theirs = read_hub(path)
    for name in filter(re.compile(_HAS_ROW_PER_TOKEN).fullmatch, list(theirs)):
        if len(stored := theirs[name]) < len(rows):
            raise DataError(
                f"{path}: {name} has {len(stored)} rows, but its configuration calls for "
                f"{len(rows)} tokens. Use the files of one model together."
            )
        end = torch.full_like(stored[:1], _IMPOSSIBLE if name.endswith("bias") else 0)
        theirs[name] = torch.cat([stored[list(rows)], end, stored[len(rows) :]])
    absent = [bias for key, bias in _OPTIONAL_BIASES.items() if not encoder.get(key, True)]
    zeros = {
        name: torch.zeros(values.shape)
        for name, values in network.state_dict().items()
        if any(re.search(pattern, name) for pattern in absent)
    }
    return convert(theirs, network, _RENAMES, path, precomputed=zeros)
