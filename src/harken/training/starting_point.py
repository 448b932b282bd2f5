"""Starting a run from a trained model: all of it, or its encoder."""

import functools
import hashlib
import re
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

# A run may change the settings with these endings, since the initial weights stay valid.
_FREE_KEYS = re.compile(
    "(dither|dropout|dynamic_chunks|dynamic_left_chunks|fill_window"
    "|_weight|smoothing|_regularize|normalized_loss|_order|hmm_coefficient)$"
)


class StartingPoint:
    def __init__(self, model: str | Path, config: Config, allow_commands: bool) -> None:
        self._name, self._config = model, config
        self.spec = spec = open_model(model, allow_commands, config.family)
        is_same_family = spec.family == config.family
        can_continue = is_same_family and config.model.can_continue(spec, config.data.alignments)
        if config.train.init in ("all", "adapt") and not can_continue:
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
        self.is_full_model = can_continue and config.train.init != "encoder"

    @functools.cached_property
    def network(self) -> Network:
        return load_network(self.spec, "cpu")

    def for_run(self, config: Config) -> ModelSpec:
        """Return the model's spec with the run's language and task."""
        changes = config.decode.model_dump(include={"language", "task"})
        return replace(self.spec, decode=self.spec.decode.changed(changes))

    def fingerprint(self) -> str:
        _ = self.network  # bad weights fail here, before any corpus is packed
        with files.open_binary(self.spec.weights_file) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]  # type: ignore[call-overload]

    def settings(self) -> dict[str, Any]:
        """Return the dotted keys and values that the run must share with the model."""
        model = self.spec.description
        groups = {
            "features": self.spec.features.model_dump(mode="json"),
            "model": model.model_dump(mode="json")
            if self.is_full_model
            else model.encoder_settings(),
        }
        flat = settings.flatten(groups)
        shared = {key: value for key, value in flat.items() if not _FREE_KEYS.search(key)}
        return shared | ({"data.units": self.spec.tokenizer.units} if self.is_full_model else {})

    def check(self, config: Config) -> None:
        requested, needed = Recipe(config).requested(), self.settings()
        if keys := [key for key in needed if requested.get(key, ...) != needed[key]]:
            fixes = " ".join(f"{key}={needed[key]}".removesuffix(".0") for key in keys)
            raise ConfigError(
                f"{self._name} was trained with other settings. Start from another, or set: {fixes}"
            )

    def tokenizer(self, words: Counter[str], has_spaces: bool) -> Tokenizer:
        """Return the model's tokenizer, changed to cover `words` if `train.init` allows that."""
        if self.spec.description.takes_adapters:
            return self.spec.tokenizer
        may_change, pieces = self._config.train.init == "adapt", self._config.data.pieces
        return token_layers.fit_tokens(
            self.spec.tokenizer, words, has_spaces, self._name, may_change, pieces
        )

    @torch.no_grad()
    def copy_into(self, network: Network, tokenizer: Tokenizer) -> None:
        old, part = self.spec.tokenizer, "" if self.is_full_model else "encoder"
        weights = self.network.get_submodule(part).state_dict()
        if (
            self.is_full_model
            and tokenizer.tokens != old.tokens
            and self.spec.description.learns_tokens
        ):
            ids = token_layers.old_ids(old, tokenizer)
            weights = token_layers.remap_weights(self.network, network, ids)
        try:
            network.get_submodule(part).load_state_dict(weights)
        except (AttributeError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise ConfigError(f"{self._name} does not fit: {cause} Start from another.") from None
