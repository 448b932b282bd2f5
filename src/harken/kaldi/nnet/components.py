"""The components of nnet2 and nnet3, as tables of functions that make a layer from its fields."""

import math
from collections.abc import Callable, Mapping

import torch

from harken.kaldi.nnet import MAX_NESTING, MAX_NODES, GraphError
from harken.kaldi.nnet import builders as build
from harken.kaldi.nnet import operations as op
from harken.kaldi.nnet.fields import Fields
from harken.kaldi.nnet.layer import Layer
from harken.kaldi.tokens import Reader

ComponentTable = Mapping[str, Callable[[Fields], Layer]]


def _affine(f: Fields) -> Layer:
    return build.affine(f.param("LinearParams", 2), f.param("BiasParams"))


def _per_element_scale(f: Fields) -> Layer:
    return build.scale_and_offset(f.param("Params"))


def _block_affine(f: Fields) -> Layer:
    weight, bias = f.param("LinearParams", 2), f.param("BiasParams")
    blocks = f.size("NumBlocks")
    return Layer(op.block_affine, blocks * weight.shape[1], weight=weight, bias=bias, blocks=blocks)


def _repeated_affine(f: Fields) -> Layer:
    weight, bias = f.param("LinearParams", 2), f.param("BiasParams")
    dim = f.size("NumRepeats") * weight.shape[1]
    return Layer(op.repeated_affine, dim, weight=weight, bias=bias)


_SHARED: ComponentTable = {
    "Affine": _affine,
    "BlockAffine": _block_affine,
    "FixedAffine": lambda f: build.affine(f.tensor("LinearParams", 2), f.tensor("BiasParams")),
    "FixedBias": lambda f: build.scale_and_offset(offsets=f.tensor("Bias")),
    "FixedScale": lambda f: build.scale_and_offset(f.tensor("Scales")),
    "Normalize": build.normalize,
    "Pnorm": lambda f: Layer(
        op.pnorm, f.size("InputDim"), groups=f.size("OutputDim"), power=f.real("P", 2.0)
    ),
    "RectifiedLinear": build.elementwise(torch.relu),
    "Sigmoid": build.elementwise(torch.sigmoid),
    "Softmax": build.elementwise(op.softmax),
    "SumGroup": build.sum_groups,
    "Tanh": build.elementwise(torch.tanh),
}

NNET2: ComponentTable = {
    **_SHARED,
    "AffineComponentPreconditioned": _affine,
    "AffineComponentPreconditionedOnline": _affine,
    "BlockAffineComponentPreconditioned": _block_affine,
    "Convolutional1d": lambda f: build.patch_convolution(
        f, f.param("FilterParams", 2), f.param("BiasParams")
    ),
    "FixedLinear": lambda f: build.affine(f.tensor("CuMatrix", 2), None),
    "LogSoftmax": lambda f: Layer(
        op.log_softmax, f.size("Dim"), floor=math.log(op.MIN_PROBABILITY)
    ),
    "Maxout": lambda f: Layer(op.maxout, f.size("InputDim"), groups=f.size("OutputDim")),
    "Maxpooling": lambda f: build.pooling(
        f.size("InputDim"), f.size("PoolSize"), f.size("PoolSize"), f.size("PoolStride")
    ),
    "Permute": lambda f: build.permutation(torch.from_numpy(f.integers("Reorder")).argsort()),
    "Scale": lambda f: Layer(op.scale, f.size("Dim"), factor=f.real("Scale")),
    "SoftHinge": build.elementwise(torch.nn.functional.softplus),
    "Splice": build.splice,
}

