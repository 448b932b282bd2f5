"""Converting PaddleSpeech's YAML configuration, and the file that defines its preprocessing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken import settings
from harken.errors import ConfigError
from harken.foreign import companions
from harken.foreign.config_converter import (
    MAX_SECONDS,
    WHY_BATCHING,
    WHY_DERIVED,
    WHY_FILTERS,
    ConfigConverter,
)

TOOLKIT, PROCESS = "PaddleSpeech", "preprocess_config"
_UNITS = {"char": "characters", "word": "words", "spm": "sentencepiece"}
SEARCH_NAMES = {"ctc_greedy": "ctc_greedy_search", "ctc_beam_search": "ctc_prefix_beam_search"}
_DECODE_KEYS = {
    "beam_size": "beam",
    "beam-size": "beam",
    "ctc-weight": "ctc_weight",
    "penalty": "word_reward",
    **{name: name for name in ("ctc_weight", "reverse_weight", "word_reward")},
}
_OPTIONAL_DECODE_KEYS = {  # unset if 0 or less
    "maxlenratio": "maxlenratio",
    "decoding_chunk_size": "chunk",
    "num_decoding_left_chunks": "left_chunks",
}
_STEP_TYPES = "fbank_kaldi", "cmvn_json", "time_warp", "freq_mask", "time_mask"


def search_folders(config: Path) -> list[Path]:
    """Return the folders from which paths are tried. A recipe's paths start above its `conf`."""
    return [config.parent, config.resolve().parent.parent, Path()]


