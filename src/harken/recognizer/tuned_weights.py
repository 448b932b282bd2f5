"""The weights that `harken test --tune` has found, kept with the model."""

import json
from pathlib import Path
from typing import Any

import xxhash

from harken import files
from harken.errors import DataError
from harken.models.description import WEIGHTS_FILE
from harken.models.folder import find_model
from harken.search import DecodeOptions

FORMAT, FILE = 1, "tuned.json"


class TunedWeights:
    """A model's stored weights, keyed by the search and by the language model's content."""

    def __init__(self, model: Path) -> None:
        self.path = model / FILE

    def _read(self) -> dict[str, Any]:
        if not self.path.exists():
            return {}
        try:
            stored = json.loads(files.read_text(self.path))
            version = stored["format"]
            weights = {
                key: {"alpha": float(entry["alpha"]), "beta": float(entry["beta"])}
                for key, entry in stored["weights"].items()
            }
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError(f"{self.path} is damaged. Delete it, and tune again.") from None
        files.check_format(self.path, version, FORMAT)
        return weights

    def get(self, options: DecodeOptions) -> dict[str, float]:
        return dict(weights.get(_key(options), {})) if (weights := self._read()) else {}

    def put(self, options: DecodeOptions) -> None:
        weights = self._read() | {_key(options): options.model_dump(include={"alpha", "beta"})}
        files.write_text(self.path, json.dumps({"format": FORMAT, "weights": weights}, indent=1))


def _key(options: DecodeOptions) -> str:
    digest = xxhash.xxh3_64()
    for path in map(Path, filter(None, (options.lm, options.lexicon))):
        file = find_model(path) / WEIGHTS_FILE if path.is_dir() else path
        with files.open_binary(file) as stream:
            while block := stream.read(2**20):
                digest.update(block)
    return f"{options.method} {digest.hexdigest()}"
