"""Starting a run from a trained model: all of it, or its encoder."""

import functools
import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from harken import files, settings
from harken.errors import ConfigError
from harken.models.description import ModelSpec
from harken.models.network import Network, load_network
from harken.models.opening import open_model
from harken.text import Tokenizer
from harken.training import token_layers
from harken.training.config import Config, Recipe

# These leave the weights' meaning as it is.
_FREE = (
    *("dither", "dropout", "dynamic_chunks", "dynamic_left_chunks", "fill_window"),
    *("_weight", "smoothing", "_regularize", "normalized_loss", "_order", "hmm_coefficient"),
)


class StartingPoint:
    def __init__(self, model: str | Path, config: Config, allow_commands: bool) -> None:
        self._name, self._config = model, config
        self.spec = spec = open_model(model, allow_commands, config.family)
        is_alike = spec.family == config.family
        is_alike = is_alike and config.model.can_continue(spec, config.data.alignments)
        if config.train.init in ("all", "adapt") and not is_alike:
            raise ConfigError(
                f"{model} is a {spec.family} model whose outputs are not this run's. Set "
                "train.init=encoder to take its encoder alone."
            )
        is_other_encoder = config.model.encoder_kind() is not spec.description.encoder_kind()
        if is_other_encoder or type(config.features) is not type(spec.features):
            raise ConfigError(
                f"{model} is a {spec.family} model, whose encoder or features are of another "
                f"kind than {config.family}'s. Use `harken train finetune`, or leave --init out."
            )
        self.is_whole = is_alike and config.train.init != "encoder"

    @functools.cached_property
    def network(self) -> Network:
        return load_network(self.spec, "cpu")

    def for_run(self, config: Config) -> ModelSpec:
        """With the run's language and task."""
        own = config.decode.model_dump(include={"language", "task"})
        return replace(self.spec, decode=self.spec.decode.changed(own))

    def fingerprint(self) -> str:
        _ = self.network  # a fault in it shows before any corpus is packed
        with files.open_binary(self.spec.weights_file) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]  # type: ignore[call-overload]

    def settings(self) -> dict[str, Any]:
        """The dotted keys that the run must share with the model."""
        model = self.spec.description
        groups = {
            "features": self.spec.features.model_dump(mode="json"),
            "model": model.model_dump(mode="json") if self.is_whole else model.encoder_settings(),
        }
        flat = settings.flatten(groups)
        shared = {key: value for key, value in flat.items() if not key.endswith(_FREE)}
        return shared | ({"data.units": self.spec.tokenizer.units} if self.is_whole else {})

    def check(self, config: Config) -> None:
        own = Recipe(config).requested()
        if differing := [
            (key, value) for key, value in self.settings().items() if own.get(key, ...) != value
        ]:
            shown = " ".join(f"{key}={value}".removesuffix(".0") for key, value in differing)
            raise ConfigError(
                f"{self._name} was trained with other settings. Start from another, or set: {shown}"
            )

    def tokenizer(self, words: Counter[str], has_spaces: bool) -> Tokenizer:
        """The model's own, changed to cover the words if `train.init` allows that."""
        if self.spec.description.takes_adapters:
            return self.spec.tokenizer
        may_change, pieces = self._config.train.init == "adapt", self._config.data.pieces
        return token_layers.fit_tokens(
            self.spec.tokenizer, words, has_spaces, self._name, may_change, pieces
        )

    @torch.no_grad()
    def copy_into(self, network: Network, tokenizer: Tokenizer) -> None:
        old, part = self.spec.tokenizer, "" if self.is_whole else "encoder"
        weights = self.network.get_submodule(part).state_dict()
        if self.is_whole and tokenizer.tokens != old.tokens and self.spec.description.learns_tokens:
            rows = token_layers.old_rows(old, tokenizer)
            weights = token_layers.carried_over(self.network, network, rows)
        try:
            network.get_submodule(part).load_state_dict(weights)
        except (AttributeError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise ConfigError(f"{self._name} does not fit: {cause} Start from another.") from None
