"""The PyTorch reference, on the worker's side."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qship import BadInputError
from qship.arrays import Array
from qship.dimensions import Sizes
from qship.formats.contract import StatePair
from qship.formats.detections import Detections
from qship.formats.layers import Activation, without_wrappers
from qship.formats.signature import Signature
from qship.loading.network import Network
from qship.loading.operands import tensors_in
from qship.runtimes.calls import invoke_each
from verify.probabilities import probabilities_in
from verify.size_branches import branching_sizes
from verify.torch_probes import FirstAmongEquals, Jitter, TraitFinder, in_float64, in_scripts, op_name
from verify.traits import Traits


class TorchHost:
    """Follows the Runner protocol from `run` on."""

    version = str(torch.__version__)

    def __init__(self, network: Network) -> None:
        self.network = network

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.network.captured or self.network, *arguments)

    def describe(self) -> tuple[Signature, tuple[tuple[float, float] | None, ...], bool]:
        return self.network.signature, self.network.input_ranges, self.network.takes_domain

    @property
    def detections(self) -> Detections | None:
        return self.network.detections

    @property
    def captured_signature(self) -> Signature:
        return (self.network.captured or self.network).signature

    @property
    def example(self) -> list[Array]:
        return self.network.example

    @property
    def states(self) -> tuple[StatePair, ...]:
        return self.network.states

    @cached_property
    def traits(self) -> Traits:
        tensors = [torch.tensor(array) for array in self.network.example]
        finder = TraitFinder(tensors, bool(self.network.signature.dims))
        with self.network.code.running("tracing the network"), torch.no_grad(), finder:
            self.network.module(*tensors)
        finder.traits.may_have_scales |= self._is_opaque
        return finder.traits

    def tokenizer(self) -> str:
        """Give the text of its tokenizer.json, if it came with one."""
        found = (getattr(layer, "qship_tokenizer", None) for layer in self.network.module.modules())
        return next((each.to_str() for each in found if each), "")

    def branching_sizes(self) -> list[Sizes]:
        return branching_sizes(self.network.captured or self.network, self.traits.reads_values)

    def run_jittered(self, inputs: list[Array], amount: float, seed: int) -> tuple[list[Array], float]:
        with self._watched_by(Jitter(amount, seed, bool(self.network.captured))):
            return invoke_each(self.network.call, inputs)

    def _watched_by(self, mode: TorchFunctionMode) -> Any:
        return in_scripts(mode) if self._is_opaque else mode

    @property
    def _is_opaque(self) -> bool:
        """TorchScript shows nothing of its insides."""
        return any(isinstance(layer, torch.jit.ScriptModule) for layer in self.network.module.modules())

    def takes_batches(self) -> bool:
        return self.network.takes_batches

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        # Any function mode turns PyTorch's fused paths off, so only a network that needs this one gets it.
        with FirstAmongEquals() if self.traits.sorts else nullcontext():
            return invoke_each(self.network.call, inputs)

    def run_in_float64(self, inputs: list[Array]) -> list[Array] | None:
        """Give None if the network cannot run in float64, as TorchScript with a cast inside cannot."""

        def call(arrays: list[Array]) -> list[Array]:
            tensors = [
                torch.tensor(x, dtype=torch.float64 if x.dtype == np.float32 else None) for x in arrays
            ]
            outputs = self.network.outputs_in(self.network.module(*tensors))
            return [x.numpy(force=True) for x in outputs.values()]

        running = self.network.code.running("running the network")
        with suppress(BadInputError), running, torch.no_grad(), in_float64(self.network.module):
            return invoke_each(call, inputs)[0]
        return None

    def probabilities(self, inputs: list[Array], outputs: list[Array]) -> list[Array]:
        """Match against the layers' own outputs, since a fused path may round them differently."""
        layers = self.layers(inputs)
        own = {layer.output: layer.value for layer in layers}
        return probabilities_in(layers, [own.get(place, x) for place, x in enumerate(outputs)])

    def layers(self, inputs: list[Array]) -> list[Activation]:
        module = self.network.module
        tensors = [torch.tensor(array) for array in inputs]
        recorder = _Recorder(tensors)
        hooked = [] if self._is_opaque else list(module.named_modules())  # TorchScript takes no hooks.
        with ExitStack() as hooks, self.network.code.running("tracing the network"), torch.no_grad():
            for path, layer in hooked:
                hooks.enter_context(
                    layer.register_forward_pre_hook(recorder.entering(without_wrappers(path)))
                )
                hooks.enter_context(layer.register_forward_hook(recorder.leaving))
            with self._watched_by(recorder):
                result = module(*tensors)
        return recorder.finish(list(self.network.outputs_in(result).values()))

    def close(self) -> None:
        del self.network


class _Recorder(TorchFunctionMode):
    """Notes every tensor computed from the inputs. Hooks alone would miss `F.relu(x)` and `a + b`."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self._layers: list[Activation] = []
        self._modules = [""]
        self._alive = list(inputs)  # So that no id is used twice.
        self._places: dict[int, int | None] = {id(tensor): None for tensor in inputs}

    def entering(self, path: str) -> Callable[..., None]:
        return lambda *_: self._modules.append(path)

    def leaving(self, *_: object) -> None:
        self._modules.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operands = tensors_in((args, kwargs))
        read = [self._places[id(tensor)] for tensor in operands if id(tensor) in self._places]
        op = op_name(func)
        if op == "sigmoid":  # So that none is mistaken for the zero of a ReLU.
            result.clamp_(min=1e-30)
        written = [args[0], args[0]._base] if op == "setitem" else result
        if not read:
            return result
        for tensor in tensors_in(written):
            self._alive.append(tensor)
            self._places[id(tensor)] = len(self._layers)
            sources = tuple(place for place in read if place is not None)
            self._layers.append(
                Activation(op, "", self._modules[-1], sources, np.array(tensor.numpy(force=True)))
            )
        return result

    def finish(self, outputs: list[Tensor]) -> list[Activation]:
        for index, tensor in enumerate(outputs):
            if (place := self._places.get(id(tensor))) is not None:
                self._layers[place] = replace(self._layers[place], output=index)
        return self._layers
