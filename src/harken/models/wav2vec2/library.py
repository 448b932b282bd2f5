"""Building the networks with `transformers`. This module loads without that package."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from harken.errors import DataError, import_extra
from harken.foreign.hub import read_json

# A stored configuration must not choose code, and keys with these words can name some to download.
_CODE_KEYS = ("implementation", "auto_map", "custom_pipelines", "kernel_config", "use_kernels")
# These are set to 0: they use NumPy's global generator, or leave some ranks without a gradient.
_RANDOM_KEYS = ("mask_time_prob", "mask_feature_prob", "layerdrop")


def transformers() -> ModuleType:
    return import_extra("transformers", "hub", "This model")


def read_config(path: Path, model_types: tuple[str, ...], changes: Mapping[str, Any]) -> Any:
    """Read a `transformers` configuration, with those of the `changes` that are not None."""
    stored = read_json(path)
    if (kind := stored.pop("model_type", None)) not in model_types:
        raise DataError(f"{path}: its model_type is {kind!r}, not one of {list(model_types)}.")
    if stored.get("quantization_config"):
        raise DataError(f"{path}: the model is quantised. Take the one that it was made from.")
    values = {key: stored[key] for key in stored if not any(word in key for word in _CODE_KEYS)}
    values |= {key: 0.0 for key in (*values, *_RANDOM_KEYS) if key.endswith(_RANDOM_KEYS)}
    values |= {key: value for key, value in changes.items() if value is not None}
    values = {key: value for key, value in values.items() if not key.endswith("dtype")}
    library = transformers()
    try:
        return library.AutoConfig.for_model(kind, **values)
    except Exception as error:  # its checks raise classes of several packages
        raise DataError(f"{path}: {' '.join(str(error).split())[:300]} Copy it again.") from None


def build(config: Any) -> Any:
    """Build the network without its head or initial weights, which always come from a file."""
    library = transformers()
    with import_extra("transformers.initialization", "hub", "This model").no_init_weights():
        return library.AutoModel.from_config(config)
