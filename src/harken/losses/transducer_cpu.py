"""The transducer loss's kernels for a CPU. `transducer` has checked every shape and index.

Rows of another type or on another device, and those shorter than a vector, go through PyTorch.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from harken.simd import LANES, exp, inline, kernel, largest, load, maximum, splat, store, total

_MIN_VALUES_PER_THREAD = 2**20


def _can_vectorise(rows: Tensor) -> bool:
    return rows.is_cpu and rows.dtype == torch.float32 and rows.shape[1] >= LANES


def _in_threads(work: Callable[..., None], *tensors: Tensor, **constants: int) -> None:
    """Share the rows among as many threads as PyTorch has."""
    count = min(torch.get_num_threads(), 1 + tensors[0].numel() // _MIN_VALUES_PER_THREAD)
    parts = zip(*(np.array_split(tensor.numpy(), count) for tensor in tensors), strict=True)
    if count == 1:
        work(*next(parts), **constants)
        return
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda arrays: work(*arrays, **constants), parts))


def _edge_columns(labels: Tensor, blank: int) -> Tensor:
    return torch.stack([torch.full_like(labels, blank), labels], 1)


def edge_scores(rows: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    """Each row's log-sum-exp, and the (rows, 2) log-probabilities of the blank and its label."""
    if not _can_vectorise(rows):
        normalisers = rows.to(torch.promote_types(rows.dtype, torch.float32)).logsumexp(1)
        return normalisers, rows.gather(1, _edge_columns(labels, blank)) - normalisers[:, None]
    normalisers, edges = rows.new_empty(len(rows)), rows.new_empty(len(rows), 2)
    _in_threads(_edge_scores, rows, labels, normalisers, edges, blank=blank)
    return normalisers, edges


def logit_gradients(
    rows: Tensor, normalisers: Tensor, labels: Tensor, blank: int, weights: Tensor
) -> Tensor:
    """The logits' gradients, from the (rows, 2) `weights`: the gradients of the edge scores."""
    if _can_vectorise(rows):
        result = torch.empty_like(rows)
        _in_threads(_logit_gradients, rows, normalisers, labels, weights, result, blank=blank)
        return result
    result = (rows - normalisers[:, None]).exp_().mul_(-weights.sum(1, keepdim=True))
    result.masked_fill_(~weights.any(1, keepdim=True), 0)
    return result.scatter_add_(1, _edge_columns(labels, blank), weights).to(rows.dtype)


def forward_backward(edges: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Each lattice's log-probability, and the share of it that passes each edge.

    Args:
        edges: (batch, time, positions, 2).
        sizes: (batch, 2): the frames and positions in use.
    """
    totals = edges.new_empty(len(edges), device="cpu")
    shares = torch.zeros_like(edges, device="cpu")
    _in_threads(_forward_backward, edges.cpu(), sizes.cpu(), totals, shares)
    return totals.to(edges.device), shares.to(edges.device)


@kernel
def _edge_scores(
    rows: ndarray, labels: ndarray, normalisers: ndarray, edges: ndarray, blank: int
) -> None:
    size = rows.shape[1]
    # The last vector of a row overlaps the one before, and only its new values count.
    last, is_new = size - LANES, (np.arange(LANES) >= -size % LANES).astype(np.float32)
    for row in range(len(rows)):
        start = row * size
        peaks = load(rows, start + last)
        for offset in range(0, last, LANES):
            peaks = maximum(peaks, load(rows, start + offset))
        peak = largest(peaks)
        sums = exp(load(rows, start + last) - splat(peak)) * load(is_new, 0)
        for offset in range(0, last, LANES):
            sums = sums + exp(load(rows, start + offset) - splat(peak))
        normalisers[row] = normaliser = peak + math.log(total(sums))
        edges[row, 0] = rows[row, blank] - normaliser
        edges[row, 1] = rows[row, labels[row]] - normaliser


@kernel
def _logit_gradients(
    rows: ndarray,
    normalisers: ndarray,
    labels: ndarray,
    weights: ndarray,
    result: ndarray,
    blank: int,
) -> None:
    size = rows.shape[1]
    for row in range(len(rows)):
        to_blank, to_label = weights[row, 0], weights[row, 1]
        if to_blank == to_label == 0:  # padding, whose logits may be NaN
            result[row] = 0
            continue
        shift, factor = splat(normalisers[row]), splat(-to_blank - to_label)
        for offset in range(0, size, LANES):
            offset = row * size + min(offset, size - LANES)
            store(result, offset, exp(load(rows, offset) - shift) * factor)
        result[row, blank] += to_blank
        result[row, labels[row]] += to_label


@inline
def _log_add(a: float, b: float) -> tuple[float, float]:
    """log(e^a + e^b), and the share of it that is a's."""
    if a == b == -np.inf:
        return a, 0.0
    ratio = math.exp(-abs(a - b))
    return max(a, b) + math.log1p(ratio), (1.0 if a >= b else ratio) / (1 + ratio)


@kernel
def _forward_backward(edges: ndarray, sizes: ndarray, totals: ndarray, shares: ndarray) -> None:
    """The forward pass stores each cell's share from a blank; the backward pass splits by it."""
    by_blank = np.empty(edges.shape[1:3])
    for item in range(len(edges)):
        frames, positions = sizes[item, 0], sizes[item, 1]
        edge, share, scores = edges[item], shares[item], np.zeros(positions)
        for time in range(frames):
            for u in range(time == 0, positions):
                blank = scores[u] + edge[time - 1, u, 0] if time else -np.inf
                label = scores[u - 1] + edge[time, u - 1, 1] if u else -np.inf
                scores[u], by_blank[time, u] = _log_add(blank, label)
        totals[item] = scores[-1] + edge[frames - 1, positions - 1, 0]
        share[frames - 1, positions - 1, 0] = 1
        for time in range(frames - 1, -1, -1):
            for u in range(positions - 1, -1, -1):
                flow = share[time, u, 0] + share[time, u, 1]
                if flow < 1e-20:  # or the products would be denormal, and very slow
                    continue
                if time:
                    share[time - 1, u, 0] = flow * by_blank[time, u]
                if u:
                    share[time, u - 1, 1] = flow * (1 - by_blank[time, u])
