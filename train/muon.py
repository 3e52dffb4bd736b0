"""Muon: momentum, with each weight matrix's update made nearly orthogonal.

`torch.optim.Muon` takes no conv weights and computes in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.03
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: float) -> None:
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = _orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                # This size matches Adam's usual step, so that both can share one learning rate.
                size = 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
                weight.sub_(update.reshape(weight.shape) * (group["lr"] * size))


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
