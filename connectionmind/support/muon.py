"""The Muon optimiser (Jordan et al., 2024), in float32.

torch's own always works in bfloat16, which takes thirty times as long on a processor without
instructions for that.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
ITERATIONS = 5
COEFFICIENTS = 3.4445, -4.7750, 2.0315
"""The a, b and c of the Newton-Schulz iteration."""


class Muon(torch.optim.Optimizer):
    """Nesterov momentum for matrices, with each update's singular values brought near 1."""

    def __init__(
        self, matrices: Iterable[Tensor], learning_rate: float, weight_decay: float
    ) -> None:
        # Matrices of one shape are orthogonalised together.
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": learning_rate, "weight_decay": weight_decay, "momenta": 0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # All three are [matrices, outputs, inputs].
            gradients = torch.stack([matrix.grad for matrix in group["params"]])
            group["momenta"] = MOMENTUM * group["momenta"] + gradients
            updates = _orthogonalised(gradients + MOMENTUM * group["momenta"])
            outputs, inputs = gradients.shape[1:]
            rate = group["lr"] * max(outputs / inputs, 1) ** 0.5
            for matrix, update in zip(group["params"], updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=rate)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """By the Newton-Schulz iteration X ← aX + (bG + cG²)X, where G = XXᵀ."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    a, b, c = COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT  # [matrices, rows, rows]
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # bG + cG²
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices
