"""WeNet's checkpoints as our networks, to compare the arithmetic with WeNet's own outputs."""

import re

import torch
import yaml

from harken.features import FbankOptions
from harken.models.folder import ModelSpec
from harken.models.network import build_network
from harken.models.u2.description import U2Description
from harken.search import DecodeOptions
from harken.text import Tokenizer

RENAMES = [
    (r"^decoder\.left_decoder", "decoder"),
    (r"^decoder\.right_decoder", "reverse_decoder"),
    (r"ctc\.ctc_lo", "ctc"),
    (r"global_cmvn\.mean", "normalisation.mean"),
    (r"global_cmvn\.istd", "normalisation.inverse_deviation"),
    (r"embed\.conv\.0", "subsampling.first"),
    (r"embed\.conv\.2", "subsampling.second"),
    (r"embed\.out\.0", "subsampling.out"),
    (r"embed\.0", "embedding"),
    (r"(decoders\.\d+)\.norm2", r"\1.source_norm"),
    (r"\.(encoders|decoders)\.", ".blocks."),
    (r"after_norm|norm_final", "final_norm"),
    (r"norm_ff_macaron", "macaron_norm"),
    (r"norm_mha|norm1", "attention_norm"),
    (r"norm_ff|norm2|norm3", "feed_forward_norm"),
    (r"norm_conv", "convolution_norm"),
    (r"feed_forward_macaron", "macaron"),
    (r"conv_module", "convolution"),
    (r"w_1|pointwise_conv1", "expand"),
    (r"w_2|pointwise_conv2|linear_out|output_layer", "out"),
    (r"depthwise_conv", "depthwise"),
    (r"src_attn\.linear_q", "source.project_query"),
    (r"src_attn\.linear_[kv]", "source.project_source"),
    (r"src_attn", "source"),
    (r"self_attn\.linear_[qkv]", "attention.project"),
    (r"self_attn", "attention"),
    (r"linear_pos", "project_position"),
    (r"pos_bias_u", "content_bias"),
    (r"pos_bias_v", "position_bias"),
]


def load_wenet(folder):
    config = yaml.safe_load((folder / "train.yaml").read_text())
    encoder, decoder = config["encoder_conf"], config["decoder_conf"]
    description = U2Description(
        encoder={
            "kind": config["encoder"],
            "width": encoder["output_size"],
            "feed_forward": encoder["linear_units"],
            "blocks": encoder["num_blocks"],
            "positions": "key" if "pos_enc_layer_type" in encoder else "absolute",
            "conv_kernel": encoder.get("cnn_module_kernel", 15),
            "conv_norm": encoder.get("cnn_module_norm", "batch_norm").removesuffix("_norm"),
            "causal": encoder.get("causal", False),
        },
        decoder={
            "feed_forward": decoder["linear_units"],
            "blocks": decoder["num_blocks"],
            "reverse_blocks": decoder.get("r_num_blocks", 0),
        },
    )
    units = [line.split()[0] for line in (folder / "units.txt").read_text().splitlines()]
    tokenizer = Tokenizer("characters", ["<space>" if unit == "▁" else unit for unit in units])
    spec = ModelSpec("u2", description, FbankOptions(num_mel_bins=80), tokenizer, DecodeOptions())
    network, parts = build_network(spec), {}
    # Queries, keys and values come in that order, and are one matrix here.
    for name, tensor in torch.load(folder / "final.pt", weights_only=True).items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        if not name.endswith(".pe"):
            parts.setdefault(name, []).append(tensor.flatten())
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    network.load_state_dict({name: torch.cat(parts[name]).view(shapes[name]) for name in parts})
    return spec, network.eval()
