"""The keys that WeNet and PaddleSpeech share: U2's shape and optimiser, with their defaults."""

from harken.foreign.config_converter import ConfigConverter

_SUBSAMPLING = {"conv2d": 4, "conv2d6": 6, "conv2d8": 8}
_ONE_DROPOUT = "dropout_rate serves positions too, and attention has none"
_FIXED_VALUES = {
    "normalize_before": True,
    "concat_after": False,
    "layer_norm_type": "layer_norm",
    "mlp_type": "position_wise_feed_forward",
    "n_kv_head": None,
    "head_dim": None,
    **dict.fromkeys(("query_bias", "key_bias", "value_bias", "mlp_bias"), True),
}


def translate_u2(keys: ConfigConverter, epsilon: float) -> None:
    keys.require("encoder", "transformer", "conformer")
    keys.require("decoder", "bitransformer", "transformer")
    keys.check_supported()
    for theirs, ours in (("encoder_conf", "model.encoder"), ("decoder_conf", "model.decoder")):
        keys.take(f"{ours}.heads", f"{theirs}.attention_heads", 4)
        keys.take(f"{ours}.feed_forward", f"{theirs}.linear_units", 2048)
        keys.take(f"{ours}.blocks", f"{theirs}.num_blocks", 6)
        keys.take(f"{ours}.norm_epsilon", f"{theirs}.norm_eps", epsilon, float)
        rate = keys.take(f"{ours}.dropout", f"{theirs}.dropout_rate", 0.1)
        keys.ignore(_ONE_DROPOUT, f"{theirs}.positional_dropout_rate", unless=(rate,))
        attentions = (f"{theirs}.{each}attention_dropout_rate" for each in ("", "self_", "src_"))
        keys.ignore(_ONE_DROPOUT, *attentions, unless=(0,))
        keys.take("train.checkpoint_activations", f"{theirs}.gradient_checkpointing")
        keys.get(f"{theirs}.use_sdpa")
        for name, value in _FIXED_VALUES.items():
            keys.require(f"{theirs}.{name}", value)
    _translate_encoder(keys)
    _translate_heads(keys)
    keys.reject_unknown("encoder_conf.", "decoder_conf.")


def _translate_encoder(keys: ConfigConverter) -> None:
    def take(ours: str, theirs: str, default: object) -> None:
        keys.take(f"model.encoder.{ours}", f"encoder_conf.{theirs}", default)

    def choose(ours: str, theirs: str, choices: dict[str, object]) -> None:
        key = f"encoder_conf.{theirs}"
        keys.require(key, *choices)
        if key not in keys.unsupported:
            keys.take(f"model.encoder.{ours}", key, next(iter(choices.values())), choices.get)

    is_conformer = keys.take("model.encoder.kind", "encoder", "transformer") == "conformer"
    take("width", "output_size", 256)
    take("dynamic_chunks", "use_dynamic_chunk", False)
    take("dynamic_left_chunks", "use_dynamic_left_chunk", False)
    choose("subsampling.factor", "input_layer", dict(_SUBSAMPLING))
    keys.require("encoder_conf.static_chunk_size", 0)
    keys.require("encoder_conf.final_norm", True)
    keys.get("encoder_conf.max_len")
    keys.require("encoder_conf.activation_type", "swish" if is_conformer else "relu")
    attention = "rel_selfattn" if is_conformer else "selfattn"
    keys.require("encoder_conf.selfattention_layer_type", attention)
    positions: dict[str, object] = {"rel_pos": "key"} if is_conformer else {"abs_pos": "absolute"}
    choose("positions", "pos_enc_layer_type", positions)
    if is_conformer:
        take("conv_kernel", "cnn_module_kernel", 15)
        take("causal", "causal", False)
        choose("conv_norm", "cnn_module_norm", {"batch_norm": "batch", "layer_norm": "layer"})
        for name in ("use_cnn_module", "macaron_style", "conv_bias"):
            keys.require(f"encoder_conf.{name}", True)
        keys.require("encoder_conf.positionwise_conv_kernel_size", 1)
        keys.require("encoder_conf.conv_inner_factor", 2)
        keys.require("encoder_conf.conv_norm_eps", 1e-5)


def _translate_heads(keys: ConfigConverter) -> None:
    if is_bidirectional(keys):
        keys.take("model.decoder.reverse_blocks", "decoder_conf.r_num_blocks", 0)
    else:
        keys.put("model.decoder.reverse_blocks", 0, "decoder", "decoder_conf.r_num_blocks")
    keys.require("decoder_conf.input_layer", "embed")
    keys.require("decoder_conf.activation_type", "relu")
    tied = "decoder_conf.tie_word_embedding"
    keys.get(tied)  # either value loads, since a checkpoint has both copies
    keys.ignore("the two layers are trained apart", tied, unless=(False,))
    biases = "src_query_bias", "src_key_bias", "src_value_bias"
    for name in ("use_output_layer", "src_attention", *biases):
        keys.require(f"decoder_conf.{name}", True)
    for name, default in (("ctc_weight", 0.5), ("reverse_weight", 0)):
        key = f"model_conf.{name}"
        if 0 < (weight := keys.get(key, default, float)) < 1:
            keys.put(f"model.{name}", weight, key)
        elif name == "ctc_weight" or keys.ours["model.decoder.reverse_blocks"]:
            keys.ignore(f"every head is trained, with model.{name}=0.3", key)
    keys.take("model.label_smoothing", "model_conf.lsm_weight", 0)
    keys.take("model.length_normalized_loss", "model_conf.length_normalized_loss", False)


def is_bidirectional(keys: ConfigConverter) -> bool:
    """Whether the model has a right-to-left decoder too. The toolkits differ in their default."""
    default = "bitransformer" if keys.toolkit == "WeNet" else "transformer"
    return bool(keys.get("decoder", default) == "bitransformer")


def trained_searches(keys: ConfigConverter) -> dict[str, object]:
    """Return `decode` settings that avoid any head which had no share in the loss."""
    ctc_weight = keys.get("model_conf.ctc_weight", 0.5, float)
    method = {0: "attention", 1: "ctc_prefix_beam_search"}.get(ctc_weight)
    return {"method": method, "reverse_weight": keys.get("model_conf.reverse_weight", 0, float)}


def translate_optimiser(keys: ConfigConverter) -> None:
    keys.ignore("Harken trains with AdamW", "optim", unless=("adam", "adamw"))
    decay = "optim_conf.weight_decay"
    if keys.get("optim") == "adamw":
        keys.take("train.weight_decay", decay, kind=float)
    else:
        keys.ignore("train.weight_decay is decoupled from the gradient", decay, unless=(0,))
    keys.take("train.accumulate", "accum_grad")
    keys.take("train.log_every", "log_interval")
    keys.take("train.precision", "use_amp", kind=lambda mixed: "auto" if mixed else "float32")
    keys.ignore(
        "the rate warms up, and falls as an inverse root", "scheduler", unless=("warmuplr", "noam")
    )
    keys.ignore("the rate falls as an inverse root", "scheduler_conf.lr_decay", unless=(1,))
    warmup = keys.take("train.warmup_steps", "scheduler_conf.warmup_steps", 25000, int)
    for key in ("optim_conf.lr", "scheduler_conf.lr"):
        rate = keys.take("train.learning_rate", key, kind=float)
        if rate and keys.get("scheduler") == "noam":
            peak = rate / (keys.get("encoder_conf.output_size", 256, int) * warmup or 1) ** 0.5
            keys.put("train.learning_rate", round(peak, 9), key, "scheduler")
