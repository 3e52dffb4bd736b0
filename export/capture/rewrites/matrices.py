"""ONNX has no inverse, so small systems are solved by Gauss-Jordan elimination with partial pivoting."""

from typing import Any

import torch
from torch import Tensor

from export.capture.rewrites.table import replaces

_LARGEST = 8  # Each row takes about a dozen ops.


def _is_small(matrices: Any) -> bool:
    return (
        isinstance(matrices, Tensor) and matrices.is_floating_point() and int(matrices.shape[-1]) <= _LARGEST
    )


def _eliminated(system: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Gives what the columns after the first `size` become, and the determinant of those first ones."""
    rows, factors = torch.arange(size)[:, None], []
    for step in range(size):
        candidates = system[..., step:, step : step + 1].abs()
        chosen = candidates.argmax(-2, keepdim=True) + step
        is_chosen = rows == chosen
        row = torch.where(is_chosen, system, 0.0).sum(-2, keepdim=True)
        system = torch.where(is_chosen, system[..., step : step + 1, :], system)
        pivot = row[..., step : step + 1]
        factors.append(torch.where(chosen == step, pivot, -pivot))
        row = row / torch.where(pivot == 0, 1.0, pivot)  # A singular matrix still has a determinant.
        system = torch.where(rows == step, row, system - system[..., step : step + 1] * row)
    determinant = factors[0]
    for factor in factors[1:]:
        determinant = determinant * factor
    return system[..., size:], determinant[..., 0, 0]


def _solved(matrices: Tensor, sides: Tensor) -> Tensor:
    """PyTorch raises on a singular matrix. Here it gives numbers that mean nothing."""
    size, spread = int(matrices.shape[-1]), torch.zeros_like(matrices[..., :1] + sides[..., :1])
    solution, _ = _eliminated(torch.cat([matrices + spread, sides + spread], -1), size)
    return solution


@replaces("inverse", "linalg_inv")
def inverse(A: Any = None, input: Any = None) -> Tensor | None:
    matrices = input if A is None else A
    if not _is_small(matrices):
        return None
    return _solved(matrices, torch.eye(int(matrices.shape[-1]), dtype=matrices.dtype))


@replaces("linalg_solve")
def solve(A: Any, B: Any, *, left: bool = True) -> Tensor | None:
    if not _is_small(A):
        return None
    if not left:
        return _solved(A.transpose(-1, -2), B.transpose(-1, -2)).transpose(-1, -2)
    if B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1]):
        return _solved(A, B[..., None])[..., 0]
    return _solved(A, B)


@replaces("det", "linalg_det")
def determinant(A: Any = None, input: Any = None) -> Tensor | None:
    matrices = input if A is None else A
    return _eliminated(matrices, int(matrices.shape[-1]))[1] if _is_small(matrices) else None


@replaces("logdet")
def log_determinant(input: Any) -> Tensor | None:
    found = determinant(input)
    return None if found is None else found.log()
