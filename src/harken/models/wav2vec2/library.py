"""The networks, which `transformers` builds. This module loads without that package."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from harken.errors import DataError, import_extra
from harken.foreign.hub import read_json

# A stored configuration must not choose code: these can name kernels to download.
_CHOOSE_CODE = ("implementation", "auto_map", "custom_pipelines", "kernel_config", "use_kernels")
# These draw from NumPy's global generator, or leave weights without a gradient on some ranks.
_RANDOM = ("mask_time_prob", "mask_feature_prob", "layerdrop")


def transformers() -> ModuleType:
    return import_extra("transformers", "hub", "This model")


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
    with import_extra("transformers.initialization", "hub", "This model").no_init_weights():
        return library.AutoModel.from_config(config)
