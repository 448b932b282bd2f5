"""Models as ONNX files, checked in ONNX Runtime. This needs the `onnx` extra."""

from harken.export.kaldi_network import export_nnet

__all__ = ["export_nnet"]
