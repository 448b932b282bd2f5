"""Translating the YAML keys and the weights of PaddleSpeech's DeepSpeech2."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken.foreign import companions, paddle, paddle_keys
from harken.foreign.config_converter import ConfigConverter

_RENAMES = [
    (r"subsampling\.first", "conv.conv.0"),
    (r"subsampling\.second", "conv.conv.2"),
    (r"blocks\.(\d+)\.norm", r"layernorm_list.\1"),
    (r"blocks\.(\d+)\.forwards", r"rnn.\1"),
    (r"blocks\.(\d+)\.backwards\.(.*)", r"rnn.\1.\2_reverse"),
    *((rf"dense\.{2 * number}\.", f"fc_layers_list.{number}.") for number in range(20)),
    (r"^ctc", "decoder.ctc_lo"),
]
# Paddle lists each recurrent weight twice, and DeepSpeech2 inherits a layer that it never calls.
_UNUSED = r"^encoder\.rnn\.\d+\.0\.cell|^encoder\.conv\.out\."


def convert_recipe(values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
    if "rnn_layer_size" not in values or not (keys := paddle_keys.begin(values, path)):
        return None
    keys.put("family", "ds2", "rnn_layer_size")
    keys.take("model.encoder.width", "rnn_layer_size")
    keys.take("model.encoder.layers", "num_rnn_layers", 4)
    keys.take("model.encoder.kind", "use_gru", "lstm", lambda is_gru: "gru" if is_gru else "lstm")
    directions = {"forward": False, "bidirect": True, "bidirectional": True}
    keys.take("model.encoder.bidirectional", "rnn_direction", False, directions.__getitem__)
    count = keys.get("num_fc_layers", 0, int)
    sizes = keys.get("fc_layers_size_list", [], lambda sizes: list(sizes)[:count] if count else [])
    keys.put("model.encoder.dense", sizes, "num_fc_layers", "fc_layers_size_list")
    keys.ignore("there are always two", "num_conv_layers", unless=(2,))
    keys.require("blank_id", 0)
    keys.take("train.learning_rate", "lr", kind=float)
    keys.take("train.epoch_decay", "lr_decay", 1, float)
    keys.put("train.decay", "exponential", "lr_decay")
    keys.put("train.warmup_steps", 0)
    keys.take("train.accumulate", "accum_grad")
    keys.take("train.log_every", "log_interval")
    keys.ignore("train.weight_decay is decoupled from the gradient", "weight_decay", unless=(0,))
    return paddle_keys.finish(keys)


def read_weights(
    path: Path, keys: ConfigConverter, folders: list[Path], network: Any
) -> dict[str, Any]:
    from harken.foreign import pickles, weights  # these load PyTorch

    bins = len(network.encoder.normalisation.mean)
    cmvn = companions.normalisation_weights(paddle.outer_normalisation(keys, folders, bins), bins)
    theirs = pickles.read_paddle(path)
    return weights.convert(
        theirs, network, _RENAMES, path, precomputed=cmvn, unused=_UNUSED, transposed=True
    )
