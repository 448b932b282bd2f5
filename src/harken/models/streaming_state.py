"""The state that each kind of encoder carries from one chunk of a stream to the next."""

from typing import NamedTuple

from harken.models.layers import config


class StreamingState(NamedTuple):
    """The shapes of the tensors that an encoder's `step` carries on. They start as zeros.

    Attributes:
        num_caches: how many of the first are (..., time, size), and grow with time.
    """

    subsampling: config.SubsamplingConfig
    shapes: list[tuple[int, ...]]
    num_caches: int


def state_of(encoder: config.EncoderConfig | config.RecurrentConfig) -> StreamingState | None:
    """Return the layout of an encoder's state, or None if it needs whole utterances."""
    if isinstance(encoder, config.RecurrentConfig):
        if encoder.bidirectional:
            return None
        num_states = 2 if encoder.kind == "lstm" else 1
        return StreamingState(
            encoder.subsampling, [(encoder.layers, 1, encoder.width)] * num_states, 0
        )
    is_conformer = encoder.kind == "conformer"
    if (is_conformer and not encoder.causal) or not encoder.dynamic_chunks:
        return None
    value_size = encoder.width // encoder.heads
    key_size = value_size + (config.POSITION_COLUMNS if encoder.positions == "key" else 0)
    shapes: list[tuple[int, ...]]
    shapes = [(encoder.blocks, 1, encoder.heads, 0, size) for size in (key_size, value_size)]
    if is_conformer and encoder.conv_kernel > 1:
        shapes.append((encoder.blocks, 1, encoder.conv_kernel - 1, encoder.width))
    return StreamingState(encoder.subsampling, shapes, 2)
