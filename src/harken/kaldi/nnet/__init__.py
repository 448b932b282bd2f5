"""Kaldi's networks in PyTorch.

The three formats are read into one `Graph`. A `Plan` works out at which times each node is needed,
and `Nnet` computes each node for all those times at once. Only a recurrence loops over frames.
"""

import re
from pathlib import Path

# Bounds far beyond any real network, which keep a damaged file from taking all time or memory.
MAX_DIM = 2**20  # values in a frame
MAX_NESTING = 32  # depth of descriptors, and of networks or components inside others
MAX_NODES = 10_000
MAX_OFFSET = 10_000  # frames in one time offset, and in the whole context
MAX_PERIOD = 1_000  # frames after which the pattern of subsampling, rounding and delays repeats
MAX_TERMS = 1_000  # terms in one descriptor or splice

_START = re.compile(rb"\0B|(\xef\xbb\xbf)?\s*<(Nnet|TransitionModel|\w+> \d+ \d+)")


class GraphError(Exception):
    """A network cannot be computed. The caller that knows the file's name adds it."""


def is_nnet(path: Path) -> bool:
    """Whether the file is named or starts as one of Kaldi's models."""
    if not path.is_file():
        return False
    has_suffix = path.name.removesuffix(".gz").endswith((".mdl", ".nnet"))
    with path.open("rb") as stream:
        return has_suffix or _START.match(stream.read(64)) is not None
