"""The tagged fields of a component, such as `<Dim> 512`. Releases differ in which they write."""

import math
import struct
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harken.kaldi.nnet import MAX_DIM, MAX_OFFSET, MAX_TERMS, GraphError
from harken.kaldi.tokens import MATRIX_TOKENS, VECTOR_TOKENS, Reader

# In binary, nothing but the tag tells a list from a number.
_LIST_TAGS = {"TimeOffsets", "RequiredTimeOffsets", "Context", "Sizes", "ColumnMap", "Reorder"}
_MAX_VALUES = 4  # that may follow one tag
# Fields that do not matter at test time. Any other that a component leaves unread is an error.
_TRAINING_TAGS = frozenset(
    """
    ActiveScalingCount Alpha AlphaInOut AvgInput AvgInputCount BackpropScale BiasLearnRateCoef
    CellDiffClip ClipGradient ClippingThreshold Count DerivAvg DerivSum DiffClip DropoutPerFrame
    DropoutRate DropoutRetention EntropyStats GradClip IsGradient IsUpdatable L2Regularize
    LearnRateCoef LearningRate LearningRateFactor MaxChange MaxChangePerMinibatch
    MaxChangePerSample MaxChangeScaleStats MaxMemoryMb MaxNorm MaxRowsProcess NormBasedClipping
    NumBackpropped NumDimsProcessed NumDimsSelfRepaired NumElementsClipped NumElementsProcessed
    NumElementsZeroed NumMinibatchesHistory NumSamplesHistory NumSelfRepaired NumZeroingBoundaries
    OderivCount OderivRms OrthonormalConstraint PosteriorStats Rank RankIn RankInOut RankOut
    RecurrenceInterval SelfRepairClippedProportionThreshold SelfRepairConfig
    SelfRepairLowerThreshold SelfRepairProb SelfRepairScale SelfRepairTarget SelfRepairThreshold
    SelfRepairTotal SelfRepairUpperThreshold StatsCount TestMode UpdateCount UpdatePeriod
    UseNaturalGradient ValueAvg ValueSum ZeroingInterval ZeroingThreshold
    """.split()  # noqa: SIM905
)
_REQUIRED: Any = object()


def as_tensor(array: np.ndarray) -> Tensor:
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.ascontiguousarray(array, np.float32))


def checked_offsets(offsets: list[int]) -> list[int]:
    if not 0 < len(offsets) <= MAX_TERMS or max(map(abs, offsets)) > MAX_OFFSET:
        raise GraphError(f"it needs 1 to {MAX_TERMS:,} time offsets within {MAX_OFFSET:,} frames")
    return offsets


class Fields:
    """A component's values by tag. A four-byte number stays as bytes until its type is known."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._values: dict[str, Any] = {}
        self._unread: set[str] = set()

    def at_training_tag(self) -> bool:
        return self.next_tag() in _TRAINING_TAGS

    def next_tag(self) -> str:
        ahead = self._reader.peek_item(64)
        return ahead[1:].partition(b">")[0].decode("latin-1") if ahead[:1] == b"<" else ""

    def read_field(self, *, max_values: int = _MAX_VALUES) -> None:
        """Read a tag and its values, of which the first is kept."""
        reader = self._reader
        if not self.next_tag():
            reader.expected("a tag")
        tag = reader.token()[1:-1]
        values: list[Any] = []
        if tag in _LIST_TAGS and reader.peek_item(3) not in VECTOR_TOKENS:
            values.append(reader.integer_list())
        elif tag == "Offsets" and "ConvolutionModel" in self._values:
            values.append(reader.integer_list(2).reshape(-1, 2))
        while len(values) < max_values and reader.peek_item() != b"<":
            values.append(self._read_value())
        self._values[tag] = values[0] if values else True
        self._unread.add(tag)

    def _read_value(self) -> Any:
        reader, start = self._reader, self._reader.peek_item(3)
        if start[:1] == b"[" or start in MATRIX_TOKENS:
            return reader.matrix()
        if start in VECTOR_TOKENS:
            return reader.vector()
        if start[:1] in (b"T", b"F"):
            return reader.boolean()
        if reader.binary and start[:1] == b"\4":
            return reader.take(5, "a number")[1:]
        return reader.real("a field's value or the next tag")

    def __contains__(self, tag: str) -> bool:
        return tag in self._values

    def ignore(self, *tags: str) -> None:
        self._unread -= set(tags)

    def check_all_read(self) -> None:
        if unknown := self._unread - _TRAINING_TAGS:
            raise GraphError(f"it has the field <{min(unknown)[:60]}>, which Harken does not know")

    def _get(self, tag: str, types: Any, what: str, default: Any = _REQUIRED) -> Any:
        self._unread.discard(tag)
        if tag not in self._values and default is not _REQUIRED:
            return default
        if not isinstance(value := self._values.get(tag), types):
            raise GraphError(f"expected {what} in the field <{tag}>")
        return value

    def real(self, tag: str, default: float = _REQUIRED, *, positive: bool = False) -> float:
        value = self._get(tag, bytes | float, "a number", default)
        number = struct.unpack("<f", value)[0] if isinstance(value, bytes) else value
        if not (1e-18 if positive else -1e38) < number < (1e18 if positive else 1e38):
            raise GraphError(f"<{tag}> is {number:g}")
        return float(number)

    def size(
        self, tag: str, default: int = _REQUIRED, minimum: int = 1, maximum: int = MAX_DIM
    ) -> int:
        value = self._get(tag, bytes | float, "an integer", default)
        number = struct.unpack("<i", value)[0] if isinstance(value, bytes) else value
        if not minimum <= number <= maximum or number != math.floor(number):
            raise GraphError(f"<{tag}> is {number}, not an integer from {minimum:,} to {maximum:,}")
        return int(number)

    def flag(self, tag: str) -> bool:
        return bool(self._get(tag, bool, "T or F", False))

    def integers(self, tag: str) -> np.ndarray:
        values = self._get(tag, np.ndarray, "integers")
        if values.dtype.kind == "f":  # how early releases stored a permutation
            values = np.nan_to_num(values).clip(-1, MAX_DIM).round()
        return values.astype(np.int64)

    def offsets(self, tag: str) -> list[int]:
        return checked_offsets(self.integers(tag).reshape(-1).tolist())

    def tensor(self, tag: str, axes: int = 1) -> Tensor:
        """Return a vector, or with `axes` 2 a matrix."""
        what = "a vector" if axes == 1 else "a matrix"
        array = self._get(tag, np.ndarray, what)
        if axes == 1 and array.ndim == 2 and len(array) <= 1:  # text does not tell them apart
            array = array.reshape(-1)
        if array.ndim != axes:
            raise GraphError(f"expected {what} in the field <{tag}>")
        return as_tensor(array)

    def param(self, tag: str, axes: int = 1) -> nn.Parameter:
        return nn.Parameter(self.tensor(tag, axes))
