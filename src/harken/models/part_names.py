"""The names of an export's files, without their ending."""

import math

ENCODER, STEP, HEAD = "encoder", "encoder_step", "head"
DECODER, REVERSE_DECODER, PREDICTOR, JOINER = "decoder", "reverse_decoder", "predictor", "joiner"
NO_LIMIT = 2**30  # as a chunk's size, or a number of chunks
_WEIGHTS_IN_A_FILE = 2**27  # ONNX would take twice that, but tracing holds several copies


def memory_of(decoder: str) -> str:
    """It turns the encoder's frames into that decoder's keys and values, once for a search."""
    return f"{decoder}_memory"


def later_encoder(number: int) -> str:
    """An encoder that is too large for one file goes on in these, from 2."""
    return f"{ENCODER}_{number}"


def runs_of_blocks(blocks: int, weights_each: int) -> list[range]:
    """The blocks of an encoder that each of its files holds."""
    size = math.ceil(blocks / math.ceil(blocks / max(1, _WEIGHTS_IN_A_FILE // weights_each)))
    return [range(at, min(at + size, blocks)) for at in range(0, blocks, size)]
