"""What the families that `transformers` builds have in common. It loads without that package."""

import json
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import Field

from harken import files
from harken.errors import ConfigError, DataError, import_extra
from harken.models.description import Description, Sources
from harken.search import DecodeOptions
from harken.search.interfaces import Search
from harken.text import Tokenizer

CONFIG = "hub_config.json"
# A stored configuration must not choose code: these can name kernels to download.
_CHOOSE_CODE = ("implementation", "auto_map", "custom_pipelines", "kernel_config", "use_kernels")
# These draw from NumPy's global generator, or leave weights without a gradient on some ranks.
_RANDOM = ("mask_time_prob", "mask_feature_prob", "layerdrop")


class HubDescription(Description):
    """Its sizes are those of the hub's `config.json`, which its folder keeps."""

    files: ClassVar[tuple[str, ...]] = (CONFIG,)
    model_types: ClassVar[tuple[str, ...]]

    dropout: float | None = Field(
        None, ge=0, lt=1, description="Of the blocks' outputs; null means as published."
    )

    def make_tokenizer(self, sources: Sources) -> Tokenizer | None:
        if not sources.start:
            raise ConfigError(
                "This family starts from all of a hub model. Use `harken train finetune --init "
                "MODEL`, and leave train.init as it is."
            )
        return None

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        if options.chunk:
            raise ConfigError("A hub model takes the whole utterance. Leave --chunk out.")
        return super().search(options)


def transformers() -> ModuleType:
    return import_extra("transformers", "hub", "A hub model")


def read_json(path: Path) -> dict[str, Any]:
    try:
        with files.open_binary(path) as stream:
            return dict(json.load(stream).items())
    except DataError:
        raise
    except (ValueError, AttributeError, RecursionError):
        raise DataError(f"{path} is not the JSON of a hub model. Copy it again.") from None


def read_config(path: Path, model_types: tuple[str, ...], changes: Mapping[str, Any]) -> Any:
    """As `transformers` takes it. Changes that are None are left out."""
    stored = read_json(path)
    if (kind := stored.pop("model_type", None)) not in model_types:
        raise DataError(f"{path}: its model_type is {kind!r}, not one of {list(model_types)}.")
    if stored.get("quantization_config"):
        raise DataError(f"{path}: the model is quantised. Take the one that it was made from.")
    values = {key: stored[key] for key in stored if not any(map(key.__contains__, _CHOOSE_CODE))}
    values |= {key: 0.0 for key in (*values, *_RANDOM) if key.endswith(_RANDOM)}
    values |= {key: value for key, value in changes.items() if value is not None}
    values = {key: value for key, value in values.items() if not key.endswith("dtype")}
    library = transformers()
    try:
        return library.AutoConfig.for_model(kind, **values)
    except Exception as error:  # its checks raise classes of several packages
        raise DataError(f"{path}: {' '.join(str(error).split())[:300]} Copy it again.") from None


def build(config: Any) -> Any:
    """The network without its head. Its weights are unset, since they always come from a file."""
    library = transformers()
    with import_extra("transformers.initialization", "hub", "A hub model").no_init_weights():
        return library.AutoModel.from_config(config)
