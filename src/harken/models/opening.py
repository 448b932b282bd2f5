"""What a `MODEL` argument stands for: a folder of ours, another toolkit's, or a hub id."""

import os
from pathlib import Path
from typing import Any

from harken.errors import ConfigError, DataError
from harken.foreign import hub, hub_download, kaldi_layout, paddle, wenet
from harken.foreign.model import ForeignModel
from harken.models import registry
from harken.models.description import ModelSpec
from harken.models.folder import CONFIG_FILE, RUN_FILE, find_model, is_model, load_spec
from harken.search import DecodeOptions

Location = str | os.PathLike[str]
# How each one's models are known, and what else a user may give to help with reading one.
_TOOLKITS = {
    kaldi_layout.TOOLKIT: (kaldi_layout.is_experiment, kaldi_layout.TAKES),
    hub.TOOLKIT: (hub.is_hub_folder, set()),
    wenet.TOOLKIT: (wenet.is_wenet, {"config"}),
    paddle.TOOLKIT: (paddle.is_paddle, {"config"}),
}


def toolkit_of(path: Path) -> str | None:
    """None for a model of our own, and for what is no model."""
    if (path / RUN_FILE).is_file() or ((path / CONFIG_FILE).is_file() and is_model(path)):
        return None
    return next((name for name, (fits, _) in _TOOLKITS.items() if fits(path)), None)


def open_model(
    model: Location | None, allow_commands: bool = False, family: str | None = None
) -> ModelSpec:
    """None is the default model. A foreign model's files stay where they are."""
    path = fetched(model)
    if toolkit := toolkit_of(path):
        return read_foreign(toolkit, path, {})
    return load_spec(find_model(path), allow_commands, family)


def open_to_decode(
    model: Location | None,
    options: DecodeOptions | None,
    allow_commands: bool = False,
    family: str | None = None,
) -> ModelSpec:
    """Options that will not do are refused before the model is downloaded, or else loaded."""
    options = options or DecodeOptions()
    if id := hub_id(model):
        for path in filter(None, (options.lm, options.hotwords, options.lexicon)):
            if not Path(path).exists():
                raise DataError(f"{path} does not exist. Check the name of that file.")
        if options.language and (known := registry.published_languages(id)):
            registry.find_language(options.language, known)
    spec = open_model(model, allow_commands, family)
    spec.description.search(options := options.over(spec.decode))
    spec.description.request(spec, options, ())
    return spec


def hub_id(model: Location | None) -> str | None:
    if model is None:
        return registry.DEFAULT_MODEL
    name = os.fspath(model).replace(os.sep, "/")
    return name if hub_download.is_id(name) else None


def fetched(model: Location | None) -> Path:
    if id := hub_id(model):
        shown = id if model else f"The default model, {id}, which is downloaded once,"
        return hub_download.download(id, lambda config: _check_hub_config(config, id), shown)
    return Path(model or "")


def _check_hub_config(config: dict[str, Any], name: object) -> None:
    kind = config.get("model_type")
    for family in registry.families():
        if kind in family.hub_types:
            family.check_hub_config(config, name)
            return
    known = ", ".join(each for family in registry.families() for each in family.hub_types)
    raise DataError(f"{name}: its type is {kind!r}. Take a recogniser of one of these: {known}.")


def read_foreign(toolkit: str, path: Path, given: dict[str, Any]) -> ModelSpec:
    if others := sorted(given.keys() - _TOOLKITS[toolkit][1]):
        shown = "KEY=VALUE" if others[0] == "settings" else f"--{others[0]}"
        raise ConfigError(f"{path} is a {toolkit} model, which takes no {shown}. Leave it out.")
    if toolkit == hub.TOOLKIT:
        _check_hub_config(hub.read_json(path / hub.CONFIG), path)
    source = ForeignModel(toolkit, path, given)
    if not (spec := next(filter(None, (each.read(source) for each in registry.families())), None)):
        raise DataError(f"{path} is a {toolkit} model of a kind that Harken does not know.")
    return spec
