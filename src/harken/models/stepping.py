"""The state with which each kind of encoder takes a stream."""

from typing import NamedTuple

from harken.models.layers.config import (
    POSITION_COLUMNS,
    EncoderConfig,
    RecurrentConfig,
    SubsamplingConfig,
)


class Stepping(NamedTuple):
    """How an encoder takes a stream.

    Attributes:
        shapes: of the tensors of its state, which start as zeros.
        growing: how many of them, from the first, have an axis of time before their last.
    """

    subsampling: SubsamplingConfig
    shapes: list[tuple[int, ...]]
    growing: int


def stepping_of(encoder: EncoderConfig | RecurrentConfig) -> Stepping | None:
    """See the `step` of each encoder. None if it needs whole utterances."""
    if isinstance(encoder, RecurrentConfig):
        if encoder.bidirectional:
            return None
        shape = (encoder.layers, 1, encoder.width)
        return Stepping(encoder.subsampling, [shape] * (1 + (encoder.kind == "lstm")), 0)
    is_conformer = encoder.kind == "conformer"
    if (is_conformer and not encoder.causal) or not encoder.dynamic_chunks:
        return None
    front, size = (encoder.blocks, 1, encoder.heads, 0), encoder.width // encoder.heads
    shapes = [(*front, size + POSITION_COLUMNS * (encoder.positions == "key")), (*front, size)]
    if is_conformer and encoder.conv_kernel > 1:
        return Stepping(
            encoder.subsampling, [*shapes, (*front[:2], encoder.conv_kernel - 1, encoder.width)], 2
        )
    return Stepping(encoder.subsampling, list(shapes), 2)
