"""A component as a PyTorch module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from harken.kaldi.nnet import MAX_DIM, GraphError
from harken.kaldi.nnet.descriptors import Const, Descriptor

Reads = Callable[[Descriptor], list[Descriptor]]


class Layer(nn.Module):
    """A function that maps (batch, time, dim) tensors frame by frame, with its arguments.

    Args:
        input_dim: the dimension of the node's input; None if it reads nothing.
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
        self.kind, self.input_text = "Layer", ""
        self._reads = reads
        self._constants: dict[str, Any] = {}
        for name, value in arguments.items():
            if isinstance(value, nn.Parameter | nn.Module):
                setattr(self, name, value)
            elif isinstance(value, Tensor):
                self.register_buffer(name, value)
            else:
                self._constants[name] = value
        self._tensors = [name for name in arguments if name not in self._constants]
        self.output_dim = self._infer_output_dim()

    def operands(self, source: Descriptor) -> list[Descriptor]:
        if self.input_dim is None:
            return [Const(0.0, 1)]
        if source.dim != self.input_dim:
            raise GraphError(f"its {self.kind} takes {self.input_dim} values, not {source.dim}")
        return self._reads(source) if self._reads else [source]

    def _infer_output_dim(self) -> int:
        """Run one frame, which checks the file's sizes, and return the output's dimension."""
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
        return f"{dims}, {self.input_text}" if self.input_text else dims
