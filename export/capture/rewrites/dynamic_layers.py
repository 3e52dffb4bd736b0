"""The layers of `quantize_dynamic` hide their weights from both exporters, so float twins stand in for them.

A twin has the weights' real values, from which the quantiser finds their scales again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def float_twins(network: nn.Module) -> Iterator[None]:
    replaced = [
        (parent, name, layer) for parent in network.modules() for name, layer in parent.named_children()
    ]
    replaced = [(parent, name, layer) for parent, name, layer in replaced if _is_packed(layer)]
    twins = {layer: _twin(layer) for _, _, layer in replaced}
    for parent, name, layer in replaced:
        setattr(parent, name, twins[layer])
    try:
        yield
    finally:
        for parent, name, layer in replaced:
            setattr(parent, name, layer)


def _is_packed(layer: nn.Module) -> bool:
    package, kind = type(layer).__module__, type(layer).__name__
    if ".quantized.dynamic." in package:
        return kind in ("Linear", "LSTM", "GRU", "LSTMCell", "GRUCell", "RNNCell")
    return package.startswith("torch.ao.nn.quantized.") and kind == "Embedding"


def _twin(layer: Any) -> nn.Module:
    kind = type(layer).__name__
    twin: nn.Module
    if kind == "Embedding":
        twin, weights = nn.Embedding(layer.num_embeddings, layer.embedding_dim), {"weight": layer.weight()}
    elif kind == "Linear":
        twin = nn.Linear(layer.in_features, layer.out_features, layer.bias() is not None)
        weights = {"weight": layer.weight(), "bias": layer.bias()}
    else:
        names = (
            ["bias", "nonlinearity"]
            if kind.endswith("Cell")
            else ["bias", "num_layers", "batch_first", "bidirectional"]
        )
        options = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
        twin = getattr(nn, kind)(layer.input_size, layer.hidden_size, **options)
        weights = layer.get_weight() | layer.get_bias()
    for name, parameter in twin.requires_grad_(False).named_parameters():
        parameter.copy_(torch.dequantize(weights[name]))
    return twin.eval()
