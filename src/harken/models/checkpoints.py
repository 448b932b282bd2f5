"""A WeNet or PaddleSpeech checkpoint as a model, once its family has converted its keys."""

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

# Of the checkpoint's path, its keys, the folders that its other files may be in, and the network.
ReadWeights = Callable[[Path, ConfigConverter, list[Path], Any], dict[str, Any]]


def make_spec(
    family: type[Description],
    keys: ConfigConverter,
    tokenizer: Tokenizer,
    decode: Mapping[str, Any],
    weights: ForeignWeights,
) -> ModelSpec:
    ours = settings.merge({"decode": decode}, settings.unflatten(keys.ours))
    where = f"{keys.where}, as translated"
    return ModelSpec(
        ours["family"],
        family.parse(ours["model"], where, "model."),
        family.features.parse(ours["features"], where, "features."),
        tokenizer,
        DecodeOptions.parse(ours["decode"], where, "decode."),
        foreign=weights,
    )


def read_paddle(
    family: type[Description],
    source: ForeignModel,
    read_weights: ReadWeights,
    decode: Callable[[ConfigConverter], Mapping[str, Any]] = lambda _: {},
) -> ModelSpec | None:
    """None unless the model is PaddleSpeech's, and its YAML is of this family."""
    if source.toolkit != paddle.TOOLKIT:
        return None
    checkpoint, config, folders = paddle.find_files(source.path, **source.given)
    if not (keys := family.convert_recipe(settings.read_yaml(config), config)):
        return None
    keys.check_fit()
    weights = ForeignWeights(checkpoint, functools.partial(read_weights, checkpoint, keys, folders))
    return make_spec(family, keys, paddle.tokenizer(keys, folders), decode(keys), weights)
