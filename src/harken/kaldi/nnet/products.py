"""Affine layers, which are nearly all of a network's work, by the fastest method for each size."""

import torch
from torch import Tensor
from torch.nn import functional

from harken.kaldi.nnet.descriptors import Taps, join

MIN_WEIGHTS_TO_CONVOLVE = 2**17  # with fewer, the set-up of PyTorch's convolution costs too much


def arrange(weight: Tensor) -> None:
    """Store a small layer's weights in input-major order, which its products read fastest."""
    if weight.numel() < MIN_WEIGHTS_TO_CONVOLVE:
        weight.data = weight.data.T.contiguous().T


def affine(*operands: Tensor | Taps, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply the weights to concatenated (batch, time, dim) frames, or convolve them with `Taps`."""
    first = operands[0]
    frames, stride, dilation = first if isinstance(first, Taps) else (join(*operands), 1, 1)  # type: ignore[arg-type]
    taps = weight.shape[1] // frames.shape[2]
    is_small = weight.numel() < MIN_WEIGHTS_TO_CONVOLVE
    if is_small and _can_use_kernel(frames, weight):
        from harken.kaldi.nnet.product_kernel import convolve  # loads Numba

        weights, biases = weight.numpy().T, None if bias is None else bias.numpy()
        if (result := convolve(frames.numpy(), stride, dilation, weights, biases)) is not None:
            return torch.from_numpy(result)
    if not isinstance(first, Taps):
        return functional.linear(frames, weight, bias)
    # On CUDA, convolutions round to TF32 by default, and products do not.
    if is_small or frames.is_cuda:
        bounds = ((k * dilation, (k + 1 - taps) * dilation or None) for k in range(taps))
        spliced = join(*(frames[:, start:stop:stride] for start, stop in bounds))
        return functional.linear(spliced, weight, bias)
    # In the channels-last layout, neither the frames nor the filters need to be copied.
    filters = weight.unflatten(1, (taps, -1))
    image, filters = (tensor[:, None].permute(0, 3, 1, 2) for tensor in (frames, filters))
    return functional.conv2d(image, filters, bias, (1, stride), dilation=(1, dilation))[:, :, 0].mT


def _can_use_kernel(frames: Tensor, weight: Tensor) -> bool:
    """The kernel has one thread, single precision and no gradients, and cannot be traced."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_grad_enabled())
        and torch.get_num_threads() == 1
        and frames.is_cpu
        and frames.dtype == weight.dtype == torch.float32
        and frames.shape[1] > 8
    )
