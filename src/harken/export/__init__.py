"""Models as ONNX files, checked in ONNX Runtime. This needs the `onnx` extra."""

from harken.export.kaldi_network import export_nnet
from harken.export.model import export_model

__all__ = ["export_model", "export_nnet"]
