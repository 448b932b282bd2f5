"""A component as a PyTorch module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from harken.kaldi.nnet.descriptors import Const, Descriptor
from harken.kaldi.nnet.limits import MAX_DIM
from harken.kaldi.nnet.times import GraphError

Reads = Callable[[Descriptor], list[Descriptor]]


class Layer(nn.Module):
    """A function of (batch, time, dim) tensors that treats each time alone, and its arguments.

    Args:
        input_dim: of the node's input; None if it reads nothing.
        reads: turns the node's input into the function's operands, such as the input at several
            time offsets. Without it, the input is the one operand.
        arguments: parameters, fixed tensors and constants, passed by name.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        input_dim: int | None,
        reads: Reads | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__()
        self.function = function
        self.input_dim = input_dim
        self.kind, self.wiring = "Layer", ""
        self._reads = reads
        self._tensors = [
            name for name in arguments if isinstance(arguments[name], Tensor | nn.Module)
        ]
        self._constants = {name: arguments[name] for name in arguments if name not in self._tensors}
        for name in self._tensors:
            if isinstance(arguments[name], nn.Parameter | nn.Module):
                setattr(self, name, arguments[name])
            else:
                self.register_buffer(name, arguments[name])
        self.output_dim = self._try_one_frame()

    def operands(self, source: Descriptor) -> list[Descriptor]:
        if self.input_dim is None:
            return [Const(0.0, 1)]
        if source.dim != self.input_dim:
            raise GraphError(f"its {self.kind} takes {self.input_dim} values, not {source.dim}")
        return self._reads(source) if self._reads else [source]

    def _try_one_frame(self) -> int:
        """A trial shows whether the sizes that the file gave fit together."""
        dims = [operand.dim for operand in self.operands(Const(0.0, self.input_dim or 1))]
        if not 0 < min(dims, default=0) <= sum(dims) <= MAX_DIM:
            raise GraphError(f"it takes {sum(dims):,} values; the limit is {MAX_DIM:,}")
        try:
            with torch.no_grad():
                output = self(*(torch.ones(1, 1, dim, dtype=torch.float32) for dim in dims))
        except (RuntimeError, IndexError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise GraphError(f"its sizes do not fit together ({cause})") from None
        if not 0 < output.shape[-1] <= MAX_DIM:
            raise GraphError(f"it gives {output.shape[-1]:,} values; the limit is {MAX_DIM:,}")
        return int(output.shape[-1])

    def forward(self, *operands: Tensor) -> Tensor:
        arguments = self._constants.copy()
        for name in self._tensors:
            arguments[name] = getattr(self, name)
        return self.function(*operands, **arguments)

    def _get_name(self) -> str:
        return self.kind

    def extra_repr(self) -> str:
        dims = f"{self.input_dim or 0} -> {self.output_dim}"
        return f"{dims}, {self.wiring}" if self.wiring else dims