NNET3: ComponentTable = {
    **_SHARED,
    "BackpropTruncation": lambda f: Layer(op.scale, f.size("Dim"), factor=f.real("Scale", 1.0)),
    "BatchNorm": build.batch_norm,
    "ClipGradient": build.elementwise(op.identity),
    "Constant": lambda f: Layer(op.constant, None, value=f.param("Output")),
    "ConstantFunction": lambda f: Layer(op.constant, f.size("InputDim"), value=f.param("Output")),
    "Dropout": lambda f: Layer(op.scale, f.size("Dim"), factor=1 - f.real("DropoutProportion")),
    "DropoutMask": build.dropout_mask,
    "ElementwiseProduct": lambda f: Layer(
        op.product, f.size("InputDim"), block=f.size("OutputDim")
    ),
    "GeneralDropout": build.elementwise(
        op.identity,
        "TimePeriod",
        "DropoutProportion",
        "Continuous",
        "SpecAugmentMaxProportion",
        "SpecAugmentMaxRegions",
    ),
    "GruNonlinearity": build.gru,
    "Linear": lambda f: build.affine(f.param("Params", 2), None),
    "LogSoftmax": build.elementwise(op.log_softmax),
    "LstmNonlinearity": lambda f: build.lstm(f.param("Params", 2), dropout=f.flag("UseDropout")),
    "NaturalGradientAffine": _affine,
    "NaturalGradientPerElementScale": _per_element_scale,
    "NaturalGradientRepeatedAffine": _repeated_affine,
    "NoOp": build.elementwise(op.identity),
    "OutputGruNonlinearity": lambda f: Layer(
        op.output_gru, 3 * f.size("CellDim"), weight=f.param("w_h")
    ),
    "PerElementOffset": lambda f: build.scale_and_offset(
        offsets=f.param("Offsets"), dim=f.size("Dim", 0, minimum=0)
    ),
    "PerElementScale": _per_element_scale,
    "Permute": lambda f: build.permutation(torch.from_numpy(f.integers("ColumnMap"))),
    "RepeatedAffine": _repeated_affine,
    "RestrictedAttention": build.attention,
    "ScaleAndOffset": lambda f: Layer(
        op.invertible_scale_and_offset,
        f.size("Dim"),
        scales=f.param("Scales"),
        offsets=f.param("Offsets"),
    ),
    "SpecAugmentTimeMask": build.elementwise(op.identity, "ZeroedProportion", "TimeMaskMaxFrames"),
    "StatisticsExtraction": build.statistics_extraction,
    "StatisticsPooling": build.statistics_pooling,
    "SumBlock": lambda f: Layer(
        op.sum_blocks, f.size("InputDim"), block=f.size("OutputDim"), factor=f.real("Scale")
    ),
    "Tdnn": lambda f: build.affine(
        f.param("LinearParams", 2), f.param("BiasParams"), f.offsets("TimeOffsets")
    ),
    "TimeHeightConvolution": build.time_height_convolution,
}


def read_component(reader: Reader, table: ComponentTable, label: str, depth: int = 0) -> Layer:
    """Read `<XComponent>`, its fields and its closing tag. Errors call the component `label`."""
    reader.peek_item()
    start, fields = reader.offset, Fields(reader)
    if "Component" not in (tag := fields.next_tag()) or tag.startswith("/"):
        reader.expected(f"the type of {label}")
    reader.token()
    kind = tag.removesuffix("Component")
    is_composite = kind == "Composite" and table is NNET3 and depth < MAX_NESTING
    if kind not in table and not is_composite:
        reader.fail(f"{label} is a {tag}, which Harken does not support. See docs/kaldi.md.", start)
    last = "NumComponents" if is_composite else f"/{tag}"
    # Some releases closed a component with its opening tag.
    while fields.next_tag() not in (last, tag):
        fields.read_field()
    reader.token()
    try:
        if is_composite:
            count = reader.count("a number of components", MAX_NODES)
            parts = [read_component(reader, table, label, depth + 1) for _ in range(count)]
            reader.expect(f"</{tag}>")
            layer = build.composite(parts)
        else:
            layer = table[kind](fields)
        if fields.size("OutputDim", layer.output_dim) != layer.output_dim:
            raise GraphError(f"it gives {layer.output_dim} values, not its <OutputDim>")
        fields.check_all_read()
    except GraphError as error:
        reader.fail(f"{label} is a {tag}, but {error}. Check it with Kaldi's own tools.", start)
    layer.kind = kind
    return layer
