"""The same three functions as `transducer_cpu`, for CUDA. Offsets have 64 bits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_MAX_BLOCK = 2048
# Stands for minus infinity, whose differences would be NaN.
_LOG_ZERO = tl.constexpr(-1e30)


def _block(size: int) -> int:
    return int(min(triton.next_power_of_2(size), _MAX_BLOCK))


def edge_scores(rows: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    normalisers, size = rows.new_empty(len(rows), dtype=torch.float32), rows.shape[1]
    edges = normalisers.new_empty(len(rows), 2)
    with torch.cuda.device_of(rows):
        _edge_scores[(len(rows),)](rows, labels, normalisers, edges, blank, size, _block(size))
    return normalisers, edges


def logit_gradients(
    rows: Tensor, normalisers: Tensor, labels: Tensor, blank: int, weights: Tensor
) -> Tensor:
    result, size = torch.empty_like(rows), rows.shape[1]
    with torch.cuda.device_of(rows):
        launch = _logit_gradients[(len(rows),)]
        launch(rows, normalisers, labels, weights, result, blank, size, _block(size))
    return result


def forward_backward(edges: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    batch, time, positions, _ = edges.shape
    totals, shares = edges.new_empty(batch), torch.zeros_like(edges)
    scores, by_blank = edges.new_empty(2, batch, time, positions, dtype=torch.float64)
    with torch.cuda.device_of(edges):
        launch, block = _forward_backward[(batch,)], triton.next_power_of_2(positions)
        launch(edges, sizes, scores, by_blank, totals, shares, time, positions, block)
    return totals, shares


@triton.jit
def _edge_scores(rows, labels, normalisers, edges, blank, size, block: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    peaks, sums = tl.full([block], _LOG_ZERO, tl.float32), tl.zeros([block], tl.float32)
    for start in range(0, size, block):
        ids = start + tl.arange(0, block)
        values = tl.load(rows + row * size + ids, ids < size, float("-inf")).to(tl.float32)
        higher = tl.maximum(peaks, values)
        sums, peaks = sums * tl.exp(peaks - higher) + tl.exp(values - higher), higher
    peak = tl.max(peaks, 0)
    shift, label = peak + tl.log(tl.sum(sums * tl.exp(peaks - peak), 0)), tl.load(labels + row)
    tl.store(normalisers + row, shift)
    tl.store(edges + 2 * row, tl.load(rows + row * size + blank).to(tl.float32) - shift)
    tl.store(edges + 2 * row + 1, tl.load(rows + row * size + label).to(tl.float32) - shift)


@triton.jit
def _logit_gradients(rows, normalisers, labels, weights, result, blank, size, block: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    to_blank, to_label = tl.load(weights + 2 * row), tl.load(weights + 2 * row + 1)
    shift, label = tl.load(normalisers + row), tl.load(labels + row)
    for start in range(0, size, block):
        ids = start + tl.arange(0, block)
        values = tl.load(rows + row * size + ids, ids < size, float("-inf")).to(tl.float32)
        spread = tl.exp(values - shift) * (-to_blank - to_label)
        total = tl.where((to_blank == 0) & (to_label == 0), 0.0, spread)
        total += tl.where(ids == blank, to_blank, 0.0) + tl.where(ids == label, to_label, 0.0)
        tl.store(result + row * size + ids, total.to(result.dtype.element_ty), ids < size)


@triton.jit
def _forward_backward(
    edges, sizes, scores, by_blank, totals, shares, max_frames, width, block: tl.constexpr
):
    """One program runs each lattice, by diagonals, whose cells are independent."""
    item = tl.program_id(0).to(tl.int64)
    frames, positions = tl.load(sizes + 2 * item), tl.load(sizes + 2 * item + 1)
    origin, u = item * max_frames * width, tl.arange(0, block)
    last = origin + (frames - 1) * width + positions - 1
    tl.store(scores + origin, 0.0)
    tl.store(shares + 2 * last, 1.0)
    tl.debug_barrier()
    for diagonal in range(1, frames + positions - 1):
        time = diagonal - u
        cell = origin + time * width + u
        inside = (time >= 0) & (time < frames) & (u < positions)
        has_blank, has_label = inside & (time > 0), inside & (u > 0)
        blank = tl.load(scores + cell - width, has_blank, _LOG_ZERO)
        blank += tl.load(edges + 2 * (cell - width), has_blank, 0.0)
        label = tl.load(scores + cell - 1, has_label, _LOG_ZERO)
        label += tl.load(edges + 2 * cell - 1, has_label, 0.0)
        ratio = tl.exp(-tl.abs(blank - label))
        tl.store(scores + cell, tl.maximum(blank, label) + tl.log(1 + ratio), inside)
        tl.store(by_blank + cell, tl.where(blank >= label, 1.0, ratio) / (1 + ratio), inside)
        tl.debug_barrier()
    tl.store(totals + item, (tl.load(scores + last) + tl.load(edges + 2 * last)).to(tl.float32))
    for step in range(frames + positions - 2):
        time = frames + positions - 2 - step - u
        cell = origin + time * width + u
        inside = (time >= 0) & (time < frames) & (u < positions)
        flow = tl.load(shares + 2 * cell, inside, 0.0) + tl.load(shares + 2 * cell + 1, inside, 0.0)
        share = tl.load(by_blank + cell, inside, 0.0).to(tl.float32)
        tl.store(shares + 2 * (cell - width), flow * share, inside & (time > 0))
        tl.store(shares + 2 * cell - 1, flow * (1 - share), inside & (u > 0))
        tl.debug_barrier()
