from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from harken.features.front_end import FrontEnd, StoredFeatures
from harken.foreign import paddle_keys
from harken.foreign.config_converter import ConfigConverter
from harken.foreign.model import ForeignModel
from harken.models.description import ModelSpec
from harken.models.u2 import foreign
from harken.models.u2.description import U2Description


class U2KaldiDescription(U2Description):
    features: ClassVar[type[FrontEnd]] = StoredFeatures

    @classmethod
    def convert_recipe(cls, values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
        if (keys := paddle_keys.begin(values, path)) and paddle_keys.takes_stored_features(keys):
            return foreign.convert_paddle(keys, "u2_kaldi", stored_features=True)
        return None

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        return foreign.read_paddle(cls, source)
