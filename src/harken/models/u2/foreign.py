"""Reading WeNet's and PaddleSpeech's U2 models and recipes, also for the families based on U2."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken import settings
from harken.foreign import paddle_keys, wenet
from harken.foreign.config_converter import ConfigConverter
from harken.foreign.model import ForeignModel, ForeignWeights
from harken.models import checkpoints
from harken.models.description import Description, ModelSpec
from harken.models.u2 import wenet_keys
from harken.models.u2.foreign_keys import trained_searches, translate_optimiser, translate_u2


def convert_recipe(values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
    if keys := paddle_keys.begin(values, path):
        return convert_paddle(keys, "u2")
    return wenet_keys.translate(values, path) if wenet_keys.is_wenet(values) else None


def convert_paddle(
    keys: ConfigConverter, family: str, stored_features: bool = False
) -> ConfigConverter:
    keys.put("family", family, paddle_keys.PROCESS if stored_features else "model_conf.asr_weight")
    keys.take("model.asr_weight", "model_conf.asr_weight")
    translate_u2(keys, epsilon=1e-12)
    translate_optimiser(keys)
    keys.ignore("the layers start as PyTorch's do", "model_conf.init_type")
    return paddle_keys.finish(keys, stored_features)


def read_paddle(family: type[Description], source: ForeignModel) -> ModelSpec | None:
    return checkpoints.read_paddle(family, source, _from_paddle, trained_searches)


def read_wenet(family: type[Description], source: ForeignModel) -> ModelSpec | None:
    if source.toolkit != wenet.TOOLKIT:
        return None
    checkpoint, config, folders = wenet.find_files(source.path, **source.options)
    keys = wenet_keys.translate(settings.read_yaml(config), config)
    keys.check_supported()
    weights = ForeignWeights(checkpoint, functools.partial(_from_wenet, checkpoint, keys, folders))
    tokenizer = wenet.tokenizer(keys, folders)
    return checkpoints.make_spec(family, keys, tokenizer, trained_searches(keys), weights)


def _from_paddle(*arguments: Any) -> dict[str, Any]:
    from harken.models.u2.weights import from_paddle  # loads PyTorch

    return from_paddle(*arguments)


def _from_wenet(*arguments: Any) -> dict[str, Any]:
    from harken.models.u2.weights import from_wenet  # loads PyTorch

    return from_wenet(*arguments)
