"""The same three functions as `transducer_cpu`, for CUDA. Offsets have 64 bits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_LARGEST_BLOCK = 2048
# Stands for minus infinity, whose differences would be NaN.
_NEVER = tl.constexpr(-1e30)


def _block(size: int) -> int:
    return int(min(triton.next_power_of_2(size), _LARGEST_BLOCK))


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
    batch, time, places, _ = edges.shape
    totals, shares = edges.new_empty(batch), torch.zeros_like(edges)
    scores, by_blank = edges.new_empty(2, batch, time, places, dtype=torch.float64)
    with torch.cuda.device_of(edges):
        launch, block = _forward_backward[(batch,)], triton.next_power_of_2(places)
        launch(edges, sizes, scores, by_blank, totals, shares, time, places, block)
    return totals, shares


@triton.jit
def _edge_scores(rows, labels, normalisers, edges, blank, size, block: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    peaks, sums = tl.full([block], _NEVER, tl.float32), tl.zeros([block], tl.float32)
    for start in range(0, size, block):
        at = start + tl.arange(0, block)
        values = tl.load(rows + row * size + at, at < size, float("-inf")).to(tl.float32)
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
        at = start + tl.arange(0, block)
        values = tl.load(rows + row * size + at, at < size, float("-inf")).to(tl.float32)
        spread = tl.exp(values - shift) * (-to_blank - to_label)
        total = tl.where((to_blank == 0) & (to_label == 0), 0.0, spread)
        total += tl.where(at == blank, to_blank, 0.0) + tl.where(at == label, to_label, 0.0)
        tl.store(result + row * size + at, total.to(result.dtype.element_ty), at < size)


@triton.jit
def _forward_backward(
    edges, sizes, scores, by_blank, totals, shares, most_frames, width, block: tl.constexpr
):
    """One program to a lattice. It walks the diagonals, whose cells do not need each other."""
    item = tl.program_id(0).to(tl.int64)
    frames, places = tl.load(sizes + 2 * item), tl.load(sizes + 2 * item + 1)
    origin, place = item * most_frames * width, tl.arange(0, block)
    last = origin + (frames - 1) * width + places - 1
    tl.store(scores + origin, 0.0)
    tl.store(shares + 2 * last, 1.0)
    tl.debug_barrier()
    for diagonal in range(1, frames + places - 1):
        time = diagonal - place
        cell, inside = (
            origin + time * width + place,
            (time >= 0) & (time < frames) & (place < places),
        )
        later, further = inside & (time > 0), inside & (place > 0)
        waited = tl.load(scores + cell - width, later, _NEVER)
        waited += tl.load(edges + 2 * (cell - width), later, 0.0)
        emitted = tl.load(scores + cell - 1, further, _NEVER)
        emitted += tl.load(edges + 2 * cell - 1, further, 0.0)
        ratio = tl.exp(-tl.abs(waited - emitted))
        tl.store(scores + cell, tl.maximum(waited, emitted) + tl.log(1 + ratio), inside)
        tl.store(by_blank + cell, tl.where(waited >= emitted, 1.0, ratio) / (1 + ratio), inside)
        tl.debug_barrier()
    tl.store(totals + item, (tl.load(scores + last) + tl.load(edges + 2 * last)).to(tl.float32))
    for step in range(frames + places - 2):
        time = frames + places - 2 - step - place
        cell, inside = (
            origin + time * width + place,
            (time >= 0) & (time < frames) & (place < places),
        )
        through = tl.load(shares + 2 * cell, inside, 0.0) + tl.load(
            shares + 2 * cell + 1, inside, 0.0
        )
        share = tl.load(by_blank + cell, inside, 0.0).to(tl.float32)
        tl.store(shares + 2 * (cell - width), through * share, inside & (time > 0))
        tl.store(shares + 2 * cell - 1, through * (1 - share), inside & (place > 0))
        tl.debug_barrier()
