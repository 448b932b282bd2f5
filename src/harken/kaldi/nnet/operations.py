"""What Kaldi's components compute at test time. Every tensor of frames is (batch, time, dim)."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from harken.kaldi.nnet.descriptors import join

MIN_PROBABILITY = 1e-20


def block_affine(frames: Tensor, weight: Tensor, bias: Tensor, blocks: int) -> Tensor:
    inputs, weights = frames.unflatten(-1, (blocks, -1)), weight.unflatten(0, (blocks, -1))
    return torch.einsum("btki,koi->btko", inputs, weights).flatten(2) + bias


def repeated_affine(frames: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(frames.unflatten(-1, (-1, weight.shape[1])), weight, bias).flatten(2)


def identity(frames: Tensor) -> Tensor:
    return frames


def constant(frames: Tensor, value: Tensor) -> Tensor:
    return value.expand(*frames.shape[:2], -1)


def scale(frames: Tensor, factor: float) -> Tensor:
    return frames if factor == 1 else frames * factor


def scale_and_offset(
    frames: Tensor, scales: Tensor | None = None, offsets: Tensor | None = None
) -> Tensor:
    """Scale and shift each frame. Vectors shorter than a frame are repeated across it."""
    size = (offsets if scales is None else scales).shape[0]  # type: ignore[union-attr]
    if size != frames.shape[-1]:
        return scale_and_offset(frames.unflatten(-1, (-1, size)), scales, offsets).flatten(2)
    if scales is not None and offsets is not None:
        return torch.addcmul(offsets, frames, scales)
    return frames + offsets if scales is None else frames * scales  # type: ignore[operator]


def invertible_scale_and_offset(frames: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
    away_from_zero = torch.where(scales < 0, scales.clamp(max=-1e-4), scales.clamp(min=1e-4))
    return scale_and_offset(frames, away_from_zero, offsets)


def softmax(frames: Tensor) -> Tensor:
    return frames.softmax(-1).clamp(min=MIN_PROBABILITY)


def block_softmax(frames: Tensor, sizes: list[int]) -> Tensor:
    return join(*(block.softmax(-1) for block in frames.split(sizes, -1)))


def log_softmax(frames: Tensor, floor: float | None = None) -> Tensor:
    logs = frames.log_softmax(-1)
    return logs if floor is None else logs.clamp(min=floor)


def log(frames: Tensor) -> Tensor:
    return frames.clamp(min=MIN_PROBABILITY).log()


def renormalised(frames: Tensor, scales: Tensor) -> Tensor:
    scaled = frames * scales
    return scaled / scaled.sum(-1, keepdim=True)


def normalize(frames: Tensor, block: int, rms: float = 1, add_log_stddev: bool = False) -> Tensor:
    blocks = frames.unflatten(-1, (-1, block))
    squares = (blocks.square().mean(-1, keepdim=True) / rms**2).clamp(min=2.0**-66)
    normalised = blocks * squares.rsqrt()
    if add_log_stddev:
        normalised = join(normalised, (squares.sqrt() * rms).log())
    return normalised.flatten(2)


def pnorm(frames: Tensor, groups: int, power: float = 2) -> Tensor:
    return torch.linalg.vector_norm(frames.unflatten(-1, (groups, -1)), power, dim=-1)


def maxout(frames: Tensor, groups: int) -> Tensor:
    return frames.unflatten(-1, (groups, -1)).amax(-1)


def sum_groups(frames: Tensor, ends: Tensor) -> Tensor:
    totals = functional.pad(frames.double().cumsum(-1).index_select(-1, ends - 1), (1, 0))
    return (totals[..., 1:] - totals[..., :-1]).to(frames.dtype)


def sum_blocks(frames: Tensor, block: int, factor: float) -> Tensor:
    return frames.unflatten(-1, (-1, block)).sum(-2) * factor


def product(frames: Tensor, block: int) -> Tensor:
    return functools.reduce(torch.mul, frames.unflatten(-1, (-1, block)).unbind(-2))


def permute(frames: Tensor, columns: Tensor) -> Tensor:
    return frames.index_select(-1, columns)


def chain(frames: Tensor, parts: torch.nn.Module) -> Tensor:
    return parts(frames)


def lstm(frames: Tensor, peepholes: Tensor, clip: float = 0) -> Tensor:
    """Map the gates i, f, g, o, the cell and any three dropout scales to the cell and output."""
    size = peepholes.shape[1]
    i, f, g, o, cell = frames[..., : 5 * size].split(size, -1)
    i = torch.addcmul(i, cell, peepholes[0]).sigmoid()
    f = torch.addcmul(f, cell, peepholes[1]).sigmoid()
    if dropout := frames.shape[-1] > 5 * size:
        i, f = i * frames[..., -3:-2], f * frames[..., -2:-1]
    cell = torch.addcmul(f * cell, i, g.tanh())
    if clip > 0:
        cell = cell.clamp(-clip, clip)
    output = torch.addcmul(o, cell, peepholes[2]).sigmoid() * cell.tanh()
    return join(cell, output * frames[..., -1:] if dropout else output)


def gru(frames: Tensor, weight: Tensor) -> Tensor:
    """Map z, r, the input's part, the cell and any projected state to the candidate and cell."""
    cells, states = weight.shape
    sizes = [cells, states, cells, cells, *([states] if states != cells else [])]
    update, reset, hpart, cell, *projected = frames.split(sizes, -1)
    state = projected[0] if projected else cell
    candidate = (hpart + functional.linear(reset * state, weight)).tanh()
    return join(candidate, torch.addcmul(candidate, update, cell - candidate))


