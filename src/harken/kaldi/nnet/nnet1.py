"""nnet1: a chain of components, whose arrays follow their tagged numbers in a fixed order."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from harken.kaldi.nnet import MAX_DIM, MAX_NESTING, MAX_NODES, GraphError, descriptors
from harken.kaldi.nnet import builders as build
from harken.kaldi.nnet import operations as op
from harken.kaldi.nnet.descriptors import Descriptor, NodeRef
from harken.kaldi.nnet.fields import Fields, as_tensor, checked_offsets
from harken.kaldi.nnet.graph import INPUT, Graph
from harken.kaldi.nnet.layer import Layer
from harken.kaldi.tokens import Reader

_TAGS = {"CellDim", "CellClip", "Filters", "Bias"} | {
    f"{start}{end}" for start in ("Patch", "Pool") for end in ("Dim", "Size", "Step", "Stride")
}


class _Component(Fields):
    """The component that is being read. The reader stands just after its dimensions."""

    def __init__(self, reader: Reader, graph: Graph, source: Descriptor, depth: int) -> None:
        super().__init__(reader)
        self.reader, self.graph, self.source, self.depth = reader, graph, source, depth
        self.dim = source.dim
        while self.next_tag() in _TAGS or self.at_training_tag():
            self.read_field(max_values=1)

    def matrix(self) -> Tensor:
        return nn.Parameter(as_tensor(self.reader.matrix()))

    def vector(self) -> Tensor:
        return nn.Parameter(as_tensor(self.reader.vector()))

    def int_list(self) -> list[int]:
        return self.reader.integer_list().tolist()


def _nearest_frames(offsets: Sequence[int], source: Descriptor) -> list[Descriptor]:
    return [descriptors.ClampedOffset(source, offset) for offset in offsets]


def _splice(c: _Component) -> Layer:
    reads = functools.partial(_nearest_frames, checked_offsets(c.int_list()))
    return Layer(descriptors.join, c.dim, reads)


def _pooling(c: _Component, average: bool = False) -> Layer:
    sizes = (c.size(tag) for tag in ("PoolSize", "PoolStep", "PoolStride"))
    return build.pooling(c.dim, *sizes, average=average)


def _lstm(c: _Component, delay: int = -1) -> Descriptor:
    """Add a projected LSTM as the three nodes that it would have in nnet3."""
    inputs, recurrent, bias = c.matrix(), c.matrix(), c.vector()
    peepholes, projection = [c.vector() for _ in range(3)], c.matrix()
    cells = c.size("CellDim")
    sizes = {len(inputs), len(recurrent), len(bias), *(4 * len(row) for row in peepholes)}
    if sizes != {4 * cells}:
        raise GraphError("its arrays do not fit its <CellDim>")
    order = torch.arange(4 * cells).view(4, cells)[[1, 2, 0, 3]].flatten()  # gifo to ifgo
    weight = torch.cat([inputs, recurrent], 1)
    layers = {
        "LstmGates": build.affine(nn.Parameter(weight[order]), nn.Parameter(bias[order])),
        "LstmNonlinearity": build.lstm(
            nn.Parameter(torch.stack(peepholes)), clip=c.real("CellClip", 50.0)
        ),
        "LstmProjection": build.affine(projection, None),
    }
    gates, state, output = (
        NodeRef(f"component{len(c.graph.nodes) + number}", layer.output_dim)
        for number, layer in enumerate(layers.values(), 1)
    )

    def delayed(source: Descriptor) -> Descriptor:
        return descriptors.if_defined(descriptors.Offset(source, delay))

    sources = (
        descriptors.append(c.source, delayed(output)),
        descriptors.append(gates, delayed(descriptors.columns(state, 0, cells))),
        descriptors.columns(state, cells, cells),
    )
    for (kind, layer), source in zip(layers.items(), sources, strict=True):
        c.graph.add_next(layer, source, kind)
    return output


def _blstm(c: _Component) -> Descriptor:
    return descriptors.append(_lstm(c), _lstm(c, delay=1))


def _parallel(c: _Component) -> Descriptor:
    if c.depth >= MAX_NESTING:
        raise GraphError(f"networks are nested over {MAX_NESTING} deep")
    outputs, used = [], 0

    def next_columns(dim: int) -> Descriptor:
        nonlocal used
        used += dim
        return descriptors.columns(c.source, used - dim, dim)

    c.reader.expect("<NestedNnetCount>")
    for _ in range(c.reader.count("a number of networks", MAX_NODES)):
        c.reader.expect("<NestedNnet>")
        c.reader.integer()
        c.reader.accept_token("<Nnet>")
        outputs.append(_read_chain(c.reader, c.graph, next_columns, c.depth + 1))
    c.reader.expect("</ParallelComponent>")
    if used != c.dim:
        raise GraphError(f"its networks take {used} of its {c.dim} values")
    return descriptors.append(*outputs)


NNET1: dict[str, Callable[[_Component], Layer | Descriptor]] = {
    "AddShift": lambda c: build.scale_and_offset(offsets=c.vector()),
    "AffineTransform": lambda c: build.affine(c.matrix(), c.vector()),
    "AveragePoolingComponent": lambda c: _pooling(c, average=True),
    "BlockSoftmax": lambda c: Layer(op.block_softmax, c.dim, sizes=c.int_list()),
    "BlstmProjected": _blstm,
    "BlstmProjectedStreams": _blstm,
    "ConvolutionalComponent": lambda c: build.patch_convolution(
        c, c.param("Filters", 2), c.param("Bias")
    ),
    "Copy": lambda c: build.permutation(torch.tensor(c.int_list(), dtype=torch.int64) - 1, c.dim),
    "Dropout": lambda c: Layer(op.identity, c.dim),
    "LinearTransform": lambda c: build.affine(c.matrix(), None),
    "LstmProjected": _lstm,
    "LstmProjectedStreams": _lstm,
    "MaxPoolingComponent": _pooling,
    "ParallelComponent": _parallel,
    "Rescale": lambda c: build.scale_and_offset(c.vector()),
    "Sigmoid": lambda c: Layer(torch.sigmoid, c.dim),
    "Softmax": lambda c: Layer(op.softmax, c.dim),
    "Splice": _splice,
    "Tanh": lambda c: Layer(torch.tanh, c.dim),
}
_BY_TAG = {kind.lower(): kind for kind in NNET1}  # early releases wrote tags in lower case


def starts_component(reader: Reader) -> bool:
    return Fields(reader).next_tag().lower() in _BY_TAG


def read_nnet1(
    reader: Reader, graph: Graph, source: Descriptor | None, *, is_enclosed: bool
) -> Descriptor:
    """Add the components that come next. The first reads `source`, or else the graph's input.

    Early releases did not enclose a network in `<Nnet>` and `</Nnet>`.
    """

    def first_source(dim: int) -> Descriptor:
        return source or NodeRef(INPUT, graph.inputs.setdefault(INPUT, dim))

    return _read_chain(reader, graph, first_source, 0, is_enclosed)


def _read_chain(
    reader: Reader,
    graph: Graph,
    first_source: Callable[[int], Descriptor],
    depth: int,
    is_enclosed: bool = True,
) -> Descriptor:
    def at_end() -> bool:
        return reader.accept_token("</Nnet>") if is_enclosed else not reader.peek_item()

    source = None
    while source is None or not at_end():
        label, tag = f"component {len(graph.nodes) + 1}", Fields(reader).next_tag()
        if not tag or tag.startswith(("/", "!")):
            reader.expected(f"the type of {label}")
        start = reader.offset
        if (kind := _BY_TAG.get(tag.lower())) is None:
            reader.fail(f"{label} is a {tag}, which Harken does not support. See docs/kaldi.md.")
        reader.token()
        output_dim = reader.count("a component's dimension", MAX_DIM)
        input_dim = reader.count("a component's dimension", MAX_DIM)
        try:
            source = source or first_source(input_dim)
            if source.dim != input_dim:
                raise GraphError(f"it takes {input_dim} values and is given {source.dim}")
            component = _Component(reader, graph, source, depth)
            built = NNET1[kind](component)
            component.check_all_read()
            if isinstance(built, Layer):
                source = graph.add_next(built, source, kind.removesuffix("Component"))
            else:
                source = graph.add(f"component{len(graph.nodes) + 1}", None, built)
            if source.dim != output_dim:
                raise GraphError(f"it gives {source.dim} values, not the {output_dim} stated")
        except GraphError as error:
            reader.fail(f"{label} is a {kind}, but {error}. Check it with nnet-info.", start)
        reader.accept_token("<!EndOfComponent>")
    return source
