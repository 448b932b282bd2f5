"""What a loss does with the batch."""

from typing import Literal, get_args

from harken.errors import ConfigError

Reduction = Literal["mean", "sum", "none"]


def check_reduction(reduction: Reduction) -> None:
    if reduction not in get_args(Reduction):
        raise ConfigError(f"reduction is {reduction!r}. Choose mean, sum or none.")
