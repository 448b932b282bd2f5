"""Lattice-free maximum mutual information (Povey and others, 2016), with Kaldi's arithmetic."""

import logging
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harken.collate.chain_graphs import ChainGraph, ChainGraphBatch
from harken.errors import ConfigError, DataError
from harken.losses import lfmmi_torch
from harken.losses.sequence import Reduction, check_reduction

log = logging.getLogger(__name__)

MAX_OUTPUT = 30  # the denominator clamps the outputs to this, so that single precision suffices


class LfmmiTerms(NamedTuple):
    """Each field is (batch,). The loss and the objective are 0 where an utterance has no path."""

    loss: Tensor
    objective: Tensor  # the numerator's log-probability minus the denominator's; no gradient
    denominator: Tensor
    has_path: Tensor


def lfmmi_loss(
    outputs: Tensor,
    lengths: Tensor,
    numerators: ChainGraphBatch,
    denominator: ChainGraph | ChainGraphBatch,
    *,
    xent_outputs: Tensor | None = None,
    leaky_hmm_coefficient: float = 0.1,
    l2_regularize: float = 0,
    xent_regularize: float = 0.1,
    reduction: Reduction = "mean",
) -> Tensor:
    """The LF-MMI loss of a batch: minus Kaldi's chain objective, with its regularisers.

    An utterance whose numerator has no path of its length adds nothing; a warning counts them.

    Args:
        outputs: (batch, time, pdfs), with no softmax, and with (batch,) `lengths`.
        xent_outputs: a second head's logits, which learn the numerator's occupancies.
        leaky_hmm_coefficient: the denominator's probability of jumping to any state.
        reduction: `mean` divides by the frames of the utterances that have a path.
    """
    check_reduction(reduction)
    loss, _, _, has_path = lfmmi_terms(
        outputs,
        lengths,
        numerators,
        denominator,
        xent_outputs=xent_outputs,
        leaky_hmm_coefficient=leaky_hmm_coefficient,
        l2_regularize=l2_regularize,
        xent_regularize=xent_regularize,
    )
    if skipped := int((~has_path).sum()):
        message = "%d of %d utterances have no numerator path, and add no loss"
        log.warning(message, skipped, len(loss))
    if reduction == "none":
        return loss
    frames = (torch.as_tensor(lengths).to(loss.device) * has_path).sum().clamp(min=1)
    return loss.sum() / (frames if reduction == "mean" else 1)


def lfmmi_terms(
    outputs: Tensor,
    lengths: Tensor,
    numerators: ChainGraphBatch,
    denominator: ChainGraph | ChainGraphBatch,
    *,
    xent_outputs: Tensor | None = None,
    leaky_hmm_coefficient: float = 0.1,
    l2_regularize: float = 0,
    xent_regularize: float = 0.1,
) -> LfmmiTerms:
    """Each utterance's `lfmmi_loss` as `loss`, with `objective`, `denominator` and `has_path`."""
    lengths = torch.as_tensor(lengths)
    shared = denominator if isinstance(denominator, ChainGraph) else denominator.shared
    has_numerators = isinstance(numerators, ChainGraphBatch) and numerators.log_domain
    if not shared or shared.log_domain or shared.is_empty or not has_numerators:
        raise ConfigError(
            'The denominator must be one ChainGraph(fst, "leaky", "ones") with arcs, and the '
            "numerators a ChainGraphBatch of ChainGraph(fst, log_domain=True)."
        )
    if min(leaky_hmm_coefficient, l2_regularize, xent_regularize) < 0:
        raise ConfigError("The leak and the regularisers cannot be negative.")
    _check(outputs, lengths, numerators, shared, xent_outputs)
    lengths = lengths.to(outputs.device, torch.int64)
    times = torch.arange(outputs.shape[1], device=outputs.device)
    padding = (times >= lengths[:, None]).nonzero(as_tuple=True)

    def masked_copy(values: Tensor) -> Tensor:
        dtype = torch.promote_types(outputs.dtype, torch.float32)
        values = values.to(dtype, memory_format=torch.contiguous_format, copy=True)
        return values.index_put_(padding, values.new_zeros(()))

    # The gradients are known, so autograd need not go back through these passes.
    with torch.no_grad(), torch.autocast(outputs.device.type, enabled=False):
        scores, backend = masked_copy(outputs), lfmmi_torch
        if scores.is_cpu and scores.dtype == torch.float32:
            from harken.losses import lfmmi_cpu as backend  # type: ignore[no-redef]  # loads Numba
        num, occupancy = backend.numerator(scores, lengths, numerators)
        emissions = scores.clamp(-MAX_OUTPUT, MAX_OUTPUT).exp_()
        den, gradient = backend.denominator(emissions, lengths, shared, leaky_hmm_coefficient)
        has_path = (num != -torch.inf) | scores.amax((1, 2)).isnan()  # NaN must show in the loss
        objective = torch.where(has_path, num - den, 0).to(scores.dtype)
        # Minus infinity marks a pdf that the caller has ruled out.
        scores.nan_to_num_(torch.nan, torch.inf, 0)
        gradient.sub_(occupancy).add_(scores, alpha=l2_regularize)
        penalty = l2_regularize / 2 * torch.linalg.vector_norm(scores, dim=(1, 2)).square()
    loss = _WithGradient.apply(outputs, penalty - objective, gradient)
    if xent_outputs is not None and xent_regularize:
        with torch.no_grad(), torch.autocast(outputs.device.type, enabled=False):
            log_probs = masked_copy(xent_outputs).log_softmax(-1)
            entropy = -torch.linalg.vecdot(occupancy.flatten(1), log_probs.flatten(1))
            gradient = log_probs.exp_().mul_(occupancy.sum(-1, keepdim=True)).sub_(occupancy)
        loss = loss + xent_regularize * _WithGradient.apply(xent_outputs, entropy, gradient)
    return LfmmiTerms(torch.where(has_path, loss, 0), objective, den.to(loss.dtype), has_path)


