"""Translating WeNet's YAML, in its old spellings and its new."""

from collections.abc import Mapping
from typing import Any

from harken.foreign.config_converter import (
    MAX_SECONDS,
    WHY_BATCHING,
    WHY_DERIVED,
    WHY_FILTERS,
    ConfigConverter,
)
from harken.models.u2.foreign_keys import translate_optimiser, translate_u2


def is_wenet(values: Mapping[str, Any]) -> bool:
    """Whether the YAML is WeNet's. Rule PaddleSpeech's out first: it has `encoder_conf` too."""
    marks = {"dataset_conf", "collate_conf", "max_epoch", "tokenizer_conf", "is_json_cmvn"}
    return "encoder_conf" in values or not marks.isdisjoint(values)


def translate(values: Mapping[str, Any], where: object) -> ConfigConverter:
    keys = ConfigConverter("WeNet", values, where)
    keys.put("family", "u2", "model")
    keys.require("model", "asr_model")
    keys.require("ctc", "ctc")
    keys.require("ctc_conf.ctc_blank_id", 0)
    keys.require("tokenizer", "char", "bpe")
    if keys.get("encoder") is None:
        keys.theirs["encoder"] = "conformer"
    translate_u2(keys, epsilon=1e-5)
    _translate_features(keys)
    _translate_tokens(keys)
    _translate_batches(keys)
    _translate_augmentation(keys)
    translate_optimiser(keys)
    keys.take("train.epochs", "max_epoch")
    keys.take("train.clip", "grad_clip")
    keys.take("train.checkpoint_every", "save_interval")
    return keys


def _translate_features(keys: ConfigConverter) -> None:
    keys.require("dataset", "asr")
    keys.require("raw_wav", True)
    keys.require("dataset_conf.feats_type", "fbank")
    old, new = "collate_conf.feature_extraction_conf", "dataset_conf.fbank_conf"
    keys.require(f"{old}.feature_type", "fbank")
    keys.require(f"{old}.using_pitch", False)
    keys.put("features.num_mel_bins", keys.get("input_dim", 80), "input_dim")
    keys.take("features.num_mel_bins", f"{old}.mel_bins")
    for name in ("num_mel_bins", "frame_shift", "frame_length", "dither", "window_type"):
        for group in (old, new):
            keys.take(f"features.{name}", f"{group}.{name}")
    keys.take("features.sample_frequency", "dataset_conf.resample_conf.resample_rate")
    keys.reject_unknown(f"{new}.")


def _translate_tokens(keys: ConfigConverter) -> None:
    splits = "tokenizer_conf.split_with_space", "dataset_conf.split_with_space"
    are_split = [keys.get(key) for key in splits]  # reading each marks it as honoured
    units = "words" if any(are_split) else "characters"
    if keys.get("tokenizer") == "bpe":
        units = "sentencepiece"
        keys.take("data.pieces", "output_dim")
    keys.put("data.units", units, "tokenizer", *splits)
    if not keys.get("tokenizer"):
        keys.remarks.append(f"It names no tokenizer, so data.units={units} is a guess.")
    derived = "cmvn", "cmvn_conf.", "cmvn_file", "is_json_cmvn", "tokenizer_conf.special_tokens."
    paths = (f"tokenizer_conf.{name}_path" for name in ("symbol_table", "bpe"))
    sizes = () if units == "sentencepiece" else ("output_dim",)
    keys.ignore(WHY_DERIVED, *derived, *paths, *sizes, "vocab_size")
    keys.require("tokenizer_conf.is_multilingual", False)
    keys.require("tokenizer_conf.num_languages", 1)


def _dataset(name: str) -> str:
    return f"dataset_conf.{name}"


def _translate_batches(keys: ConfigConverter) -> None:
    def seconds(frames: float) -> float:
        return float(frames) * keys.ours.get("features.frame_shift", 10) / 1000

    max_length, batch_size = _dataset("filter_conf.max_length"), _dataset("batch_conf.batch_size")
    longest = keys.take("data.max_seconds", max_length, 60, lambda n: min(seconds(n), MAX_SECONDS))
    filters = (key for key in keys.theirs if key.startswith(_dataset("filter_conf.")))
    keys.ignore(WHY_FILTERS, *(key for key in filters if key != max_length), unless=(0,))
    keys.ignore(WHY_BATCHING, _dataset("shuffle_conf."), _dataset("sort_conf."))
    keys.ignore(WHY_BATCHING, _dataset("shuffle"), _dataset("sort"), unless=(True,))
    batch_type = keys.get(_dataset("batch_conf.batch_type"), "static")
    if batch_type == "static":
        size = keys.take("data.batch_utterances", batch_size, 16, int)
        keys.put("data.batch_seconds", size * longest, batch_size, max_length)
    elif batch_type == "dynamic":
        keys.take("data.batch_seconds", _dataset("batch_conf.max_frames_in_batch"), 120, seconds)
    else:
        keys.ignore(WHY_BATCHING, _dataset("batch_conf."))


def _translate_augmentation(keys: ConfigConverter) -> None:
    perturb, spec_aug = _dataset("speed_perturb"), _dataset("spec_aug")
    keys.put("augment.speeds", [0.9, 1.0, 1.1] if keys.get(perturb) else [1.0], perturb)
    for switch in (_dataset("spec_sub"), _dataset("spec_trim")):
        if keys.get(switch):
            keys.ignore("Harken has no such augmentation", switch, f"{switch}_conf.")
        else:
            keys.accept(f"{switch}_conf.")
    if keys.get(spec_aug, True):
        keys.take("augment.frequency_masks", f"{spec_aug}_conf.num_f_mask", 2)
        keys.take("augment.frequency_mask_bins", f"{spec_aug}_conf.max_f", 10)
        keys.take("augment.time_masks", f"{spec_aug}_conf.num_t_mask", 2)
        keys.take("augment.time_mask_frames", f"{spec_aug}_conf.max_t", 50)
    else:
        keys.accept(f"{spec_aug}_conf.")
        keys.put("augment.frequency_masks", 0, spec_aug)
        keys.put("augment.time_masks", 0, spec_aug)