def begin(values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
    """Return a converter if the file is PaddleSpeech's. A family adds keys and calls `finish`."""
    if {"n_epoch", "unit_type", "rnn_layer_size", "vocab_filepath"}.isdisjoint(values):
        return None
    steps = _preprocessing(values.get(PROCESS), path)
    return ConfigConverter(TOOLKIT, {**values, PROCESS: steps}, path)


def takes_stored_features(keys: ConfigConverter) -> bool:
    return "fbank_kaldi" not in _steps(keys) and not _streams_shards(keys)


def _steps(keys: ConfigConverter) -> list[str]:
    split_keys = (key.split(".") for key in keys.theirs)
    return [parts[1] for parts in split_keys if parts[0] == PROCESS and parts[2:] == ["type"]]


def finish(keys: ConfigConverter, stored_features: bool = False) -> ConfigConverter:
    """Convert the keys that all families share. `stored_features` allows Kaldi's features."""
    _convert_features(keys, stored_features)
    _convert_data(keys)
    keys.take("train.epochs", "n_epoch")
    keys.take("train.keep_best", "checkpoint.kbest_n")
    keys.take("train.seed", "random_seed")
    keys.ignore("only the latest checkpoint is kept", "checkpoint.latest_n", unless=(1,))
    for key in ("global_grad_clip", "optim_conf.global_grad_clip"):
        keys.take("train.clip", key)
    keys.take("decode.method", "decode.decoding_method", kind=lambda n: SEARCH_NAMES.get(n, n))
    for theirs, ours in _DECODE_KEYS.items():
        keys.take(f"decode.{ours}", f"decode.{theirs}")
    for theirs, ours in _OPTIONAL_DECODE_KEYS.items():
        keys.take(f"decode.{ours}", f"decode.{theirs}", kind=lambda n: n if n > 0 else None)
    lm_keys = (f"decode.{name}" for name in ("lang_model_path", "alpha", "beta", "lm-weight"))
    keys.ignore("give --lm, --alpha and --beta when testing", *lm_keys)
    return keys


def _preprocessing(configured: object, path: Path) -> dict[str, Any]:
    """Return each step's keys by its type. A released model has them inline, not in a file."""
    if not configured:
        return {}
    if not isinstance(configured, dict):
        path = companions.require(search_folders(path), "its preprocessing", configured)
        configured = settings.read_yaml(path)
    try:
        return {str(step["type"]): dict(step) for step in configured["process"]}
    except (KeyError, TypeError, ValueError):
        raise ConfigError(f"{path}: expected `process`, a list of steps with a `type`.") from None


def _streams_shards(keys: ConfigConverter) -> bool:
    return any([keys.get("use_stream_data"), keys.get("use_streaming_data")])  # marks both as read


def _convert_features(keys: ConfigConverter, stored_features: bool) -> None:
    def key_of(step: str, name: str) -> str:
        return f"{PROCESS}.{step}.{name}"

    def masks(step: str) -> int:
        return 2 if step in steps else 0

    keys.require("spectrum_type", "fbank")
    keys.require("delta_delta", False)
    keys.take("features.frame_shift", "stride_ms")
    steps = _steps(keys)
    if takes_stored_features(keys):
        if not stored_features:
            keys.unsupported[PROCESS] = f"{PROCESS} has no fbank_kaldi, so it takes stored features"
        keys.take("features.size", "feat_dim")
        keys.put("features.norm_means", False)
        keys.accept("window_ms")
    else:
        keys.take("features.num_mel_bins", "feat_dim", 80)
        keys.take("features.frame_length", "window_ms")
        keys.take("features.dither", "dither")
        for key in ("resample_rate", "target_sample_rate"):
            keys.take("features.sample_frequency", key)
    if "fbank_kaldi" in steps:
        rate_key = key_of("fbank_kaldi", "fs")
        rate = keys.take("features.sample_frequency", rate_key, 16000, float) or 1
        keys.take("features.num_mel_bins", key_of("fbank_kaldi", "n_mels"), 80)
        keys.take("features.dither", key_of("fbank_kaldi", "dither"), 0.1)
        for ours, theirs, default in (("shift", "n_shift", 160), ("length", "win_length", 400)):
            key = key_of("fbank_kaldi", theirs)
            keys.put(f"features.frame_{ours}", 1000 * keys.get(key, default, float) / rate, key)
        keys.accept(key_of("fbank_kaldi", "energy_floor"))  # the features have no energy
    keys.take("augment.time_warp_frames", key_of("time_warp", "max_time_warp"))
    keys.take("augment.frequency_masks", key_of("freq_mask", "n_mask"), masks("freq_mask"))
    keys.take("augment.frequency_mask_bins", key_of("freq_mask", "F"))
    keys.take("augment.time_masks", key_of("time_mask", "n_mask"), masks("time_mask"))
    keys.take("augment.time_mask_frames", key_of("time_mask", "T"))
    keys.put("augment.speeds", [1.0])
    keys.require(key_of("cmvn_json", "norm_means"), True)
    keys.require(key_of("cmvn_json", "norm_vars"), True)
    keys.ignore(WHY_DERIVED, key_of("cmvn_json", "cmvn_path"), key_of("cmvn_json", "cmvn_path."))
    for step in steps:
        keys.require(key_of(step, "type"), *_STEP_TYPES)
        keys.accept(key_of(step, "inplace"))
        keys.ignore("the warp is linear", key_of(step, "mode"))
        zero_fill = key_of(step, "replace_with_zero")
        keys.ignore("masks are filled with the mean", zero_fill, unless=(False,))


def _convert_data(keys: ConfigConverter) -> None:
    keys.take("data.units", "unit_type", "characters", _UNITS.__getitem__)
    keys.take("data.workers", "num_workers")
    derived = "vocab_filepath", "spm_model_prefix", "cmvn_file", "mean_std_filepath", "output_dim"
    keys.ignore(WHY_DERIVED, *derived)
    keys.accept("cmvn_file_type", "input_dim")
    keys.ignore("give --train and --dev", "train_manifest", "dev_manifest", "test_manifest")
    keys.take("data.max_seconds", "max_input_len", kind=lambda n: min(float(n), MAX_SECONDS))
    size = keys.take("data.batch_utterances", "batch_size", 16, int)
    frames = keys.get("maxlen_in", 512, float)
    if _streams_shards(keys):  # with shards, maxlen_in is a filter
        keys.put("data.max_seconds", min(frames / 100, MAX_SECONDS), "maxlen_in")
    # A batch shrinks when its utterances exceed maxlen_in, which a few recipes give in seconds.
    keys.put("data.batch_seconds", size * (frames if frames < 100 else frames / 100), "maxlen_in")
    limits = ["min_output_len", "max_output_len", "min_input_len", "minlen_in", "minlen_out"]
    limits += ["maxlen_out", "min_output_input_ratio", "max_output_input_ratio"]
    keys.ignore(WHY_FILTERS, *limits, unless=(0, float("inf")))
    batching = ["sortagrad", "minibatches", "shuffle_size", "sort_size", "shuffle_method"]
    batching += ["batch_count", "batch_bins", "batch_frames_in", "batch_frames_out"]
    keys.ignore(WHY_BATCHING, *batching, "batch_frames_inout", unless=(0, "auto"))
    keys.require("subsampling_factor", 1)
    keys.require("num_encs", 1)
    keys.accept("dist_sampler", "raw_wav", "keep_transcription_text")
