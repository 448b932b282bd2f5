"""One clear error for a machine with too little memory, in place of a traceback or a kill."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from harken.cores import usable_memory
from harken.errors import HarkenError

_COPIES_TO_DECODE = 1.3  # the memory that decoding takes, as a multiple of the weights' size
_REMEDY = "Close other programs, use fewer --jobs, or take a smaller model."
# On a CPU, PyTorch and ONNX Runtime have no exception class for running out of memory.
_OUT_OF_MEMORY = re.compile("allocate memory|out of memory|not enough memory|bad_alloc", re.I)


def check_memory(weights: Path, copies: float = _COPIES_TO_DECODE) -> None:
    """Raise unless so many copies of the file fit, or the system would kill us without a word."""
    size = copies * weights.stat().st_size if weights.is_file() else 0
    if (limit := usable_memory()) < size:
        raise HarkenError(
            f"{weights} needs about {size / 1e9:.1f} GB, and there are {limit / 1e9:.1f} GB of "
            "memory. Allow more, or take a smaller model."
        )


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextlib.contextmanager
def explain_out_of_memory(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise HarkenError(f"There is too little memory to {purpose}. {_REMEDY}") from None
        raise


def peak_bytes() -> int | None:
    """Return the most memory that this process has held, or None if the system does not tell."""
    with contextlib.suppress(OSError):  # Linux's `ru_maxrss` would include the parent's
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    if sys.platform != "darwin":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
