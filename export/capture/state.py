"""What a network keeps from one call to the next."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from export.capture.watching import Run, Watcher
from qship.arrays import Array
from qship.layers import without_wrappers
from qship.loading.network import Network

_CONTAINERS = (list, dict, set, deque)


class Trials:
    """Watched calls of a network, which can be undone: a forced value must leave no trace in it."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._layers = [
            (without_wrappers(path), layer, dict(vars(layer)), dict(layer.named_buffers(recurse=False)))
            for path, layer in network.module.named_modules()
            if not isinstance(layer, torch.jit.ScriptModule)
        ]
        self._containers = [
            (value, copy.copy(value))
            for _, _, attributes, _ in self._layers
            for name, value in attributes.items()
            if type(value) in _CONTAINERS and (value or not name.endswith("hooks"))
        ]
        self._generator = torch.get_rng_state()

    def call(
        self, inputs: Sequence[Array], after: Run | None = None, forced: Mapping[int, Any] | None = None
    ) -> Run:
        """It carries on from the calls since the last `undo`."""
        torch.set_rng_state(self._generator)  # Randomness is refused later, in better words.
        watcher = Watcher(forced, after)
        run = watcher.watch(self.network, inputs)
        self._overwritten += watcher.overwritten
        return run

    def fresh(self, inputs: Sequence[Array], after: Run, forced: Mapping[int, Any] | None = None) -> Run:
        self.undo()
        return self.call(inputs, after, forced)

    def undo(self) -> None:
        while self._overwritten:
            tensor, old = self._overwritten.pop()
            if tensor.shape == old.shape and not tensor.is_inference():
                tensor.copy_(old)
        for _, layer, attributes, _ in self._layers:
            vars(layer).clear()
            vars(layer).update(attributes)
        for container, old in self._containers:
            container.clear()
            container.update(old) if isinstance(container, dict | set) else container.extend(old)
        torch.set_rng_state(self._generator)

    def changed(self) -> list[str]:
        """The attributes that the calls since the last `undo` have changed."""
        written = {id(tensor) for tensor, _ in self._overwritten}
        written |= {id(x) for x, old in self._containers if list(map(id, x)) != list(map(id, old))}
        return [
            f"{path}.{name}".lstrip(".")
            for path, layer, attributes, buffers in self._layers
            for name, value in (vars(layer) | dict(layer.named_buffers(recurse=False))).items()
            if id(value) in written or value is not (attributes | buffers).get(name)
        ]

    def advance_counters(self) -> bool:
        """Move each number that has changed as a million more calls would. False if there is none."""
        moved = False
        for _, layer, attributes, _ in self._layers:
            for name, old in attributes.items():
                new = vars(layer).get(name)
                if type(old) in (int, float) and isinstance(new, int | float) and new != old:
                    setattr(layer, name, new + (new - old) * 10**6)
                    moved = True
        return moved
