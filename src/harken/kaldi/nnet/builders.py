"""Layers whose fields need some arithmetic, for the tables in `components` and `nnet1`."""

import functools
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor, nn

from harken.kaldi.nnet import descriptors, operations, products
from harken.kaldi.nnet.descriptors import Descriptor
from harken.kaldi.nnet.fields import Fields, checked_offsets
from harken.kaldi.nnet.layer import Layer, Reads
from harken.kaldi.nnet.limits import MAX_DIM, MAX_OFFSET, MAX_TERMS
from harken.kaldi.nnet.times import GraphError

_MOST_PATCH_VALUES = 16 * MAX_DIM


def _taps(
    offsets: Sequence[int], optional: Collection[int], source: Descriptor
) -> list[Descriptor]:
    taps: list[Descriptor] = [descriptors.Offset(source, offset) for offset in offsets]
    return [
        descriptors.if_defined(tap) if offset in optional else tap
        for offset, tap in zip(offsets, taps, strict=True)
    ]


def at_offsets(offsets: Sequence[int], required: Collection[int] | None = None) -> Reads:
    """The input at each time offset. Where one that is not required is missing, zeros."""
    optional = set() if required is None else set(offsets) - set(required)
    return functools.partial(_taps, checked_offsets(list(offsets)), optional)


def affine(weight: Tensor, bias: Tensor | None, offsets: Sequence[int] = ()) -> Layer:
    if bias is not None and len(bias) not in (0, len(weight)):
        raise GraphError(f"it has {len(weight)} rows but {len(bias)} biases")
    bias = bias if bias is not None and len(bias) else None
    products.arrange(weight)
    dim = weight.shape[1] // max(len(offsets), 1)
    reads = at_offsets(offsets) if offsets else None
    if len(offsets) > 1 and offsets[0] < offsets[1]:
        even = range(offsets[0], offsets[-1] + 1, offsets[1] - offsets[0])
        reads = functools.partial(_even_taps, even) if list(even) == offsets else reads
    if weight.shape[1] != dim * max(len(offsets), 1):
        raise GraphError(f"its {weight.shape[1]} columns do not divide among its time offsets")
    return Layer(products.affine, dim, reads, weight=weight, bias=bias)


def _even_taps(offsets: range, source: Descriptor) -> list[Descriptor]:
    return [descriptors.EvenOffsets(source, offsets)]


def elementwise(function: Callable[[Tensor], Tensor], *ignored: str) -> Callable[[Fields], Layer]:
    def build(fields: Fields) -> Layer:
        fields.ignore("BlockDim", *ignored)
        return Layer(function, fields.size("Dim"))

    return build


def scale_and_offset(
    scales: Tensor | None = None, offsets: Tensor | None = None, dim: int | None = None
) -> Layer:
    size = len(offsets if scales is None else scales)  # type: ignore[arg-type]
    return Layer(operations.scale_and_offset, dim or size, scales=scales, offsets=offsets)


def batch_norm(fields: Fields) -> Layer:
    mean, variance = fields.fixed("StatsMean").double(), fields.fixed("StatsVar").double()
    if not len(mean) == len(variance) == fields.size("BlockDim"):
        raise GraphError("its statistics do not have the size <BlockDim>")
    if fields.real("Count") == 0:
        raise GraphError("it has no statistics, as before training; Kaldi would make some up")
    scales = fields.real("TargetRms") * (variance.clamp(min=0) + fields.real("Epsilon")).rsqrt()
    return scale_and_offset(scales.float(), (-mean * scales).float(), fields.size("Dim"))


def normalize(fields: Fields) -> Layer:
    dim = fields.size("Dim" if "Dim" in fields else "InputDim")
    return Layer(
        operations.normalize,
        dim,
        block=fields.size("BlockDim", dim),
        rms=fields.real("TargetRms", 1.0, positive=True),
        add_log_stddev=fields.flag("AddLogStddev"),
    )


def dropout_mask(fields: Fields) -> Layer:
    dropped = fields.real("DropoutProportion") * (not fields.flag("Continuous"))
    value = torch.full((fields.size("OutputDim"),), 1 - dropped, dtype=torch.float32)
    return Layer(operations.constant, None, value=value)


def sum_groups(fields: Fields) -> Layer:
    sizes = torch.from_numpy(fields.integers("Sizes"))
    if not len(sizes) or sizes.min() < 1:
        raise GraphError("a group is empty")
    return Layer(operations.sum_groups, int(sizes.sum()), ends=sizes.cumsum(0))


def permutation(columns: Tensor, dim: int | None = None) -> Layer:
    return Layer(operations.permute, dim or len(columns), columns=columns)


def lstm(peepholes: Tensor, *, dropout: bool = False, clip: float = 0) -> Layer:
    if len(peepholes) != 3:
        raise GraphError(f"it has {len(peepholes)} rows of peepholes, not 3")
    dim = 5 * peepholes.shape[1] + 3 * dropout
    return Layer(operations.lstm, dim, peepholes=peepholes, clip=clip)


def gru(fields: Fields) -> Layer:
    cells, states = fields.size("CellDim"), fields.size("RecurrentDim")
    dim = 3 * cells + states * (1 + (states != cells))
    return Layer(operations.gru, dim, weight=fields.learned("w_h", 2))


def _splice_taps(offsets: Sequence[int], unspliced: int, source: Descriptor) -> list[Descriptor]:
    spliced = source.dim - unspliced
    taps = _taps(offsets, (), descriptors.columns(source, 0, spliced))
    if unspliced:
        taps += _taps(offsets[:1], (), descriptors.columns(source, spliced, unspliced))
    return taps


