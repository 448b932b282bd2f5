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

PIECE_VALUES = 2**22  # the most logits that are computed at once on a CPU; 32 times more on a GPU


def transducer_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: Reduction = "mean",
) -> Tensor:
    """The transducer (RNN-T) loss: minus the log-probability of each target over all alignments.

    Args:
        logits: (batch, time, length + 1, tokens), before the softmax. Padding may be anything.
        targets: (batch, length), padded with anything.
        logit_lengths, target_lengths: (batch,).
        blank: the blank's token. A negative one counts from the end.
        reduction: `mean` or `sum` over the batch, or `none`.
    """
    if logits.dim() != 4 or not logits.is_floating_point() or not logits.numel():
        raise DataError(f"logits must fill (batch, time, length + 1, tokens): {logits.shape}.")
    logit_lengths, target_lengths = torch.as_tensor(logit_lengths), torch.as_tensor(target_lengths)
    blank = blank + logits.shape[3] if blank < 0 else blank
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
    """`transducer_loss` of `output(tanh(frame + prediction))`, computed in parts to save memory.

    Args:
        frames: (batch, time, width).
        predictions: (batch, length + 1, width).
        targets: (batch, length), padded with anything. The blank is token 0.
    """
    shape = (*frames.shape[:2], predictions.shape[1], output.out_features)
    labels = _labels(shape, targets, frame_lengths, target_lengths, 0, frames.device)
    bias = output.weight.new_zeros(shape[3]) if output.bias is None else output.bias
    inputs = frames, predictions, output.weight, bias
    budget = PIECE_VALUES * (32 if frames.is_cuda else 1)
    if math.prod(shape) <= budget:
        edges = _joint_edges(*inputs, labels)
    else:
        # A piece is part of one utterance, so that no padding is computed.
        sizes = zip(frame_lengths.tolist(), (target_lengths + 1).tolist(), strict=True)
        pieces = []
        for item, (length, positions) in enumerate(sizes):
            step = max(1, budget // (positions * shape[3]))
            times = (slice(start, min(start + step, length)) for start in range(0, length, step))
            pieces += [(slice(item, item + 1), each, slice(positions)) for each in times]
        edges = _PiecewiseEdges.apply(*inputs, labels, pieces)
    return _reduce(_Lattice.apply(edges, frame_lengths, target_lengths), reduction)


def edge_scores(logits: Tensor, labels: Tensor) -> Tensor:
    """(batch, time, positions, tokens) to the (..., 2) log-probabilities of blank 0 and label."""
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
    """(batch, length + 1): the label that leaves each position, or the blank. Checks all input."""
    batch, time, positions, tokens = shape
    has_lengths = lengths.shape == target_lengths.shape == (batch,)
    if targets.shape != (batch, positions - 1) or not has_lengths:
        raise DataError(
            f"Logits of shape {tuple(shape)} need targets of shape {(batch, positions - 1)} and "
            f"{batch} lengths of each kind, not {tuple(targets.shape)}, {tuple(lengths.shape)} and "
            f"{tuple(target_lengths.shape)}."
        )
    bad_frames = (lengths < 1) | (lengths > time)
    if bad_frames.any() or ((target_lengths < 0) | (target_lengths >= positions)).any():
        raise DataError(
            f"logit_lengths must be 1 to {time} and target_lengths 0 to {positions - 1}, not "
            f"{lengths.tolist()} and {target_lengths.tolist()}."
        )
    labels = functional.pad(targets.to(device, torch.int64), (0, 1))
    mask = torch.arange(positions, device=device) < target_lengths.to(device)[:, None]
    is_wrong = (labels < 0) | (labels >= tokens) | (labels == blank)
    if not 0 <= blank < tokens or (is_wrong & mask).any():
        raise DataError(f"The blank, {blank}, and the targets must differ and be below {tokens}.")
    return labels.where(mask, blank)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    check_reduction(reduction)
    return losses if reduction == "none" else getattr(losses, reduction)()


def _kernels(tensor: Tensor) -> Any:
    """The module with `edge_scores`, `logit_gradients` and `forward_backward` for this device."""
    if tensor.is_cuda and tensor.dtype != torch.float64 and importlib.util.find_spec("triton"):
        return importlib.import_module("harken.losses.transducer_triton")
    return importlib.import_module("harken.losses.transducer_cpu")


class _EdgeScores(torch.autograd.Function):
    """`edge_scores` for any blank, with a backward pass that stores no softmax."""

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
    """`_joint_edges` by pieces: slices of items, times and positions. Backward recomputes them.

    `torch.utils.checkpoint` would leave small records between the pieces, which keep the allocator
    from using their memory again.
    """

    @staticmethod
    def forward(context: Any, *inputs: Any) -> Tensor:
        *tensors, context.pieces = inputs
        context.save_for_backward(*tensors)
        frames, predictions, weight, bias, labels = tensors
        device = frames.device.type
        is_mixed = torch.is_autocast_enabled(device)
        context.autocast = device, torch.get_autocast_dtype(device), is_mixed
        dtype = torch.promote_types(frames.dtype, torch.float32)
        edges = frames.new_zeros(*frames.shape[:2], predictions.shape[1], 2, dtype=dtype)
        for item, times, positions in context.pieces:
            parts = frames[item, times], predictions[item, positions], weight, bias
            edges[item, times, positions] = _joint_edges(*parts, labels[item, positions])
        return edges

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, labels = context.saved_tensors
        totals = [torch.zeros_like(each, dtype=gradients.dtype) for each in inputs]
        for item, times, positions in context.pieces:
            slices: tuple[Any, ...] = (item, times), (item, positions), ..., ...
            parts = [x[i].detach().requires_grad_() for x, i in zip(inputs, slices, strict=True)]
            arguments = [*parts, labels[item, positions]]
            with torch.enable_grad(), torch.autocast(*context.autocast):
                edges = _joint_edges(*arguments)
            part_gradients = torch.autograd.grad(edges, parts, gradients[item, times, positions])
            for total, index, gradient in zip(totals, slices, part_gradients, strict=True):
                total[index].add_(gradient)
        return *totals, None, None


class _Lattice(torch.autograd.Function):
    """(batch, time, positions, 2) edge scores to the (batch,) losses."""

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
