"""Starting a run from a trained model: all of it, or its encoder."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import ConfigError
from harken.models.folder import WEIGHTS_FILE, ModelSpec, find_model
from harken.models.network import Network, load_network
from harken.text import Tokenizer
from harken.training.config import Config, Recipe

# These leave the weights' meaning as it is.
_FREE = (
    "dither",
    "dropout",
    "dynamic_chunks",
    "dynamic_left_chunks",
    "_weight",
    "smoothing",
    "_regularize",
)
_SHOWN_TOKENS = 8


class StartingPoint:
    def __init__(self, model: str | Path, config: Config, allow_commands: bool) -> None:
        self._name, self._folder = model, find_model(model)
        self._spec = ModelSpec.load(self._folder, allow_commands, config.family)
        is_alike = self._spec.family == config.family
        if config.train.init == "all" and not is_alike:
            raise ConfigError(
                f"{model} is a {self._spec.family} model, not {config.family}. Set "
                "train.init=encoder to take its encoder alone."
            )
        own, other = (
            type(getattr(each, "encoder", None)) for each in (config.model, self._spec.description)
        )
        if own is not other or type(config.features) is not type(self._spec.features):
            raise ConfigError(
                f"{model} is a {self._spec.family} model, whose encoder or features are of another "
                f"kind than {config.family}'s. Start from another, or leave --init out."
            )
        self.is_whole = is_alike and config.train.init != "encoder"

    def fingerprint(self) -> str:
        with files.open_binary(self._folder / WEIGHTS_FILE) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]  # type: ignore[call-overload]

    def settings(self) -> dict[str, Any]:
        """The dotted keys that the run must share with the model."""
        model = self._spec.description.model_dump(mode="json")
        groups = {
            "features": self._spec.features.model_dump(mode="json"),
            "model": model if self.is_whole else {"encoder": model.get("encoder", {})},
        }
        flat = settings.flatten(groups)
        shared = {key: value for key, value in flat.items() if not key.endswith(_FREE)}
        return shared | ({"data.units": self._spec.tokenizer.units} if self.is_whole else {})

    def check(self, config: Config) -> None:
        own = Recipe(config).requested()
        if differing := [
            (key, value) for key, value in self.settings().items() if own.get(key, ...) != value
        ]:
            shown = " ".join(f"{key}={value}".removesuffix(".0") for key, value in differing)
            raise ConfigError(
                f"{self._name} was trained with other settings. Start from another, or set: {shown}"
            )

    def tokenizer(self, texts: Iterable[str]) -> Tokenizer:
        """The model's own, which must cover the texts."""
        tokenizer = self._spec.tokenizer
        lacking = Counter(
            t for text in texts for t in tokenizer.split(text) if t not in tokenizer.ids
        )
        if lacking:
            shown = ", ".join(f"{t!r} ({n:,})" for t, n in lacking.most_common(_SHOWN_TOKENS))
            raise ConfigError(
                f"{self._name} has another vocabulary: it lacks {len(lacking):,} of the training "
                f"text's tokens, such as {shown}. Set train.init=encoder to start the token "
                "layers afresh."
            )
        return tokenizer

    def copy_files(self, folder: Path) -> None:
        for name, path in self._spec.files.items():
            shutil.copyfile(path, folder / name)

    def copy_into(self, network: Network) -> None:
        source = load_network(self._spec, "cpu")
        part = "" if self.is_whole else "encoder"
        try:
            network.get_submodule(part).load_state_dict(source.get_submodule(part).state_dict())
        except (AttributeError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise ConfigError(
                f"{self._name} does not fit: {cause} Try train.init=encoder."
            ) from None