def output_gru(frames: Tensor, weight: Tensor) -> Tensor:
    update, hpart, cell = frames.split(weight.shape[0], -1)
    candidate = torch.addcmul(hpart, weight, cell).tanh()
    return join(candidate, torch.addcmul(candidate, update, cell - candidate))


def patch_convolution(
    *frames: Tensor, patches: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """Apply filters to the columns in each row of `patches`. One index past the end reads zero."""
    padded = functional.pad(join(*frames), (0, 1))
    inputs = padded.index_select(-1, patches.flatten()).unflatten(-1, patches.shape)
    return functional.linear(inputs, weight, bias).flatten(2)


def pool(frames: Tensor, patches: Tensor, average: bool = False) -> Tensor:
    """Take the maximum or the mean of the columns in each row of (outputs, pooled) `patches`."""
    inputs = frames.index_select(-1, patches.flatten()).unflatten(-1, patches.shape)
    return inputs.mean(-1) if average else inputs.amax(-1)


def moments(frames: Tensor, with_squares: bool) -> Tensor:
    ones = torch.ones_like(frames[..., :1])
    return join(ones, frames, frames.square()) if with_squares else join(ones, frames)


def statistics(sums: Tensor, log_counts: int, variance_floor: float | None) -> Tensor:
    """Map a count and sums to means. With `variance_floor`, squares follow and give deviations."""
    count = sums[..., :1].clamp(min=1)
    result = sums[..., 1:] / count
    if variance_floor is not None:
        mean, squares = result.unflatten(-1, (2, -1)).unbind(-2)
        result = join(mean, (squares - mean.square()).clamp(min=variance_floor).sqrt())
    return join(count.log().expand(-1, -1, log_counts), result) if log_counts else result


def attention(
    *frames: Tensor, now: int, heads: int, keys: int, values: int, factor: float, with_weights: bool
) -> Tensor:
    """Attend over the frames at each time offset. `frames[now]`, at offset 0, has the queries."""
    taps = [tap.unflatten(-1, (heads, -1)) for tap in frames]
    query, biases = taps[now][..., keys + values :].split([keys, len(frames)], -1)
    scores = torch.stack([(tap[..., :keys] * query).sum(-1) for tap in taps], -1)
    weights = (scores * factor + biases).softmax(-1)
    output = weights[..., :1] * taps[0][..., keys : keys + values]
    for index, tap in enumerate(taps[1:], 1):
        output = torch.addcmul(output, weights[..., index, None], tap[..., keys : keys + values])
    return (join(output, weights) if with_weights else output).flatten(2)
