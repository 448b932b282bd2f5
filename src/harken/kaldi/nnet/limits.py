"""Bounds far beyond any real network, which keep a damaged file from taking all time or memory."""

MAX_DIM = 2**20  # of any frame
MAX_NESTING = 32  # of descriptors, and of networks or components inside others
MAX_NODES = 10_000
MAX_OFFSET = 10_000  # frames: of one offset, and of the whole context
MAX_PERIOD = 1_000  # frames after which subsampling, rounding and delays repeat
MAX_TERMS = 1_000  # joined in one descriptor or splice
