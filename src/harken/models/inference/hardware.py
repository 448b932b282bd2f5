"""What this processor's matrix products can do, as PyTorch's library oneDNN uses it."""

import functools
import platform

import torch


@functools.cache
def has_onednn() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    # They are the operators that `torch.compile` calls, and PyTorch does not promise to keep them.
    has_floats = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return is_x86 and has_floats and hasattr(torch.ops.onednn, "qlinear_pointwise")


@functools.cache
def has_bfloat16() -> bool:
    """In its own instructions. oneDNN would also imitate them, slowly."""
    return adds_bytes_exactly() and torch.cpu._is_avx512_bf16_supported()


@functools.cache
def adds_bytes_exactly() -> bool:
    """Without VNNI, products of bytes are added in pairs in 16 bits, which may overflow.

    It is tried, because `ONEDNN_MAX_CPU_ISA` may keep oneDNN from what the processor has.
    """
    if not has_onednn():
        return False
    weight, inputs = torch.full((64, 64), 127).char(), torch.full((4, 64), 255).byte()
    return bool((packed_product(inputs, 0, pack(weight)) == 64 * 127 * 255).all())


@functools.cache
def reads_plain_bytes() -> bool:
    """Whether `torch._int_mm` is quick. Elsewhere it is a simple loop."""
    return adds_bytes_exactly() and torch.cpu._is_vnni_supported()


Packed = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # with its scales and its zeros


def pack(weight: torch.Tensor) -> Packed:
    """(outputs, inputs) of int8 in oneDNN's own order."""
    packed = torch.ops.onednn.qlinear_prepack(weight, None)
    return packed, torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.int64)


def packed_product(codes: torch.Tensor, zero: int, weight: Packed) -> torch.Tensor:
    """(rows, inputs) of uint8, less `zero`, to (rows, outputs) float32."""
    return torch.ops.onednn.qlinear_pointwise(
        codes, 1.0, zero, *weight, None, 1.0, 0, torch.float32, "none", [], ""
    )
