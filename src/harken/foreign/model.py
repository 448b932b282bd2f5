"""Another toolkit's model, as it is offered to each family, and the weights that one reads."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harken.foreign import hub


class ForeignModel(NamedTuple):
    """Another toolkit's folder or checkpoint, and the paths or settings that the user gave too."""

    toolkit: str
    path: Path
    given: Mapping[str, Any]

    def hub_config(self, types: Sequence[str]) -> dict[str, Any] | None:
        """Its `config.json`, if it is a hub model of one of these types."""
        config = hub.read_json(self.path / hub.CONFIG) if self.toolkit == hub.TOOLKIT else {}
        return config if config.get("model_type") in types else None


class ForeignWeights(NamedTuple):
    """Another toolkit's file. `read` is given our network, and gives the tensors for it."""

    path: Path
    read: Callable[[Any], dict[str, Any]]