class _WithGradient(torch.autograd.Function):
    """Attaches a known gradient for the (batch, time, pdfs) outputs to the (batch,) losses."""

    @staticmethod
    def forward(context: Any, outputs: Tensor, losses: Tensor, gradient: Tensor) -> Tensor:
        context.save_for_backward(gradient.to(outputs.dtype))
        return losses.clone()

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = context.saved_tensors
        return gradient * weights.to(gradient.dtype)[:, None, None], None, None


def _check(
    outputs: Tensor,
    lengths: Tensor,
    numerators: ChainGraphBatch,
    denominator: ChainGraph,
    xent: Tensor | None,
) -> None:
    """Check every shape and index: the kernels do not, and a user may have edited the tensors."""
    if outputs.dim() != 3 or not outputs.is_floating_point() or not outputs.numel():
        raise DataError(f"outputs must fill (batch, time, pdfs): {tuple(outputs.shape)}.")
    batch, time, pdfs = outputs.shape
    if xent is not None and xent.shape != outputs.shape:
        raise DataError(f"xent_outputs has the shape {tuple(xent.shape)}, unlike the outputs.")
    in_range = not ((lengths < 0) | (lengths > time)).any()
    if lengths.shape != (batch,) or lengths.is_floating_point() or not in_range:
        raise DataError(f"lengths must be {batch} integers from 0 to {time}: {lengths}.")
    graphs = ("numerators", numerators, (batch,)), ("denominator", denominator, ())
    for name, graph, batch_axis in graphs:
        states, arcs = graph.num_states, graph.num_transitions
        shapes: dict[str, Any] = {f"{k}_probs": (states,) for k in ("initial", "final", "leaky")}
        for way in ("forward", "backward"):
            shapes |= {f"{way}_transitions": (arcs, 3), f"{way}_transition_probs": (arcs,)}
            shapes[f"{way}_transition_indices"] = states, 2
        if any(getattr(graph, key).shape != batch_axis + shape for key, shape in shapes.items()):
            raise DataError(
                f"The {name} do not fit a batch of {batch}. Give one for each utterance."
            )
        for way in ("forward", "backward"):
            rows = getattr(graph, f"{way}_transitions").numpy()
            ranges = getattr(graph, f"{way}_transition_indices").numpy()
            if rows[..., 2].max(initial=0) >= pdfs:
                raise DataError(
                    f"The {name} use pdf {rows[..., 2].max()}, and the outputs end at {pdfs - 1}. "
                    "Use graphs that were made for this network."
                )
            is_valid = rows[..., :2].max(initial=-1) < states and ranges.max(initial=0) <= arcs
            if not is_valid or min(rows.min(initial=0), ranges.min(initial=0)) < 0:
                raise DataError(f"The {name} name states or arcs that they lack. Make them again.")
