"""WeNet's YAML, in its old spellings and its new."""

from collections.abc import Mapping
from typing import Any

from harken.foreign.config_converter import (
    AS_PLANNED,
    FROM_THE_DATA,
    MOST_SECONDS,
    NO_FILTERS,
    ConfigConverter,
)
from harken.models.u2.foreign_keys import translate_optimiser, translate_u2


def is_wenet(values: Mapping[str, Any]) -> bool:
    """PaddleSpeech's files have an `encoder_conf` too, so rule those out first."""
    marks = {"dataset_conf", "collate_conf", "max_epoch", "tokenizer_conf", "is_json_cmvn"}
    return "encoder_conf" in values or not marks.isdisjoint(values)


def translate(values: Mapping[str, Any], where: object) -> ConfigConverter:
    keys = ConfigConverter("WeNet", values, where)
    keys.put("family", "u2", "model")
    keys.need("model", "asr_model")
    keys.need("ctc", "ctc")
    keys.need("ctc_conf.ctc_blank_id", 0)
    keys.need("tokenizer", "char", "bpe")
    if keys.get("encoder") is None:
        keys.theirs["encoder"] = "conformer"
    translate_u2(keys, epsilon=1e-5)
    _translate_features(keys)
    _translate_data(keys)
    translate_optimiser(keys)
    keys.take("train.epochs", "max_epoch")
    keys.take("train.clip", "grad_clip")
    keys.take("train.checkpoint_every", "save_interval")
    return keys


def _translate_features(keys: ConfigConverter) -> None:
    keys.need("dataset", "asr")
    keys.need("raw_wav", True)
    keys.need("dataset_conf.feats_type", "fbank")
    old, new = "collate_conf.feature_extraction_conf", "dataset_conf.fbank_conf"
    keys.need(f"{old}.feature_type", "fbank")
    keys.need(f"{old}.using_pitch", False)
    keys.put("features.num_mel_bins", keys.get("input_dim", 80), "input_dim")
    keys.take("features.num_mel_bins", f"{old}.mel_bins")
    for name in ("num_mel_bins", "frame_shift", "frame_length", "dither", "window_type"):
        for group in (old, new):
            keys.take(f"features.{name}", f"{group}.{name}")
    keys.take("features.sample_frequency", "dataset_conf.resample_conf.resample_rate")
    keys.need_nothing_else(f"{new}.")


def _translate_data(keys: ConfigConverter) -> None:
    splits = "tokenizer_conf.split_with_space", "dataset_conf.split_with_space"
    units = "words" if any(list(map(keys.get, splits))) else "characters"
    if keys.get("tokenizer") == "bpe":
        units = "sentencepiece"
        keys.take("data.pieces", "output_dim")
    keys.put("data.units", units, "tokenizer", *splits)
    if not keys.get("tokenizer"):
        keys.remarks.append(f"It names no tokenizer, so data.units={units} is a guess.")
    made = "cmvn", "cmvn_conf.", "cmvn_file", "is_json_cmvn", "tokenizer_conf.special_tokens."
    paths = (f"tokenizer_conf.{name}_path" for name in ("symbol_table", "bpe"))
    sizes = () if units == "sentencepiece" else ("output_dim",)
    keys.ignore(FROM_THE_DATA, *made, *paths, *sizes, "vocab_size")
    keys.need("tokenizer_conf.is_multilingual", False)
    keys.need("tokenizer_conf.num_languages", 1)

    def of(name: str) -> str:
        return f"dataset_conf.{name}"

    def seconds(frames: float) -> float:
        return float(frames) * keys.ours.get("features.frame_shift", 10) / 1000

    longest = keys.take(
        "data.max_seconds",
        of("filter_conf.max_length"),
        60,
        lambda n: min(seconds(n), MOST_SECONDS),
    )
    filters = (key for key in keys.theirs if key.startswith(of("filter_conf.")))
    keys.ignore(
        NO_FILTERS,
        *(key for key in filters if key != of("filter_conf.max_length")),
        unless=(0,),
    )
    keys.ignore(AS_PLANNED, *map(of, ("shuffle_conf.", "sort_conf.")))
    keys.ignore(AS_PLANNED, of("shuffle"), of("sort"), unless=(True,))
    if (kind := keys.get(key := of("batch_conf.batch_type"), "static")) == "static":
        size = keys.take("data.batch_utterances", of("batch_conf.batch_size"), 16, int)
        keys.put(
            "data.batch_seconds",
            size * longest,
            of("batch_conf.batch_size"),
            of("filter_conf.max_length"),
        )
    elif kind == "dynamic":
        keys.take("data.batch_seconds", of("batch_conf.max_frames_in_batch"), 120, seconds)
    else:
        keys.ignore(AS_PLANNED, of("batch_conf."))
    speeds = [0.9, 1.0, 1.1] if keys.get(key := of("speed_perturb")) else [1.0]
    keys.put("augment.speeds", speeds, key)
    for name in ("spec_sub", "spec_trim"):
        if keys.get(of(name)):
            keys.ignore("Harken has no such augmentation", of(name), of(f"{name}_conf."))
        else:
            keys.overlook(of(f"{name}_conf."))
    if keys.get(of("spec_aug"), True):
        keys.take("augment.frequency_masks", of("spec_aug_conf.num_f_mask"), 2)
        keys.take("augment.frequency_mask_bins", of("spec_aug_conf.max_f"), 10)
        keys.take("augment.time_masks", of("spec_aug_conf.num_t_mask"), 2)
        keys.take("augment.time_mask_frames", of("spec_aug_conf.max_t"), 50)
    else:
        keys.overlook(of("spec_aug_conf."))
        keys.put("augment.frequency_masks", 0, of("spec_aug"))
        keys.put("augment.time_masks", 0, of("spec_aug"))
