"""A snapshot saves a module's Python attributes, so that a trial call leaves no trace in them."""

import copy
from collections import deque

import torch
from torch import nn

_CONTAINERS = (list, dict, set, deque)


class Snapshot:
    def __init__(self, module: nn.Module) -> None:
        self.layers = [
            (path, layer, dict(vars(layer)), dict(layer.named_buffers(recurse=False)))
            for path, layer in module.named_modules()
            if not isinstance(layer, torch.jit.ScriptModule)
        ]
        self.containers = [
            (value, copy.copy(value))
            for _, _, attributes, _ in self.layers
            for name, value in attributes.items()
            if type(value) in _CONTAINERS and (value or not name.endswith("hooks"))
        ]

    def restore(self) -> None:
        for _, layer, attributes, _ in self.layers:
            vars(layer).clear()
            vars(layer).update(attributes)
        for container, old in self.containers:
            container.clear()
            if isinstance(container, dict | set):
                container.update(old)
            else:
                container.extend(old)
