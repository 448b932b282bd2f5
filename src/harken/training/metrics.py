"""`metrics.jsonl`, and the same figures for TensorBoard when that is installed."""

import importlib.util
import json
import os
from pathlib import Path
from typing import Any


class MetricsLog:
    """Opening the log discards what follows `size` bytes and `step`, as those steps are rerun."""

    def __init__(self, path: Path, size: int, step: int, tensorboard: Path) -> None:
        self._file = path.open("ab")
        self._file.truncate(min(size, self.size))
        self._board: Any = None
        if importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(tensorboard), purge_step=step + 1)

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def write(self, step: int, values: dict[str, float]) -> None:
        self._file.write(json.dumps({"step": step} | values).encode() + b"\n")
        self._file.flush()
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._file.close()
        if self._board:
            self._board.close()
