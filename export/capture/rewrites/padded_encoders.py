"""In use, nn.TransformerEncoder gives zeros at padded positions. While it is traced, it computes them."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def padding_zeroed(network: nn.Module) -> Iterator[None]:
    with ExitStack() as hooks:
        for encoder in filter(_has_fast_path, network.modules()):
            _FastPath(encoder, hooks)
        yield


def _has_fast_path(layer: nn.Module) -> bool:
    if not (isinstance(layer, nn.TransformerEncoder) and layer.use_nested_tensor):
        return False
    return type(layer).forward is nn.TransformerEncoder.forward and torch.backends.mha.get_fastpath_enabled()


class _FastPath:
    def __init__(self, encoder: Any, hooks: ExitStack) -> None:
        self._padding: Tensor | None = None
        hooks.enter_context(encoder.register_forward_pre_hook(self._note_padding, with_kwargs=True))
        hooks.enter_context(encoder.layers[-1].register_forward_hook(self._zero_padding))

    def _note_padding(self, encoder: Any, args: Any, kwargs: Any) -> None:
        given = inspect.signature(encoder.forward).bind(*args, **kwargs).arguments
        mask = given.get("src_key_padding_mask")
        if mask is None or given.get("mask") is not None or given["src"].ndim != 3:
            return
        padding = mask if mask.dtype == torch.bool else mask != 0
        if encoder.mask_check:
            # One token after padding, in any sample, sends the whole batch down the plain path.
            before = torch.cat([padding[:, :1], padding], 1)[:, :-1]
            padding = padding & ~(before & ~padding).any()
        self._padding = padding

    def _zero_padding(self, layer: nn.Module, args: Any, result: Tensor) -> Tensor:
        padding, self._padding = self._padding, None
        return result if padding is None else torch.where(padding[..., None], 0.0, result)
