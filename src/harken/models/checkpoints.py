"""Reading a WeNet or PaddleSpeech checkpoint as a model, once its family has converted the YAML."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harken import settings
from harken.foreign import paddle
from harken.foreign.config_converter import ConfigConverter
from harken.foreign.model import ForeignModel, ForeignWeights
from harken.models.description import Description, ModelSpec
from harken.search import DecodeOptions
from harken.text import Tokenizer

# Gives our state dict from the checkpoint, its YAML keys, the folders to search and our network.
ReadWeights = Callable[[Path, ConfigConverter, list[Path], Any], dict[str, Any]]


def make_spec(
    family: type[Description],
    keys: ConfigConverter,
    tokenizer: Tokenizer,
    decode: Mapping[str, Any],
    weights: ForeignWeights,
) -> ModelSpec:
    config = settings.merge({"decode": decode}, settings.unflatten(keys.ours))
    where = f"{keys.where}, as converted"
    return ModelSpec(
        config["family"],
        family.parse(config["model"], where, "model."),
        family.features.parse(config["features"], where, "features."),
        tokenizer,
        DecodeOptions.parse(config["decode"], where, "decode."),
        foreign=weights,
    )


def read_paddle(
    family: type[Description],
    source: ForeignModel,
    read_weights: ReadWeights,
    decode: Callable[[ConfigConverter], Mapping[str, Any]] = lambda _: {},
) -> ModelSpec | None:
    """Read a PaddleSpeech model, or return None if the source is not one of this family."""
    if source.toolkit != paddle.TOOLKIT:
        return None
    checkpoint, config, folders = paddle.find_files(source.path, **source.options)
    if not (keys := family.convert_recipe(settings.read_yaml(config), config)):
        return None
    keys.check_supported()
    weights = ForeignWeights(checkpoint, functools.partial(read_weights, checkpoint, keys, folders))
    return make_spec(family, keys, paddle.tokenizer(keys, folders), decode(keys), weights)
