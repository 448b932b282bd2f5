"""The names of an export's files, without `.onnx`."""

import math

ENCODER, STEP, HEAD = "encoder", "encoder_step", "head"
DECODER, REVERSE_DECODER, PREDICTOR, JOINER = "decoder", "reverse_decoder", "predictor", "joiner"
NO_LIMIT = 2**30  # as a chunk's size, or a number of chunks
_MAX_WEIGHTS_PER_FILE = 2**27  # ONNX would allow twice that, but tracing holds several copies


def memory_projection(decoder: str) -> str:
    """Name the part that projects the encoder's frames to a decoder's keys and values."""
    return f"{decoder}_memory"


def later_encoder(number: int) -> str:
    """Name a further file, numbered from 2, of an encoder that is too large for one."""
    return f"{ENCODER}_{number}"


def block_groups(blocks: int, block_weights: int) -> list[range]:
    """Split an encoder's blocks evenly into the groups that its files hold."""
    size = math.ceil(blocks / math.ceil(blocks / max(1, _MAX_WEIGHTS_PER_FILE // block_weights)))
    return [range(start, min(start + size, blocks)) for start in range(0, blocks, size)]
