"""Another toolkit's model, as it is offered to each family, and the reader of its weights."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harken.foreign import hub


class ForeignModel(NamedTuple):
    """Another toolkit's folder or checkpoint, with the paths or settings that the user added."""

    toolkit: str
    path: Path
    options: Mapping[str, Any]

    def hub_config(self, types: Sequence[str]) -> dict[str, Any] | None:
        """Return `config.json` if this is a hub model of one of these types, or else None."""
        config = hub.read_json(self.path / hub.CONFIG) if self.toolkit == hub.TOOLKIT else {}
        return config if config.get("model_type") in types else None


class ForeignWeights(NamedTuple):
    """Another toolkit's file of weights. `read` takes our network and returns its state dict."""

    path: Path
    read: Callable[[Any], dict[str, Any]]
