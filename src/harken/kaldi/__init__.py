"""Kaldi's files, read and written without Kaldi. Only the networks need PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from harken.kaldi.binary_functions import (
    find_next_tag,
    read_binary_bool_token,
    read_binary_float_token,
    read_binary_integer32_token,
    read_binary_integer64_token,
    read_binary_matrix,
    read_binary_vector,
    read_blob,
    read_learning_info,
    read_placeholder,
    read_token_value,
)
from harken.kaldi.conf import read_conf
from harken.kaldi.data_folder import DataFolder
from harken.kaldi.fst import Fst
from harken.kaldi.tables import Table, open_table, read_object, read_table
from harken.kaldi.tokens import Error
from harken.kaldi.transitions import TransitionModel, read_transition_model
from harken.kaldi.waves import Wave
from harken.kaldi.writer import TableWriter, write_object

if TYPE_CHECKING:
    from harken.kaldi.nnet.network import Nnet, load_nnet

__all__ = [
    "DataFolder",
    "Error",
    "Fst",
    "Nnet",
    "Table",
    "TableWriter",
    "TransitionModel",
    "Wave",
    "find_next_tag",
    "load_nnet",
    "open_table",
    "read_binary_bool_token",
    "read_binary_float_token",
    "read_binary_integer32_token",
    "read_binary_integer64_token",
    "read_binary_matrix",
    "read_binary_vector",
    "read_blob",
    "read_conf",
    "read_learning_info",
    "read_object",
    "read_placeholder",
    "read_table",
    "read_token_value",
    "read_transition_model",
    "write_object",
]


def __getattr__(name: str) -> Any:
    if name in ("Nnet", "load_nnet"):
        return getattr(importlib.import_module("harken.kaldi.nnet.network"), name)
    raise AttributeError(f"module 'harken.kaldi' has no attribute {name!r}")
