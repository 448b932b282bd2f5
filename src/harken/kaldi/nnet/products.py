"""Affine layers, which are nearly all of a network's work, each in the quickest way."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from harken.kaldi.nnet.descriptors import Taps, join

LEAST_WEIGHTS_TO_CONVOLVE = 2**17  # with fewer, the set-up of PyTorch's convolution costs too much


def arrange(weight: Tensor) -> None:
    """Store a small layer's weights input by input, as its products read them best."""
    if weight.numel() < LEAST_WEIGHTS_TO_CONVOLVE:
        weight.data = weight.data.T.contiguous().T


def affine(*operands: Tensor | Taps, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Of (batch, time, dim) frames joined, or of the taps of one convolution."""
    first = operands[0]
    frames, stride, gap = first if isinstance(first, Taps) else (join(*operands), 1, 1)  # type: ignore[arg-type]
    taps, is_small = weight.shape[1] // frames.shape[2], weight.numel() < LEAST_WEIGHTS_TO_CONVOLVE
    if is_small and _suits_the_kernel(frames, weight):
        weights, biases = weight.numpy().T, None if bias is None else bias.numpy()
        if (result := _kernel()(frames.numpy(), stride, gap, weights, biases)) is not None:
            return torch.from_numpy(result)
    if not isinstance(first, Taps):
        return functional.linear(frames, weight, bias)
    # On CUDA, convolutions round to TF32 by default, and products do not.
    if is_small or frames.is_cuda:
        cuts = (frames[:, k * gap : (k + 1 - taps) * gap or None : stride] for k in range(taps))
        return functional.linear(join(*cuts), weight, bias)
    # With channels last, both are convolved just as they lie in memory.
    filters = weight.unflatten(1, (taps, -1))
    image, filters = (each[:, None].permute(0, 3, 1, 2) for each in (frames, filters))
    return functional.conv2d(image, filters, bias, (1, stride), dilation=(1, gap))[:, :, 0].mT


@functools.cache
def _kernel() -> Callable[..., Any]:
    from harken.kaldi.nnet.product_kernel import convolve  # loads Numba

    return convolve


def _suits_the_kernel(frames: Tensor, weight: Tensor) -> bool:
    """It has one thread, single precision and no gradients, and cannot be traced."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_grad_enabled())
        and torch.get_num_threads() == 1
        and frames.is_cpu
        and frames.dtype == weight.dtype == torch.float32
        and frames.shape[1] > 8
    )
