"""Opening a `MODEL` argument: a folder of ours, another toolkit's, or a hub id."""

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
# For each toolkit: the test for its models, and the options that `harken import` takes with them.
_TOOLKITS = {
    kaldi_layout.TOOLKIT: (kaldi_layout.is_experiment, kaldi_layout.IMPORT_OPTIONS),
    hub.TOOLKIT: (hub.is_hub_folder, set()),
    wenet.TOOLKIT: (wenet.is_wenet, {"config"}),
    paddle.TOOLKIT: (paddle.is_paddle, {"config"}),
}


def toolkit_of(path: Path) -> str | None:
    """Name the other toolkit whose model is at `path`; None if it is ours, or no model."""
    if (path / RUN_FILE).is_file() or ((path / CONFIG_FILE).is_file() and is_model(path)):
        return None
    return next((name for name, (fits, _) in _TOOLKITS.items() if fits(path)), None)


def open_model(
    model: Location | None, allow_commands: bool = False, family: str | None = None
) -> ModelSpec:
    """Return the spec of a model, or for None of the default one. No files are copied."""
    path = local_path(model)
    if toolkit := toolkit_of(path):
        return read_foreign_model(toolkit, path, {})
    return load_spec(find_model(path), allow_commands, family)


def open_to_decode(
    model: Location | None,
    options: DecodeOptions | None,
    allow_commands: bool = False,
    family: str | None = None,
) -> ModelSpec:
    """Open a model, and refuse unsuitable options before its weights are fetched or loaded."""
    options = options or DecodeOptions()
    if id := hub_id(model):
        for path in filter(None, (options.lm, options.hotwords, options.lexicon)):
            if not Path(path).exists():
                raise DataError(f"{path} does not exist. Check the name of that file.")
        if options.language and (known := registry.published_languages(id)):
            registry.find_language(options.language, known)
    spec = open_model(model, allow_commands, family)
    options = options.over(spec.decode)
    spec.description.search(options)
    spec.description.request(spec, options, ())
    return spec


def hub_id(model: Location | None) -> str | None:
    if model is None:
        return registry.DEFAULT_MODEL
    name = os.fspath(model).replace(os.sep, "/")
    return name if hub_download.is_id(name) else None


def local_path(model: Location | None) -> Path:
    """Return a model's path, after downloading the model if it is a hub id."""
    if id := hub_id(model):
        label = id if model else f"The default model, {id}, which is downloaded once,"
        return hub_download.download(id, lambda config: _check_hub_config(config, id), label)
    return Path(model or "")


def _check_hub_config(config: dict[str, Any], name: object) -> None:
    model_type = config.get("model_type")
    for family in registry.families():
        if model_type in family.hub_types:
            family.check_hub_config(config, name)
            return
    known = ", ".join(each for family in registry.families() for each in family.hub_types)
    raise DataError(
        f"{name}: its type is {model_type!r}. Take a recogniser of one of these: {known}."
    )


def read_foreign_model(toolkit: str, path: Path, options: dict[str, Any]) -> ModelSpec:
    if unknown := sorted(options.keys() - _TOOLKITS[toolkit][1]):
        flag = "KEY=VALUE" if unknown[0] == "settings" else f"--{unknown[0]}"
        raise ConfigError(f"{path} is a {toolkit} model, which takes no {flag}. Leave it out.")
    if toolkit == hub.TOOLKIT:
        _check_hub_config(hub.read_json(path / hub.CONFIG), path)
    source = ForeignModel(toolkit, path, options)
    for family in registry.families():
        if spec := family.read(source):
            return spec
    raise DataError(f"{path} is a {toolkit} model of a kind that Harken does not know.")
