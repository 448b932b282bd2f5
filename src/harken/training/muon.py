"""The Muon optimiser: momentum with orthogonalised updates (Jordan et al., 2024).

PyTorch's version needs release 2.9 and works one matrix at a time in bfloat16, which most CPUs
only emulate. This one also works in float32, and stacks the matrices of the same shape.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

# The paper's Newton-Schulz coefficients, which push every singular value towards 1 fastest.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each (count, rows, columns >= rows) matrix near 1."""
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=_LINEAR)
    return matrices


class Muon(torch.optim.Optimizer):
    """An optimiser for hidden matrices. Its updates are scaled to suit AdamW's learning rates."""

    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._dtype = dtype
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                if not self.state[matrix]:
                    self.state[matrix]["velocity"] = torch.zeros_like(matrix)
                velocity = self.state[matrix]["velocity"]
                velocity.lerp_(matrix.grad, 1 - group["momentum"])
                update = matrix.grad.lerp(velocity, group["momentum"])
                wide = (matrix.T, update.T) if len(matrix) > matrix.shape[1] else (matrix, update)
                by_shape[wide[0].shape].append(wide)
            for (_, columns), pairs in by_shape.items():
                stacked = torch.stack([update for _, update in pairs])
                updates = orthogonalise(stacked.to(self._dtype)).float()
                for (matrix, _), update in zip(pairs, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.add_(update, alpha=-group["lr"] * 0.2 * columns**0.5)
