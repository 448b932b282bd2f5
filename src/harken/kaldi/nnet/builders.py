"""Layers whose fields need some arithmetic, for the tables in `components` and `nnet1`."""

import functools
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor, nn

from harken.kaldi.nnet import MAX_DIM, MAX_OFFSET, MAX_TERMS, GraphError, descriptors, products
from harken.kaldi.nnet import operations as op
from harken.kaldi.nnet.descriptors import Descriptor
from harken.kaldi.nnet.fields import Fields, checked_offsets
from harken.kaldi.nnet.layer import Layer, Reads

_MAX_PATCH_VALUES = 16 * MAX_DIM


def _taps(
    offsets: Sequence[int], optional: Collection[int], source: Descriptor
) -> list[Descriptor]:
    taps = (descriptors.Offset(source, offset) for offset in offsets)
    return [descriptors.if_defined(tap) if tap.offset in optional else tap for tap in taps]


def at_offsets(offsets: Sequence[int], required: Collection[int] | None = None) -> Reads:
    """Read the input at each time offset. One not `required` gives zeros where not computable."""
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
    return Layer(op.scale_and_offset, dim or size, scales=scales, offsets=offsets)


def batch_norm(fields: Fields) -> Layer:
    mean, variance = fields.tensor("StatsMean").double(), fields.tensor("StatsVar").double()
    if not len(mean) == len(variance) == fields.size("BlockDim"):
        raise GraphError("its statistics do not have the size <BlockDim>")
    if fields.real("Count") == 0:
        raise GraphError("it has no statistics, as before training; Kaldi would make some up")
    scales = fields.real("TargetRms") * (variance.clamp(min=0) + fields.real("Epsilon")).rsqrt()
    return scale_and_offset(scales.float(), (-mean * scales).float(), fields.size("Dim"))


def normalize(fields: Fields) -> Layer:
    dim = fields.size("Dim" if "Dim" in fields else "InputDim")
    return Layer(
        op.normalize,
        dim,
        block=fields.size("BlockDim", dim),
        rms=fields.real("TargetRms", 1.0, positive=True),
        add_log_stddev=fields.flag("AddLogStddev"),
    )


def dropout_mask(fields: Fields) -> Layer:
    proportion = fields.real("DropoutProportion")
    mean = 1.0 if fields.flag("Continuous") else 1 - proportion
    value = torch.full((fields.size("OutputDim"),), mean, dtype=torch.float32)
    return Layer(op.constant, None, value=value)


def sum_groups(fields: Fields) -> Layer:
    sizes = torch.from_numpy(fields.integers("Sizes"))
    if not len(sizes) or sizes.min() < 1:
        raise GraphError("a group is empty")
    return Layer(op.sum_groups, int(sizes.sum()), ends=sizes.cumsum(0))


def permutation(columns: Tensor, dim: int | None = None) -> Layer:
    return Layer(op.permute, dim or len(columns), columns=columns)


def lstm(peepholes: Tensor, *, dropout: bool = False, clip: float = 0) -> Layer:
    if len(peepholes) != 3:
        raise GraphError(f"it has {len(peepholes)} rows of peepholes, not 3")
    dim = 5 * peepholes.shape[1] + (3 if dropout else 0)
    return Layer(op.lstm, dim, peepholes=peepholes, clip=clip)


def gru(fields: Fields) -> Layer:
    cells, states = fields.size("CellDim"), fields.size("RecurrentDim")
    dim = 3 * cells + (states if states == cells else 2 * states)
    return Layer(op.gru, dim, weight=fields.param("w_h", 2))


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
    reads = functools.partial(_splice_taps, offsets, fields.size("ConstComponentDim", 0, minimum=0))
    return Layer(descriptors.join, fields.size("InputDim"), reads)


def index_grid(*axes: tuple[int, int]) -> Tensor:
    """Return a tensor of column indices that has one axis for each (count, step)."""
    indices, size = torch.zeros((), dtype=torch.int64), 1
    for count, step in axes:
        if not 0 < (size := size * count) <= _MAX_PATCH_VALUES:
            raise GraphError("its patches do not fit its input")
        indices = indices[..., None] + torch.arange(count) * step
    return indices


