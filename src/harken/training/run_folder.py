"""The places in a run folder, and `run.yaml`, which says what the run is."""

from pathlib import Path

from harken import files, settings
from harken.errors import ConfigError, DataError
from harken.models.folder import METRICS_IN_RUN, MODEL_IN_RUN, RUN_FILE
from harken.training.config import Config, Recipe, parse_config

FORMAT = 1
# A run that was started before these existed goes on without them.
_NEWER = ("data", "style"), ("train", "must_improve")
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
        """Refuse a folder that holds something else."""
        if self.record.exists():
            files.check_format(self.record, settings.read_yaml(self.record).get("format"), FORMAT)
        elif self.path.is_dir() and not files.is_empty(self.path):
            raise DataError(f"{self.path} is neither empty nor a run. Choose another --out.")

    def claim(self) -> None:
        """Make the folder a run. The caller holds its lock."""
        self.check()
        if not self.record.exists():
            settings.write_yaml(self.record, {"format": FORMAT})

    def remember(
        self, recipe: Recipe, config: Config, corpora: dict[str, list[str]], resuming: bool
    ) -> None:
        """Record every value, which of them came from the data, and the corpora's fingerprints."""
        earlier = settings.read_yaml(self.record) if resuming else {"corpora": {}}
        values = config.model_dump(mode="json")
        for group, key in _NEWER:  # or the next resuming would take the run for one that has them
            if resuming and key not in earlier["config"].get(group, {}):
                del values[group][key]
        record = {
            "format": FORMAT,
            "corpora": earlier["corpora"] | corpora,  # such as `init`
            "automatic": sorted(recipe.automatic),
            "config": values,
        }
        settings.write_yaml(self.record, record)

    def recall(self, recipe: Recipe, corpora: dict[str, list[str]]) -> Config:
        """The settings to resume with. Changes that would make it another run are refused."""
        record = settings.read_yaml(self.record)
        if not record.keys() >= {"config", "corpora", "automatic"}:
            raise DataError(f"{self.record} is damaged. Restore it, or choose another --out.")
        for role, fingerprints in corpora.items():
            if record["corpora"].get(role) != fingerprints:
                raise DataError(
                    f"{self.path} was started with other --{role} data. Give the same to resume, "
                    "or choose another --out."
                )
        stored = settings.flatten(record["config"])
        # A run that was started before this setting existed has kept them.
        record["config"].setdefault("data", {}).setdefault("duplicates", "keep")
        config = parse_config(record["config"], str(self.record))
        before = Recipe(config).requested()
        changes = {}
        for key, value in recipe.requested().items():
            may_change = key.startswith(_MAY_CHANGE)
            stays_chosen = key in recipe.automatic and (may_change or key in record["automatic"])
            is_newer = tuple(key.split(".")) in _NEWER and key not in stored
            is_default = is_newer or (key, value) == ("data.duplicates", "refuse")
            if value == before.get(key) or stays_chosen or is_default:
                continue
            if not may_change:
                raise ConfigError(
                    f"{self.path} was started with {key}={before.get(key)}, not {value}. Give the "
                    "same to resume, or choose another --out."
                )
            changes[key] = value
        return config.changed(changes)
