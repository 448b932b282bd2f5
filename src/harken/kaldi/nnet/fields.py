"""The tagged fields of a component, such as `<Dim> 512`. Releases differ in which they write."""

import math
import struct
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harken.kaldi.nnet.limits import MAX_DIM, MAX_OFFSET, MAX_TERMS
from harken.kaldi.nnet.times import GraphError
from harken.kaldi.tokens import MATRIX_MARKS, VECTOR_MARKS, Reader

# In binary, nothing but the tag tells a list from a number.
_LISTS = {"TimeOffsets", "RequiredTimeOffsets", "Context", "Sizes", "ColumnMap", "Reorder"}
_MOST_VALUES = 4  # after one tag
# Fields that do not matter at test time. Any other that a component leaves unread is an error.
_FOR_TRAINING = frozenset(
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
    """Values by tag. A binary number stays as its bytes until a component says what it is."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._values: dict[str, Any] = {}
        self._unread: set[str] = set()

    def next_is_for_training(self) -> bool:
        return self.next_tag() in _FOR_TRAINING

    def next_tag(self) -> str:
        ahead = self._reader.look(64)
        return ahead[1:].partition(b">")[0].decode("latin-1") if ahead[:1] == b"<" else ""

    def read_field(self, *, most_values: int = _MOST_VALUES) -> None:
        """Read a tag and its values, of which the first is kept."""
        reader = self._reader
        if not self.next_tag():
            reader.expected("a tag")
        tag = reader.token()[1:-1]
        values: list[Any] = []
        if tag in _LISTS and reader.look(3) not in VECTOR_MARKS:
            values.append(reader.integer_list())
        elif tag == "Offsets" and "ConvolutionModel" in self._values:
            values.append(reader.integer_list(2).reshape(-1, 2))
        while len(values) < most_values and reader.look() != b"<":
            values.append(self._read_value())
        self._values[tag] = values[0] if values else True
        self._unread.add(tag)

    def _read_value(self) -> Any:
        reader, mark = self._reader, self._reader.look(3)
        if mark[:1] == b"[" or mark in MATRIX_MARKS:
            return reader.matrix()
        if mark in VECTOR_MARKS:
            return reader.vector()
        if mark[:1] in (b"T", b"F"):
            return reader.boolean()
        if reader.binary and mark[:1] == b"\4":
            return reader.take(5, "a number")[1:]
        return reader.real("a field's value or the next tag")

    def __contains__(self, tag: str) -> bool:
        return tag in self._values

    def ignore(self, *tags: str) -> None:
        self._unread -= set(tags)

    def check_all_read(self) -> None:
        if unknown := self._unread - _FOR_TRAINING:
            raise GraphError(f"it has the field <{min(unknown)[:60]}>, which Harken does not know")

    def _get(self, tag: str, kinds: Any, what: str, default: Any = _REQUIRED) -> Any:
        self._unread.discard(tag)
        if tag not in self._values and default is not _REQUIRED:
            return default
        if not isinstance(value := self._values.get(tag), kinds):
            raise GraphError(f"expected {what} in the field <{tag}>")
        return value

    def real(self, tag: str, default: float = _REQUIRED, *, positive: bool = False) -> float:
        value = self._get(tag, bytes | float, "a number", default)
        number = struct.unpack("<f", value)[0] if isinstance(value, bytes) else value
        if not (1e-18 if positive else -1e38) < number < (1e18 if positive else 1e38):
            raise GraphError(f"<{tag}> is {number:g}")
        return float(number)

    def size(self, tag: str, default: int = _REQUIRED, least: int = 1, most: int = MAX_DIM) -> int:
        value = self._get(tag, bytes | float, "an integer", default)
        number = struct.unpack("<i", value)[0] if isinstance(value, bytes) else value
        if not least <= number <= most or number != math.floor(number):
            raise GraphError(f"<{tag}> is {number}, not an integer from {least:,} to {most:,}")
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

    def fixed(self, tag: str, axes: int = 1) -> Tensor:
        """A vector or a matrix."""
        what = "a vector" if axes == 1 else "a matrix"
        array = self._get(tag, np.ndarray, what)
        if axes == 1 and array.ndim == 2 and len(array) <= 1:  # text does not tell them apart
            array = array.reshape(-1)
        if array.ndim != axes:
            raise GraphError(f"expected {what} in the field <{tag}>")
        return as_tensor(array)

    def learned(self, tag: str, axes: int = 1) -> nn.Parameter:
        return nn.Parameter(self.fixed(tag, axes))