def patch_convolution(fields: Fields, weight: Tensor, bias: Tensor) -> Layer:
    """Build nnet1's or nnet2's convolution over frequency."""
    size, step, stride = (fields.size(tag) for tag in ("PatchDim", "PatchStep", "PatchStride"))
    blocks, count = weight.shape[1] // size, 1 + (stride - size) // step
    if fields.flag("AppendedConv"):
        patches = index_grid((count, step * blocks), (blocks, 1), (size, blocks)).flatten(1)
    else:
        patches = index_grid((count, step), (blocks, stride), (size, 1)).flatten(1)
    return Layer(op.patch_convolution, blocks * stride, patches=patches, weight=weight, bias=bias)


def pooling(dim: int, size: int, step: int, stride: int, *, average: bool = False) -> Layer:
    """Build nnet1's or nnet2's pooling over groups of `stride` columns."""
    count = 1 + (dim // stride - size) // step
    patches = index_grid((count, step * stride), (stride, 1), (size, stride)).flatten(0, 1)
    return Layer(op.pool, dim, patches=patches, average=average)


def time_height_convolution(fields: Fields) -> Layer:
    fields.ignore("Model", "ConvolutionModel", "/ConvolutionModel")
    filters, height = fields.size("NumFiltersIn"), fields.size("HeightIn")
    weight, bias = fields.param("LinearParams", 2), fields.param("BiasParams")
    offsets = torch.from_numpy(fields.integers("Offsets"))
    weight_shape = fields.size("NumFiltersOut"), len(offsets) * filters
    if offsets.shape[1:] != (2,) or weight.shape != weight_shape:
        raise GraphError("its filters do not fit its offsets")
    times, taps = offsets[:, 0].unique(return_inverse=True)
    rows = fields.size("HeightOut"), fields.size("HeightSubsampleOut")
    heights, inputs = index_grid(rows, (len(offsets), 0), (filters, 0)), torch.arange(filters)
    heights += offsets[:, 1:]
    columns = (taps[:, None] * height + heights) * filters + inputs
    patches = columns.where((heights >= 0) & (heights < height), len(times) * height * filters)
    return Layer(
        op.patch_convolution,
        height * filters,
        at_offsets(times.tolist(), fields.offsets("RequiredTimeOffsets")),
        patches=patches.flatten(1),
        weight=weight,
        bias=bias,
    )


def _block_sums(period: int, step: int, with_squares: bool, source: Descriptor) -> list[Descriptor]:
    dim = 1 + source.dim * (2 if with_squares else 1)
    moments = descriptors.Combination(op.moments, dim, source, with_squares=with_squares)
    return [descriptors.Round(descriptors.WindowSum(moments, 0, period - 1, step), period)]


def statistics_extraction(fields: Fields) -> Layer:
    period, step = (fields.size(tag, maximum=MAX_OFFSET) for tag in ("OutputPeriod", "InputPeriod"))
    reads = functools.partial(_block_sums, period, step, fields.flag("IncludeVarinance"))  # sic
    return Layer(op.identity, fields.size("InputDim"), reads)


def _window_sums(left: int, right: int, step: int, source: Descriptor) -> list[Descriptor]:
    return [descriptors.WindowSum(source, -left, right, step)]


def statistics_pooling(fields: Fields) -> Layer:
    left = fields.size("LeftContext", minimum=0, maximum=2**31)
    right = fields.size("RightContext", minimum=0, maximum=2**31)
    step = fields.size("InputPeriod", maximum=MAX_OFFSET)
    floor = fields.real("VarianceFloor")
    return Layer(
        op.statistics,
        fields.size("InputDim"),
        functools.partial(_window_sums, left, right, step),
        log_counts=fields.size("NumLogCountFeatures", minimum=0),
        variance_floor=floor if fields.flag("OutputStddevs") else None,
    )


def attention(fields: Fields) -> Layer:
    stride = fields.size("TimeStride")

    def context(suffix: str) -> range:
        left = fields.size(f"NumLeftInputs{suffix}", minimum=0, maximum=MAX_TERMS)
        right = fields.size(f"NumRightInputs{suffix}", minimum=0, maximum=MAX_TERMS)
        return range(-left * stride, right * stride + 1, stride)

    offsets = context("")
    heads, keys, values = (fields.size(tag) for tag in ("NumHeads", "KeyDim", "ValueDim"))
    return Layer(
        op.attention,
        heads * (2 * keys + values + len(offsets)),
        at_offsets(offsets, context("Required")),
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
    return Layer(op.chain, parts[0].input_dim, parts=nn.Sequential(*parts))
