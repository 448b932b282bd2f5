"""Storing another toolkit's model as a model folder."""

from harken.importers.model import import_model

__all__ = ["import_model"]
