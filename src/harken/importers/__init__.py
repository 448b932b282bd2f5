"""Models that other toolkits made."""

from harken.importers.opening import import_model

__all__ = ["import_model"]
