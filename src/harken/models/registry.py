"""The list of families, and the look-ups that ask each of them in turn."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harken.errors import ConfigError
from harken.foreign.config_converter import ConfigConverter
from harken.models.description import Description
from harken.settings import suggestion
from harken.text.languages import code_of

# Another toolkit's model is offered to them in this order, so the specific precede the general.
FAMILIES = {
    "parakeet": "harken.models.parakeet.description:ParakeetDescription",
    "whisper": "harken.models.whisper.description:WhisperDescription",
    "wav2vec2": "harken.models.wav2vec2.description:Wav2Vec2Description",
    "ds2": "harken.models.ds2.description:DeepSpeech2Description",
    "u2_st": "harken.models.u2_st.description:U2STDescription",
    "u2_kaldi": "harken.models.u2_kaldi.description:U2KaldiDescription",
    "u2": "harken.models.u2.description:U2Description",
    "kaldi": "harken.models.kaldi.description:KaldiDescription",
    "transducer": "harken.models.transducer.description:TransducerDescription",
    "lfmmi": "harken.models.lfmmi.description:LfmmiDescription",
    "lm": "harken.models.lm.description:LanguageModelDescription",
}
DEFAULT_MODEL = "nvidia/parakeet-tdt-0.6b-v3"


def dynamic_import(import_path: str, alias: Mapping[str, str] | None = None) -> Any:
    """Import the object that a `package.module:Name` string names, or that an `alias` maps to."""
    module, _, name = (alias or {}).get(import_path, import_path).partition(":")
    if not (module and name):
        raise ConfigError(
            f"{import_path!r} is neither `package.module:Name` nor an alias: {list(alias or ())}."
        )
    try:
        return getattr(importlib.import_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise ConfigError(f"Cannot import {import_path!r}: {error}. Check the name.") from None


def find_family(name: object, where: str, trusted: bool = True) -> type[Description]:
    """Return a family's description class. A `module:Class` name is imported only if `trusted`."""
    if not isinstance(name, str) or (name not in FAMILIES and ":" not in name):
        raise ConfigError(f"{where}: unknown family {name!r}. {suggestion(str(name), FAMILIES)}")
    if name not in FAMILIES and not trusted:
        raise ConfigError(
            f"{where} asks to import {name!r}. If you trust it, pass --allow-commands."
        )
    family = dynamic_import(name, FAMILIES)
    if not (isinstance(family, type) and issubclass(family, Description)):
        raise ConfigError(f"{where}: {name!r} does not derive from harken.tasks.Description.")
    return family


def families() -> Iterator[type[Description]]:
    """Yield each family's description class, which is imported only when it is reached."""
    return (find_family(name, "the registry") for name in FAMILIES)


def convert_recipe(values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
    """Translate another toolkit's YAML file into our keys, if a family knows its kind."""
    return next(filter(None, (each.convert_recipe(values, path) for each in families())), None)


def published_languages(id: str) -> Sequence[str] | None:
    """Return the languages of a recommended hub model, without downloading it."""
    return next((each.published[id] for each in families() if id in each.published), None)


def find_language(language: str | None, known: Sequence[str]) -> str | None:
    """Return the model's code for a language, or None for `auto`. Refuse one that it lacks."""
    if not language or language.strip().lower() == "auto":
        return None
    if code := code_of(language, known):
        return code
    remedy = f"Choose from: {', '.join(known)}." if known else "Leave --language out."
    published = (pair for each in families() for pair in each.published.items())
    if other := next((id for id, codes in published if code_of(language, codes)), None):
        remedy += f" The model {other} knows it."
    fault = "does not know" if known else "has no setting for"
    raise ConfigError(f"The model {fault} the language {language!r}. {remedy}")
