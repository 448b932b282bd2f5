"""Lattice-free maximum mutual information (Povey and others, 2016), with Kaldi's arithmetic."""

import logging
from typing import NamedTuple

import torch
from torch import Tensor

from harken.collate.chain_graphs import ChainGraph, ChainGraphBatch
from harken.errors import ConfigError, DataError
from harken.losses import lfmmi_torch
from harken.losses.reduction import Reduction, check_reduction

log = logging.getLogger(__name__)

LIMIT = 30  # the denominator clamps the outputs to this, so that single precision suffices


class LfmmiTerms(NamedTuple):
    """Each is (batch,). The loss and the objective are 0 where an utterance has no path."""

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
    """Minus Kaldi's objective, with its regularisers. `mean` is over the frames that count.

    An utterance whose numerator has no path of its length adds nothing; a warning counts them.

    Args:
        outputs: (batch, time, pdfs), with no softmax.
        lengths: (batch,). Padding may hold anything.
        xent_outputs: the same shape: a second head's logits, which learn the numerator's occupancy.
    """
    check_reduction(reduction)
    loss, _, _, has_path = lfmmi_terms(
        *(outputs, lengths, numerators, denominator),
        xent_outputs=xent_outputs,
        leaky_hmm_coefficient=leaky_hmm_coefficient,
        l2_regularize=l2_regularize,
        xent_regularize=xent_regularize,
    )
    if skipped := int((~has_path).sum()):
        log.warning(
            "%d of %d utterances have no numerator path, and add no loss", skipped, len(loss)
        )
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
    """`lfmmi_loss` for each utterance, with its parts."""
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
    is_padding = (times >= lengths[:, None])[..., None]
    scores = outputs.to(torch.promote_types(outputs.dtype, torch.float32)).masked_fill(
        is_padding, 0
    )
    plain, backend = scores.detach().contiguous(), lfmmi_torch
    if plain.is_cpu and plain.dtype == torch.float32:
        from harken.losses import lfmmi_cpu as backend  # type: ignore[no-redef]  # loads Numba
    with torch.autocast(outputs.device.type, enabled=False):
        wanted, occupancy = backend.numerator(plain, lengths, numerators)
        emissions = plain.clamp(-LIMIT, LIMIT).exp_()
        every, rivals = backend.denominator(emissions, lengths, shared, leaky_hmm_coefficient)
        has_path = (wanted != -torch.inf) | plain.amax((1, 2)).isnan()  # NaN must show in the loss
        scores = scores.masked_fill(plain.isneginf(), 0)  # a pdf that the caller has ruled out
        # A product whose gradient is the loss's, and whose value is then put right.
        loss = (rivals.sub_(occupancy) * scores).sum((1, 2))
        objective = torch.where(has_path, wanted - every, 0).to(loss.dtype)
        loss = loss - loss.detach() - objective
        if l2_regularize:
            loss = loss + l2_regularize / 2 * scores.square().sum((1, 2))
        if xent_outputs is not None and xent_regularize:
            log_probs = xent_outputs.to(scores.dtype).masked_fill(is_padding, 0).log_softmax(-1)
            loss = loss - xent_regularize * (occupancy * log_probs).sum((1, 2))
    return LfmmiTerms(torch.where(has_path, loss, 0), objective, every.to(loss.dtype), has_path)


def _check(
    outputs: Tensor,
    lengths: Tensor,
    numerators: ChainGraphBatch,
    denominator: ChainGraph,
    xent: Tensor | None,
) -> None:
    """The kernels check nothing, and a graph's tensors are open to its user."""
    if outputs.dim() != 3 or not outputs.is_floating_point() or not outputs.numel():
        raise DataError(f"outputs must fill (batch, time, pdfs): {tuple(outputs.shape)}.")
    batch, time, pdfs = outputs.shape
    if xent is not None and xent.shape != outputs.shape:
        raise DataError(f"xent_outputs has the shape {tuple(xent.shape)}, unlike the outputs.")
    if (
        lengths.shape != (batch,)
        or lengths.is_floating_point()
        or ((lengths < 0) | (lengths > time)).any()
    ):
        raise DataError(f"lengths must be {batch} integers from 0 to {time}: {lengths}.")
    for name, graph, front in (
        ("numerators", numerators, (batch,)),
        ("denominator", denominator, ()),
    ):
        states, arcs = graph.num_states, graph.num_transitions
        shapes = {
            "transitions": (arcs, 3),
            "transition_probs": (arcs,),
            "transition_indices": (states, 2),
        }
        shapes = {f"{way}_{key}": shapes[key] for way in ("forward", "backward") for key in shapes}
        shapes |= dict.fromkeys(("initial_probs", "final_probs", "leaky_probs"), (states,))
        if any(getattr(graph, key).shape != front + shape for key, shape in shapes.items()):
            raise DataError(
                f"The {name} do not fit a batch of {batch}. Give one for each utterance."
            )
        for way in ("forward", "backward"):
            rows, ranges = (
                getattr(graph, f"{way}_{key}").numpy()
                for key in ("transitions", "transition_indices")
            )
            if rows[..., 2].max(initial=0) >= pdfs:
                raise DataError(
                    f"The {name} use pdf {rows[..., 2].max()}, and the outputs end at {pdfs - 1}. "
                    "Use graphs that were made for this network."
                )
            is_sound = rows[..., :2].max(initial=-1) < states and ranges.max(initial=0) <= arcs
            if not is_sound or min(rows.min(initial=0), ranges.min(initial=0)) < 0:
                raise DataError(f"The {name} name states or arcs that they lack. Make them again.")
