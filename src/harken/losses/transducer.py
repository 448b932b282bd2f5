"""The transducer loss (Graves, 2012).

Of each cell's scores only two matter to the lattice: the blank's and the next label's. So the
softmax is never stored, and the joint network can be run piece by piece.
"""

import importlib.util
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.errors import DataError
from harken.losses.sequence import Reduction, check_reduction

PIECE_VALUES = 2**22  # of the joint tensor at once on a CPU; a GPU takes 32 times as many


def transducer_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: Reduction = "mean",
) -> Tensor:
    """The negative log-probability of each target, summed over its alignments.

    Args:
        logits: (batch, time, length + 1, tokens), before the softmax. Padding may be anything.
        targets: (batch, length), padded with anything.
        logit_lengths, target_lengths: (batch,).
        reduction: over the batch.
    """
    if logits.dim() != 4 or not logits.is_floating_point() or not logits.numel():
        raise DataError(f"logits must fill (batch, time, length + 1, tokens): {logits.shape}.")
    logit_lengths, target_lengths = torch.as_tensor(logit_lengths), torch.as_tensor(target_lengths)
    blank += logits.shape[3] * (blank < 0)
    labels = _labels(logits.shape, targets, logit_lengths, target_lengths, blank, logits.device)
    edges = _EdgeScores.apply(logits, labels, blank)
    return _reduce(_Lattice.apply(edges, logit_lengths, target_lengths), reduction)


