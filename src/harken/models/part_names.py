"""The names of an export's files, without their ending."""

ENCODER, STEP, HEAD = "encoder", "encoder_step", "head"
DECODER, REVERSE_DECODER, PREDICTOR, JOINER = "decoder", "reverse_decoder", "predictor", "joiner"
NO_LIMIT = 2**30  # as a chunk's size, or a number of chunks


def later_encoder(number: int) -> str:
    """An encoder that is too large for one file goes on in these, from 2."""
    return f"{ENCODER}_{number}"
