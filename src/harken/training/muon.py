"""Muon: momentum whose update is made orthogonal (Jordan et al., 2024).

PyTorch's own version needs release 2.9 and always works in bfloat16, one matrix at a time.
Most CPUs only emulate that type; this one takes either, and stacks the matrices of a shape.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

# The quintic that pushes every singular value towards 1 fastest, from the paper.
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
    """For the matrices of hidden layers. Updates are scaled so that AdamW's rates suit it."""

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
                updates = orthogonalise(
                    torch.stack([update for _, update in pairs]).to(self._dtype)
                ).float()
                for (matrix, _), update in zip(pairs, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.add_(update, alpha=-group["lr"] * 0.2 * columns**0.5)