def joint_logits(frames: Tensor, predictions: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The joint network. Its two inputs broadcast."""
    return functional.linear((frames + predictions).tanh(), weight, bias)


def piecewise_transducer_loss(
    frames: Tensor,
    predictions: Tensor,
    output: nn.Linear,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    reduction: Reduction = "mean",
) -> Tensor:
    """The same, with blank 0, of `output(tanh(frame + prediction))`, never whole in memory.

    Args:
        frames: (batch, time, width).
        predictions: (batch, length + 1, width).
    """
    shape = (*frames.shape[:2], predictions.shape[1], output.out_features)
    labels = _labels(shape, targets, frame_lengths, target_lengths, 0, frames.device)
    bias = output.weight.new_zeros(shape[3]) if output.bias is None else output.bias
    inputs = frames, predictions, output.weight, bias
    budget = PIECE_VALUES * (32 if frames.is_cuda else 1)
    if math.prod(shape) <= budget:
        edges = _joint_edges(*inputs, labels)
    else:
        # One utterance at a time leaves its padding out.
        pieces, sizes = [], zip(frame_lengths.tolist(), (target_lengths + 1).tolist(), strict=True)
        for item, (length, places) in enumerate(sizes):
            step = max(1, budget // (places * shape[3]))
            times = (slice(start, min(start + step, length)) for start in range(0, length, step))
            pieces += [(slice(item, item + 1), each, slice(places)) for each in times]
        edges = _PiecewiseEdges.apply(*inputs, labels, pieces)
    return _reduce(_Lattice.apply(edges, frame_lengths, target_lengths), reduction)


def edge_scores(logits: Tensor, labels: Tensor) -> Tensor:
    """(batch, time, places, tokens) to the (..., 2) log-probabilities of blank 0 and the labels."""
    return _EdgeScores.apply(logits, labels, 0)


def _joint_edges(
    frames: Tensor, predictions: Tensor, weight: Tensor, bias: Tensor, labels: Tensor
) -> Tensor:
    logits = joint_logits(frames[:, :, None], predictions[:, None], weight, bias)
    return edge_scores(logits, labels)


def _labels(
    shape: tuple[int, ...],
    targets: Tensor,
    lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    device: torch.device,
) -> Tensor:
    """(batch, length + 1): the label that leaves each place, or the blank. Checks every index."""
    batch, time, places, tokens = shape
    has_lengths = lengths.shape == target_lengths.shape == (batch,)
    if targets.shape != (batch, places - 1) or not has_lengths:
        raise DataError(
            f"Logits of shape {tuple(shape)} need targets of shape {(batch, places - 1)} and "
            f"{batch} lengths of each kind, not {tuple(targets.shape)}, {tuple(lengths.shape)} and "
            f"{tuple(target_lengths.shape)}."
        )
    if ((lengths < 1) | (lengths > time)).any() or (
        (target_lengths < 0) | (target_lengths >= places)
    ).any():
        raise DataError(
            f"logit_lengths must be 1 to {time} and target_lengths 0 to {places - 1}, not "
            f"{lengths.tolist()} and {target_lengths.tolist()}."
        )
    labels = functional.pad(targets.to(device, torch.int64), (0, 1))
    is_real = torch.arange(places, device=device) < target_lengths.to(device)[:, None]
    is_wrong = (labels < 0) | (labels >= tokens) | (labels == blank)
    if not 0 <= blank < tokens or (is_wrong & is_real).any():
        raise DataError(f"The blank, {blank}, and the targets must differ and be below {tokens}.")
    return labels.where(is_real, blank)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    check_reduction(reduction)
    return losses if reduction == "none" else getattr(losses, reduction)()


def _kernels(tensor: Tensor) -> Any:
    """The module with `edge_scores`, `logit_gradients` and `forward_backward` for this device."""
    has_triton = (
        tensor.is_cuda and tensor.dtype != torch.float64 and importlib.util.find_spec("triton")
    )
    return importlib.import_module(f"harken.losses.transducer_{'triton' if has_triton else 'cpu'}")


class _EdgeScores(torch.autograd.Function):
    """(batch, time, places, tokens) logits to the (..., 2) log-probabilities of blank and label."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor, blank: int) -> Tensor:
        rows = logits.detach().contiguous().flatten(0, 2)
        labels = labels[:, None].expand(logits.shape[:3]).flatten().contiguous()
        normalisers, edges = _kernels(rows).edge_scores(rows, labels, blank)
        context.save_for_backward(rows, normalisers, labels)
        context.blank, context.shape = blank, logits.shape
        return edges.view(*logits.shape[:3], 2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
        rows, normalisers, labels = context.saved_tensors
        weights = gradients.reshape(-1, 2).contiguous()
        result = _kernels(rows).logit_gradients(rows, normalisers, labels, context.blank, weights)
        return result.view(context.shape), None, None


class _PiecewiseEdges(torch.autograd.Function):
    """`_joint_edges` by pieces: slices of items, times and places. Backward computes them again.

    `torch.utils.checkpoint` would leave small records between the pieces, which keep the allocator
    from using their memory again.
    """

    @staticmethod
    def forward(context: Any, *inputs: Any) -> Tensor:
        *tensors, context.pieces = inputs
        context.save_for_backward(*tensors)
        frames, predictions, weight, bias, labels = tensors
        device = frames.device.type
        context.autocast = (
            device,
            torch.get_autocast_dtype(device),
            torch.is_autocast_enabled(device),
        )
        kind = torch.promote_types(frames.dtype, torch.float32)
        edges = frames.new_zeros(*frames.shape[:2], predictions.shape[1], 2, dtype=kind)
        for item, times, places in context.pieces:
            parts = frames[item, times], predictions[item, places], weight, bias
            edges[item, times, places] = _joint_edges(*parts, labels[item, places])
        return edges

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, labels = context.saved_tensors
        totals = [torch.zeros_like(each, dtype=gradients.dtype) for each in inputs]
        for item, times, places in context.pieces:
            slices: tuple[Any, ...] = (item, times), (item, places), ..., ...
            parts = [
                each[at].detach().requires_grad_() for each, at in zip(inputs, slices, strict=True)
            ]
            with torch.enable_grad(), torch.autocast(*context.autocast):
                edges = _joint_edges(parts[0], parts[1], parts[2], parts[3], labels[item, places])
            found = torch.autograd.grad(edges, parts, gradients[item, times, places])
            for total, at, gradient in zip(totals, slices, found, strict=True):
                total[at].add_(gradient)
        return *totals, None, None


class _Lattice(torch.autograd.Function):
    """(batch, time, places, 2) edge scores to the (batch,) losses."""

    @staticmethod
    def forward(context: Any, edges: Tensor, lengths: Tensor, target_lengths: Tensor) -> Tensor:
        sizes = torch.stack([lengths.to(edges.device), target_lengths.to(edges.device) + 1], 1)
        totals, shares = _kernels(edges).forward_backward(edges.detach().contiguous(), sizes.long())
        context.save_for_backward(shares)
        return -totals

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.saved_tensors[0] * -gradients[:, None, None, None], None, None
