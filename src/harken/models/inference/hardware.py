"""What this processor's matrix products can do, as PyTorch's library oneDNN uses it."""

import functools
import platform

import torch


@functools.cache
def has_onednn() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    # `torch.compile` calls these private operators, and PyTorch does not promise to keep them.
    has_floats = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return is_x86 and has_floats and hasattr(torch.ops.onednn, "qlinear_pointwise")


@functools.cache
def has_bfloat16() -> bool:
    """Whether the processor has bfloat16 instructions. Without them, oneDNN emulates slowly."""
    return has_exact_int8_sums() and torch.cpu._is_avx512_bf16_supported()


@functools.cache
def has_exact_int8_sums() -> bool:
    """Whether int8 products cannot overflow. Without VNNI, pairs of them are added in 16 bits.

    This tries one, because `ONEDNN_MAX_CPU_ISA` may keep oneDNN from what the processor has.
    """
    if not has_onednn():
        return False
    weight, inputs = torch.full((64, 64), 127).char(), torch.full((4, 64), 255).byte()
    return bool((packed_product(inputs, 0, pack(weight)) == 64 * 127 * 255).all())


@functools.cache
def has_fast_int_mm() -> bool:
    """Whether `torch._int_mm`, which needs no packing, is quick. Without VNNI it is a loop."""
    return has_exact_int8_sums() and torch.cpu._is_vnni_supported()


Packed = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # a weight, its scales and its zero points


def pack(weight: torch.Tensor) -> Packed:
    """Reorder an (outputs, inputs) int8 weight as oneDNN wants it."""
    packed = torch.ops.onednn.qlinear_prepack(weight, None)
    return packed, torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.int64)


def packed_product(codes: torch.Tensor, zero: int, weight: Packed) -> torch.Tensor:
    """Multiply (rows, inputs) uint8 codes, less the zero point, into (rows, outputs) float32."""
    return torch.ops.onednn.qlinear_pointwise(
        codes, 1.0, zero, *weight, None, 1.0, 0, torch.float32, "none", [], ""
    )
