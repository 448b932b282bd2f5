from typing import ClassVar

from harken.features.options import Features, StoredOptions
from harken.models.u2.description import U2Description


class U2KaldiDescription(U2Description):
    features: ClassVar[type[Features]] = StoredOptions
