"""Kaldi's networks in PyTorch.

The three formats are read into one `Graph`. A `Plan` works out at which times each node is needed,
and `Nnet` computes each node for all those times at once. Only a recurrence loops over frames.
"""

import re
from pathlib import Path

_START = re.compile(rb"\0B|(\xef\xbb\xbf)?\s*<(Nnet|TransitionModel|\w+> \d+ \d+)")


def is_nnet(path: Path) -> bool:
    """Whether the file starts as one of Kaldi's models does."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return _START.match(stream.read(64)) is not None or path.name.removesuffix(".gz").endswith(
            (".mdl", ".nnet")
        )
