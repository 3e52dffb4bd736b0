"""Some keys may be missing from a state dict, or left over in it, and yet the network is the same.

These are tied weights, which safetensors saves once, and buffers that a class computes for itself and that
only some versions of it save.
"""

import re

import torch
from torch import Tensor, nn

from qship.loading.weight_sets import Weights


class Leeway:
    def __init__(self, module: nn.Module) -> None:
        self._state = {k: x for k, x in module.state_dict(keep_vars=True).items() if isinstance(x, Tensor)}
        self._sharing: dict[int, list[str]] = {}
        for key, value in self._state.items():
            if type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and value.numel():
                self._sharing.setdefault(value.untyped_storage().data_ptr(), []).append(key)
        self._group_of = {key: keys for keys in self._sharing.values() for key in keys}
        self._computed: dict[str, list[Tensor]] = {}
        self._ignored: list[str] = []
        for path, layer in module.named_modules():
            for name, value in (vars(layer) | dict(layer.named_buffers(recurse=False))).items():
                if isinstance(value, Tensor) and f"{path}.{name}".lstrip(".") not in self._state:
                    self._computed.setdefault(name, []).append(value)
            # Hugging Face's classes list what their older checkpoints hold.
            self._ignored += getattr(layer, "_keys_to_ignore_on_load_unexpected", None) or ()

    def stand_ins(self, key: str) -> list[str]:
        """List the keys whose loading fills this one, itself included."""
        return [x for x in self._group_of.get(key, [key]) if x == key or self._covers(x, key)]

    def may_lack(self, key: str) -> bool:
        value = self._state[key]
        return _is_counter(key) or (not isinstance(value, nn.Parameter) and _is_a_pattern(value))

    def may_drop(self, key: str, saved: Tensor) -> bool:
        if _is_counter(key) or any(re.search(pattern, key) for pattern in self._ignored):
            return True
        namesakes = self._computed.get(key.rpartition(".")[2])
        return any(_agree(saved, own) for own in namesakes) if namesakes else _is_a_pattern(saved)

    def broken_ties(self, saved: Weights) -> list[tuple[str, str]]:
        """Find keys that are one tensor in the class and differ in the file, where the last would win."""
        ties = ((first, key) for key in self._group_of for first in self.stand_ins(key) if first < key)
        return [
            (a, b)
            for a, b in ties
            if a in saved and b in saved and self._state[a].is_set_to(self._state[b])
            if not torch.equal(saved[a].nan_to_num(), saved[b].nan_to_num())
        ]

    def _covers(self, whole: str, part: str) -> bool:
        tensor = self._state[whole]
        fills_storage = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
        return fills_storage or tensor.is_set_to(self._state[part])


def _is_counter(key: str) -> bool:
    return key.endswith("num_batches_tracked")  # Inference never reads it.


def _is_a_pattern(value: Tensor) -> bool:
    """Positions 0, 1, 2, ... and causal masks are made by a rule, so they cannot have been learned."""
    if nn.parameter.is_lazy(value) or value.is_quantized or value.layout != torch.strided:
        return False
    if not value.ndim or value.shape[-1] < 2 or not value.numel():
        return False
    steps = torch.arange(value.shape[-1])
    if not value.is_floating_point() and (value == steps).all():
        return True
    if value.ndim < 2 or value.shape[-2] != len(steps):
        return False
    is_past = steps <= steps[:, None]
    masks = is_past, ~is_past, torch.where(is_past, 0, -torch.inf)
    return any((value == mask).all() for mask in masks)


def _agree(saved: Tensor, own: Tensor) -> bool:
    """A cache may have been saved at another length, or in half precision."""
    if saved.ndim != own.ndim:
        return False
    shared = tuple(slice(min(sizes)) for sizes in zip(saved.shape, own.shape, strict=True))
    rounding = max(torch.finfo(saved.dtype).eps, 1e-5) if saved.is_floating_point() else 0
    a, b = (x[shared].detach().to(torch.complex128) for x in (saved, own))
    return a.numel() > 0 and torch.allclose(a, b, rtol=rounding, atol=1e-7)
