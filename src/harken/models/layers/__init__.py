"""Layers that the families share. Only `config` loads without PyTorch."""
