"""Reading a recipe from a preset, our YAML file, or WeNet's or PaddleSpeech's."""

import logging
from importlib import resources
from pathlib import Path
from typing import Any

from harken import settings
from harken.errors import ConfigError
from harken.models.opening import open_model
from harken.models.registry import convert_recipe, find_family

log = logging.getLogger(__name__)

FINETUNE = "finetune"


def presets() -> dict[str, Path]:
    folder = Path(str(resources.files("harken"))) / "presets"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_recipe(source: str, init: str | Path | None, allow_commands: bool) -> dict[str, Any]:
    """Return the recipe's nested values. `finetune` takes its architecture from `init`."""
    known = presets()
    if source not in known and not Path(source).is_file():
        raise ConfigError(
            f"{source!r} is neither a preset nor a file. {settings.suggestion(source, known)}"
        )
    values = settings.read_yaml(known.get(source, Path(source)))
    if source == FINETUNE:
        return _finetune_values(values, init, allow_commands)
    if "preset" not in values:
        return values if "family" in values else _convert_foreign(values, Path(source))
    preset = str(values.pop("preset"))
    if preset not in known:
        raise ConfigError(f"{source}: no preset {preset!r}. {settings.suggestion(preset, known)}")
    base = read_recipe(preset, init, allow_commands)
    if (family := values.get("family", base["family"])) != base["family"]:
        # Another family has other keys for its model, and perhaps for its features.
        if base.pop("model", None) and "model" not in values:
            raise ConfigError(
                f"{source}: the model of {preset} is not one of the family {family!r}. Start from "
                "a preset of that family, or give `model` its sizes."
            )
        if find_family(family, source).features is not find_family(base["family"], preset).features:
            base.pop("features", None)
    return settings.merge(base, values)


def _finetune_values(
    values: dict[str, Any], init: str | Path | None, allow_commands: bool
) -> dict[str, Any]:
    if not init:
        raise ConfigError("finetune needs a model to start from. Name one with --init.")
    spec = open_model(init, allow_commands)
    if not (spec.description.trainer and spec.description.searches):
        raise ConfigError(
            f"{init} is a {spec.family} model, which cannot be fine-tuned. Take another."
        )
    model_values = {
        "family": spec.family,
        "features": spec.features.model_dump(mode="json"),
        "data": {"units": spec.tokenizer.units},
        "model": spec.description.model_dump(mode="json"),
        "decode": spec.decode.model_dump(mode="json"),
    }
    if len(spec.description.language_codes) > 1 and not spec.decode.language:
        model_values = settings.merge(model_values, {"decode": {"language": "auto"}})
    defaults = settings.merge(values, settings.unflatten(spec.description.finetuning))
    return settings.merge(model_values, defaults)


def _convert_foreign(values: dict[str, Any], path: Path) -> dict[str, Any]:
    if not (keys := convert_recipe(values, path)):
        return values
    keys.check_supported()
    converted, lost = keys.report()
    log.info(converted)
    if lost:
        log.warning(lost)
    return settings.unflatten(keys.ours)
