"""The paths in a run folder, and `run.yaml`, which records the run's settings and data."""

import logging
from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import ConfigError, DataError
from harken.models.folder import METRICS_IN_RUN, MODEL_IN_RUN, RUN_FILE
from harken.training.config import Config, Recipe, parse_config

log = logging.getLogger(__name__)

FORMAT = 1
# A run that was started before one of these settings existed continues with this value for it.
_LEGACY_VALUES = {"data.style": "corpus", "data.duplicates": "keep", "train.must_improve": False}
_MAY_CHANGE = (
    "train.epochs",
    "train.max_steps",
    "train.checkpoint_every",
    "train.log_every",
    "train.precision",
    "train.compile",
    "train.adapter_share",
    "train.must_improve",
    "train.checkpoint_activations",
    "data.workers",
    "data.max_skipped",
    "decode.",
)


def _legacy_values(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the values for the settings that a run's stored config lacks."""
    keys = settings.flatten(stored)
    return {key: value for key, value in _LEGACY_VALUES.items() if key not in keys}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / RUN_FILE
        self.data = path / "data"
        self.restyled = path / "restyled.json"
        self.frozen = path / "frozen"
        self.skipped = path / "skipped"
        self.checkpoints = path / "checkpoints"
        self.metrics = path / METRICS_IN_RUN
        self.tensorboard = path / "tensorboard"
        self.model = path / MODEL_IN_RUN

    def check(self) -> None:
        """Refuse a folder that is neither empty nor a run."""
        if self.record.exists():
            files.check_format(self.record, settings.read_yaml(self.record).get("format"), FORMAT)
        elif self.path.is_dir() and not files.is_empty(self.path):
            raise DataError(f"{self.path} is neither empty nor a run. Choose another --out.")

    def claim(self) -> None:
        """Make the folder a run. The caller holds its lock."""
        self.check()
        if not self.record.exists():
            settings.write_yaml(self.record, {"format": FORMAT})

    def save_config(
        self, recipe: Recipe, config: Config, corpora: dict[str, list[str]], resuming: bool
    ) -> None:
        """Record every value, which of them came from the data, and the corpora's fingerprints."""
        earlier = settings.read_yaml(self.record) if resuming else {"corpora": {}}
        values = config.model_dump(mode="json")
        for key in _legacy_values(earlier["config"]) if resuming else ():
            group, name = key.split(".")
            del values[group][name]  # so that the next resume still sees an older run
        record = {
            "format": FORMAT,
            "corpora": earlier["corpora"] | corpora,  # keeps `init` if a resume omits it
            "automatic": sorted(recipe.automatic),
            "config": values,
        }
        settings.write_yaml(self.record, record)

    def load_config(self, recipe: Recipe, corpora: dict[str, list[str]]) -> Config:
        """Return the settings to resume with. Refuse changes that would make it another run."""
        record = settings.read_yaml(self.record)
        if not record.keys() >= {"config", "corpora", "automatic"}:
            raise DataError(f"{self.record} is damaged. Restore it, or choose another --out.")
        for role, fingerprints in corpora.items():
            if record["corpora"].get(role) != fingerprints:
                raise DataError(
                    f"{self.path} was started with other --{role} data. Give the same to resume, "
                    "or choose another --out."
                )
        legacy = _legacy_values(record["config"])
        stored = settings.merge(record["config"], settings.unflatten(legacy))
        config = parse_config(stored, str(self.record))
        before = Recipe(config).requested()
        changes = {}
        for key, value in recipe.requested().items():
            may_change = key.startswith(_MAY_CHANGE)
            stays_chosen = key in recipe.automatic and (may_change or key in record["automatic"])
            if value == before.get(key) or stays_chosen:
                continue
            if key in legacy:
                log.info("%s stays %s, since the run is older than that setting.", key, legacy[key])
                continue
            if not may_change:
                raise ConfigError(
                    f"{self.path} was started with {key}={before.get(key)}, not {value}. Give the "
                    "same to resume, or choose another --out."
                )
            changes[key] = value
        return config.changed(changes)
