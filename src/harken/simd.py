"""A vector of floats for Numba kernels. LLVM lowers it to AVX, NEON or plain arithmetic.

Nothing here checks bounds. Numba's disk cache does not notice edits to this file: after one,
delete the `__pycache__` folders.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, models, overload, register_model

from harken.errors import warn_once

# Cached kernels are keyed by the CPU they were compiled for, so the lane count must match it.
_FOR_THIS_CPU = numba.config.CPU_NAME is None and numba.config.CPU_FEATURES is None
LANES = 16 if _FOR_THIS_CPU and "+avx512f" in get_host_cpu_features() else 8
HADAMARD_SIZE = 128

_LOG_2, _LOG_2_HIGH = math.log(2), 355 / 512  # the second has few bits, so its products are exact
_ROUNDER = 1.5 * 2**23  # adding this to a float32 rounds it to an integer

Function = TypeVar("Function", bound=Callable[..., Any])
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(cgutils.int32_t, LANES)
_LANE_BITS = [2**power for power in range(LANES.bit_length() - 1)]


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL."""
    compiled = functools.partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return cast(Function, compiled(cache=True))
    except RuntimeError:  # Numba can write neither beside the source nor in the home folder
        warn_once("Kernels are compiled at each start. Set NUMBA_CACHE_DIR to a writable folder.")
        return cast(Function, compiled())


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return cast(Function, numba.njit(forceinline=True, error_model="numpy")(function))