def splice(fields: Fields) -> Layer:
    if "Context" in fields:
        offsets = fields.offsets("Context")
    else:
        left, right = (fields.size(tag, 0, 0, MAX_TERMS) for tag in ("LeftContext", "RightContext"))
        offsets = list(range(-left, right + 1))
    reads = functools.partial(_splice_taps, offsets, fields.size("ConstComponentDim", 0, least=0))
    return Layer(descriptors.join, fields.size("InputDim"), reads)


def grid(*axes: tuple[int, int]) -> Tensor:
    """Column numbers with one axis for each (count, step)."""
    total, size = torch.zeros((), dtype=torch.int64), 1
    for count, step in axes:
        if not 0 < (size := size * count) <= _MOST_PATCH_VALUES:
            raise GraphError("its patches do not fit its input")
        total = total[..., None] + torch.arange(count) * step
    return total


def patch_convolution(fields: Fields, weight: Tensor, bias: Tensor) -> Layer:
    """Over frequency, in nnet1 and nnet2."""
    size, step, stride = (fields.size(tag) for tag in ("PatchDim", "PatchStep", "PatchStride"))
    blocks, count = weight.shape[1] // size, 1 + (stride - size) // step
    if fields.flag("AppendedConv"):
        patches = grid((count, step * blocks), (blocks, 1), (size, blocks)).flatten(1)
    else:
        patches = grid((count, step), (blocks, stride), (size, 1)).flatten(1)
    function = operations.patch_convolution
    return Layer(function, blocks * stride, patches=patches, weight=weight, bias=bias)


def pooling(dim: int, size: int, step: int, stride: int, *, average: bool = False) -> Layer:
    """Over groups of `stride` columns, in nnet1 and nnet2."""
    count = 1 + (dim // stride - size) // step
    patches = grid((count, step * stride), (stride, 1), (size, stride)).flatten(0, 1)
    return Layer(operations.pool, dim, patches=patches, average=average)


def time_height_convolution(fields: Fields) -> Layer:
    fields.ignore("Model", "ConvolutionModel", "/ConvolutionModel")
    filters, height = fields.size("NumFiltersIn"), fields.size("HeightIn")
    weight, bias = fields.learned("LinearParams", 2), fields.learned("BiasParams")
    offsets = torch.from_numpy(fields.integers("Offsets"))
    if offsets.shape[1:] != (2,) or weight.shape != (
        fields.size("NumFiltersOut"),
        len(offsets) * filters,
    ):
        raise GraphError("its filters do not fit its offsets")
    times, taps = offsets[:, 0].unique(return_inverse=True)
    rows = fields.size("HeightOut"), fields.size("HeightSubsampleOut")
    heights, inputs = grid(rows, (len(offsets), 0), (filters, 0)), torch.arange(filters)
    heights += offsets[:, 1:]
    columns = (taps[:, None] * height + heights) * filters + inputs
    patches = columns.where((heights >= 0) & (heights < height), len(times) * height * filters)
    return Layer(
        operations.patch_convolution,
        height * filters,
        at_offsets(times.tolist(), fields.offsets("RequiredTimeOffsets")),
        patches=patches.flatten(1),
        weight=weight,
        bias=bias,
    )


def _block_sums(period: int, step: int, with_squares: bool, source: Descriptor) -> list[Descriptor]:
    dim = 1 + source.dim * (1 + with_squares)
    moments = descriptors.Combination(operations.moments, dim, source, with_squares=with_squares)
    return [descriptors.Round(descriptors.WindowSum(moments, 0, period - 1, step), period)]


def statistics_extraction(fields: Fields) -> Layer:
    period, step = (fields.size(tag, most=MAX_OFFSET) for tag in ("OutputPeriod", "InputPeriod"))
    reads = functools.partial(_block_sums, period, step, fields.flag("IncludeVarinance"))
    return Layer(operations.identity, fields.size("InputDim"), reads)


def _window_sums(left: int, right: int, step: int, source: Descriptor) -> list[Descriptor]:
    return [descriptors.WindowSum(source, -left, right, step)]


def statistics_pooling(fields: Fields) -> Layer:
    left, right = (fields.size(tag, least=0, most=2**31) for tag in ("LeftContext", "RightContext"))
    floor = fields.real("VarianceFloor")
    return Layer(
        operations.statistics,
        fields.size("InputDim"),
        functools.partial(_window_sums, left, right, fields.size("InputPeriod", most=MAX_OFFSET)),
        log_counts=fields.size("NumLogCountFeatures", least=0),
        variance_floor=floor if fields.flag("OutputStddevs") else None,
    )


def attention(fields: Fields) -> Layer:
    stride = fields.size("TimeStride")

    def reach(suffix: str) -> range:
        left, right = (
            fields.size(f"Num{side}Inputs{suffix}", least=0, most=MAX_TERMS)
            for side in ("Left", "Right")
        )
        return range(-left * stride, right * stride + 1, stride)

    offsets = reach("")
    heads, keys, values = (fields.size(tag) for tag in ("NumHeads", "KeyDim", "ValueDim"))
    return Layer(
        operations.attention,
        heads * (2 * keys + values + len(offsets)),
        at_offsets(offsets, reach("Required")),
        now=offsets.index(0),
        heads=heads,
        keys=keys,
        values=values,
        factor=fields.real("KeyScale"),
        with_weights=fields.flag("OutputContext"),
    )


def composite(parts: list[Layer]) -> Layer:
    for before, after in zip([None, *parts], parts, strict=False):
        source = descriptors.Const(0, before.output_dim if before else after.input_dim or 1)
        if after.operands(source) != [source]:
            raise GraphError(f"its {after.kind} does not treat each frame alone")
    if not parts:
        raise GraphError("it is empty")
    return Layer(operations.chain, parts[0].input_dim, parts=nn.Sequential(*parts))
