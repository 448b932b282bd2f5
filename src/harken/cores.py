"""How many cores, and how much memory, this process may use."""

import contextlib
import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]  # versions 2 and 1
_MEMORY_FILES = "memory.max", "memory/memory.limit_in_bytes"


def usable_cores() -> int:
    """Count the cores within any container's quota, beyond which threads only wait."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
            quota, period = map(int, " ".join((_CGROUP / n).read_text() for n in names).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def usable_memory() -> float:
    """Return the memory limit in bytes, or infinity if the system reports none."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):  # on Windows
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(ImportError):  # on Windows
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(limit)
    for name in _MEMORY_FILES:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int((_CGROUP / name).read_text()))
    return min(limits)