@inline
def aligned_zeros(size: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line."""
    memory = np.zeros(size + 16, np.float32)
    skip = -np.int64(memory.ctypes.data // 4) % 16
    return memory[skip : skip + size]


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Lanes) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _is_contiguous(array: Any, *dtypes: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype in dtypes and array.layout == "C"


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Load `LANES` values from flat position `start` of a contiguous array.

    The array holds float32, int32, or the bits of bfloat16 as uint16.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
        address = _address(context, builder, signature.args[0], *args[:2])
        values = builder.load(address, align=array.dtype.bitwidth // 8, typ=kind)
        if array.dtype == types.uint16:
            bits = builder.shl(builder.zext(values, _INDICES), _INDICES([16] * LANES))
            return builder.bitcast(bits, _VECTOR)
        return builder.sitofp(values, _VECTOR) if array.dtype == types.int32 else values

    is_supported = _is_contiguous(array, types.float32, types.int32, types.uint16)
    return (_lanes(array, types.intp), generate) if is_supported else None


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    """The reverse of `load`, to float32, bfloat16 or bytes. For bytes, values must be in range."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind, stored = ir.VectorType(context.get_data_type(array.dtype), LANES), args[2]
        if array.dtype == types.uint16:
            bits = builder.add(builder.bitcast(stored, _INDICES), _INDICES([0x8000] * LANES))
            stored = builder.trunc(builder.lshr(bits, _INDICES([16] * LANES)), kind)
        elif array.dtype != types.float32:
            rounded = builder.fadd(stored, _VECTOR([_ROUNDER] * LANES))
            stored = builder.trunc(builder.bitcast(rounded, _INDICES), kind)
        address = _address(context, builder, signature.args[0], *args[:2])
        builder.store(stored, address, align=array.dtype.bitwidth // 8)

    is_supported = _is_contiguous(array, types.float32, types.uint16, types.int8, types.uint8)
    return (types.void(array, types.intp, _lanes), generate) if is_supported else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an item of a contiguous array to be brought into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return types.void(array, types.intp), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Broadcast one number to every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), args[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, _INDICES(None))

    return _lanes(types.float32), generate


@intrinsic
def sqrt(_: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
        return builder.call(root, args)

    return _lanes(_lanes), generate


@intrinsic
def maximum(_: Any, values: Any, floor: Any) -> Any:
    """Take each lane's maximum, propagating NaN from `values`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), args[1], args[0])

    return _lanes(_lanes, _lanes), generate


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an intrinsic that reduces all lanes to one number by pairwise `combine`."""

    @intrinsic
    def fold(_: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            folded = args[0]
            for size in _LANE_BITS:
                partners = _INDICES([lane ^ size for lane in range(LANES)])
                folded = combine(builder, folded, builder.shuffle_vector(folded, folded, partners))
            return builder.extract_element(folded, cgutils.int32_t(0))

        return types.float32(_lanes), generate

    return fold


total = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
largest = _across_lanes(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


@intrinsic
def hadamard(_: Any, array: Any, start: Any, factors: Any) -> Any:
    """Multiply `HADAMARD_SIZE` floats by `factors`, and then by Sylvester's matrix, in place.

    Returns each lane's largest magnitude.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def addresses(arg: int, first: Any) -> list[Any]:
            starts = (builder.add(first, first.type(n)) for n in range(0, HADAMARD_SIZE, LANES))
            return [_address(context, builder, signature.args[arg], args[arg], n) for n in starts]

        row_addresses, rows = addresses(0, args[1]), []
        for pair in zip(row_addresses, addresses(2, args[1].type(0)), strict=True):
            row = builder.fmul(*(builder.load(each, align=4, typ=_VECTOR) for each in pair))
            for size in _LANE_BITS:
                partners = _INDICES([lane ^ size for lane in range(LANES)])
                swapped = builder.shuffle_vector(row, row, partners)
                signs = _VECTOR([-1.0 if lane & size else 1.0 for lane in range(LANES)])
                signed = builder.fmul(row, signs, flags=["contract"])
                row = builder.fadd(signed, swapped, flags=["contract"])
            rows.append(row)
        for size in (2**power for power in range(len(rows).bit_length() - 1)):
            for low in (index for index in range(len(rows)) if not index & size):
                both = rows[low], rows[low + size]
                rows[low], rows[low + size] = builder.fadd(*both), builder.fsub(*both)
        peak = _INDICES(None)  # without the sign bit, floats compare as their bits do
        for row, address in zip(rows, row_addresses, strict=True):
            builder.store(row, address, align=4)
            bits = builder.and_(builder.bitcast(row, _INDICES), _INDICES([2**31 - 1] * LANES))
            peak = builder.select(builder.icmp_signed("<", peak, bits), bits, peak)
        return builder.bitcast(peak, _VECTOR)

    are_floats = all(_is_contiguous(each, types.float32) for each in (array, factors))
    return (_lanes(array, types.intp, factors), generate) if are_floats else None


@intrinsic
def split_exponent(_: Any, values: Any) -> Any:
    """Split positive values into (e, m), where value = m * 2**e and m is from 0.71 to 1.41."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, mantissa_bits = builder.bitcast(args[0], _INDICES), _INDICES([23] * LANES)
        root_of_half = _INDICES([0x3F3504F3] * LANES)
        exponent = builder.ashr(builder.sub(bits, root_of_half), mantissa_bits)
        mantissa = builder.sub(bits, builder.shl(exponent, mantissa_bits))
        parts = builder.sitofp(exponent, _VECTOR), builder.bitcast(mantissa, _VECTOR)
        return context.make_tuple(builder, signature.return_type, parts)

    return UniTuple(_lanes, 2)(_lanes), generate


@intrinsic
def _power_of_two(_: Any, exponents: Any) -> Any:
    """Compute 2**n for integers from -126 to 127."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # The sum leaves the biased exponent in the lowest bits, and unlike a cast is safe for NaN.
        biased = builder.bitcast(builder.fadd(args[0], _VECTOR([2.0**23 + 127] * LANES)), _INDICES)
        return builder.bitcast(builder.shl(biased, _INDICES([23] * LANES)), _VECTOR)

    return _lanes(_lanes), generate


@inline
def exp(values: Any) -> Any:
    """Exponentiate values up to 88, to the last bit or two. A clamp at -60 avoids denormals."""
    values = maximum(values, splat(-60))
    whole = (values * splat(1 / _LOG_2) + splat(_ROUNDER)) - splat(_ROUNDER)
    rest = values - whole * splat(_LOG_2_HIGH) - whole * splat(_LOG_2 - _LOG_2_HIGH)
    series = splat(1 / 24) + rest * (splat(1 / 120) + rest * splat(1 / 720))
    series = splat(1) + rest * (
        splat(1) + rest * (splat(1 / 2) + rest * (splat(1 / 6) + rest * series))
    )
    return series * _power_of_two(whole)


@inline
def rough_exp(values: Any) -> Any:
    """A faster `exp`, whose relative error of 2e-4 is below that of bfloat16."""
    powers = maximum(values, splat(-60)) * splat(1 / _LOG_2)
    whole = (powers + splat(_ROUNDER)) - splat(_ROUNDER)
    rest = powers - whole
    series = splat(1) + rest * (splat(0.69328) + rest * (splat(0.24221) + rest * splat(0.05501)))
    return series * _power_of_two(whole)


@inline
def rough_sigmoid(values: Any) -> Any:
    return splat(1) / (splat(1) + rough_exp(splat(0) - maximum(values, splat(-60))))


@intrinsic
def transpose(
    _: Any, source: Any, start: Any, stride: Any, target: Any, target_start: Any, target_stride: Any
) -> Any:
    """Copy a square of `LANES` rows, which lie `stride` apart, so that its rows become columns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def addresses(first: int) -> list[Any]:
            array, origin, step = args[first : first + 3]
            starts = (builder.add(origin, builder.mul(step, step.type(n))) for n in range(LANES))
            return [_address(context, builder, signature.args[first], array, n) for n in starts]

        rows = [builder.load(address, align=4, typ=_VECTOR) for address in addresses(0)]
        # Swap the off-diagonal quarters of ever larger squares.
        for size in _LANE_BITS:
            upper = [LANES + lane - size if lane & size else lane for lane in range(LANES)]
            for row in (row for row in range(LANES) if not row & size):
                rows[row], rows[row + size] = [
                    builder.shuffle_vector(rows[row], rows[row + size], _INDICES(lanes))
                    for lanes in (upper, [lane + size for lane in upper])
                ]
        for values, address in zip(rows, addresses(3), strict=True):
            builder.store(values, address, align=4)

    arguments = source, types.intp, types.intp, target, types.intp, types.intp
    are_floats = all(_is_contiguous(each, types.float32) for each in (source, target))
    return (types.void(*arguments), generate) if are_floats else None


def _define_operator(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            # `contract` lets a product and a sum fuse; nothing is reordered.
            return getattr(builder, instruction)(*args, flags=["contract"])

        return _lanes(_lanes, _lanes), generate

    @overload(python_operator, jit_options={"forceinline": True})
    def _(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
