"""Tensors that `forward` leaves for its next call become states: inputs that it gives back as outputs.

What is missed here stays in the module, where capture finds and refuses it.
"""

import contextlib
import copy
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qship import BadInputError
from qship.arrays import Array, same_values
from qship.formats.contract import StatePair
from qship.formats.layers import without_wrappers
from qship.formats.signature import TensorSpec
from qship.loading.float_types import cast_floats
from qship.loading.network import Network
from qship.loading.outputs import named_outputs
from qship.loading.snapshot import Snapshot

_MODULES_OWN = frozenset(vars(nn.Module()))
_STARTED = "started"  # This state is 0 at the first call, for a network that makes its state then.
_CALLS = 4


@dataclass(frozen=True)
class _Slot:
    """A buffer or an attribute that holds a tensor, or several in a list, a tuple or a dict."""

    name: str
    layer: nn.Module
    attribute: str

    @property
    def value(self) -> Any:
        return getattr(self.layer, self.attribute, None)

    def set(self, value: Any) -> None:
        setattr(self.layer, self.attribute, value)


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple | deque | dict):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in _tensors(item)]
    return [value] if _is_plain(value) else []


def _is_plain(x: Any) -> bool:
    if not isinstance(x, Tensor) or isinstance(x, nn.Parameter):
        return False
    return x.layout == torch.strided and not (x.is_quantized or x.is_complex())


def _refilled(value: Any, tensors: Iterator[Tensor]) -> Any:
    """Gives a copy of the value that holds the next of these tensors in place of its own."""
    if not _tensors(value):
        return copy.copy(value) if isinstance(value, list | deque | dict) else value
    if isinstance(value, Tensor):
        return next(tensors)
    if isinstance(value, tuple):
        items = [_refilled(item, tensors) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    value = copy.copy(value)
    for key in value if isinstance(value, dict) else range(len(value)):
        value[key] = _refilled(value[key], tensors)
    return value


def _cloned(value: Any) -> Any:
    return _refilled(value, (x.detach().clone() for x in _tensors(value)))


def _held(module: nn.Module) -> dict[_Slot, Any]:
    return {
        _Slot(without_wrappers(f"{path}.{name}".lstrip(".")), layer, name): value
        for path, layer in module.named_modules()
        if not isinstance(layer, torch.jit.ScriptModule)
        for name, value in (*vars(layer).items(), *layer.named_buffers(recurse=False))
        if name not in _MODULES_OWN and _tensors(value)
    }


def _marks(held: dict[_Slot, Any]) -> dict[_Slot, list[tuple[int, ...]]]:
    """Any write changes these, even one of equal values."""
    return {
        slot: [(id(x), x.data_ptr(), 0 if x.is_inference() else x._version) for x in _tensors(value)]
        for slot, value in held.items()
    }


def _types(value: Any) -> list[object]:
    return [(x.shape, x.dtype) for x in _tensors(value)]


def _arrays(value: Any) -> list[Array]:
    return [cast_floats(x, torch.float32).numpy(force=True) for x in _tensors(value)]


def _are_equal(ones: Sequence[Array], others: Sequence[Array]) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(ones, others, strict=True))


class Stateful(nn.Module):
    """Takes the states after the network's own inputs, and gives them back after its outputs."""

    def __init__(
        self, network: nn.Module, forms: dict[_Slot, Any], names: list[str], firsts: dict[_Slot, Any]
    ) -> None:
        """Each slot gets a value like that in `forms`, or else at the first call the one in `firsts`."""
        super().__init__()
        self.qship_inner, self.training = network, False
        self._forms, self._names, self._firsts = forms, names, firsts

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        count, before = len(inputs) - len(self._names), {slot: slot.value for slot in self._forms}
        states = (x.clone() for x in inputs[count:])
        try:
            for slot, form in self._forms.items():
                slot.set(_refilled(form, states))
            if self._firsts and not inputs[-1] > 0.5:
                for slot, first in self._firsts.items():
                    slot.set(_cloned(first))
            outputs = named_outputs(self.qship_inner(*inputs[:count]))
            following = [x.clone() for slot in self._forms for x in _tensors(slot.value)]
        finally:
            for slot, value in before.items():
                slot.set(value)
        if self._firsts:
            following.append(inputs[-1].clamp(1, 1))
        return outputs | {f"{name}_out": x for name, x in zip(self._names, following, strict=True)}


class Memory:
    """Notes what a module holds before its first call, which is where each state begins."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._snapshot, self._held = module, Snapshot(module), _held(module)
        self._marks = _marks(self._held)
        self._initial = {slot: _cloned(value) for slot, value in self._held.items()}

    def with_states(self, network: Network) -> Network:
        """`network` has run the module. It is given back as it is if that has no state."""
        marks = _marks(_held(self._module))
        if marks == self._marks:
            return network
        written = {slot for slot, mark in self._marks.items() if marks.get(slot) != mark}
        with contextlib.suppress(BadInputError):
            calls = _varied_inputs(network)
            self._rewind()
            results, left = self._play(network, calls)
            changing = self._changing(left)
            if written - changing.keys():  # A running peak may start above all the usual values.
                with contextlib.suppress(BadInputError):
                    loud = [_scaled(calls[1], 1000), _scaled(calls[0], 10**6)]
                    loud_results, loud_left = self._play(network, loud)
                    if (more := self._changing(left + loud_left)).keys() > changing.keys():
                        calls, results, changing = calls + loud, results + loud_results, more
                self._rewind()  # Those values must leave no trace in the module.
                network.call(calls[0])
            forms = self._read_again(network, calls[0], changing)
            for has_flag in (False, True):
                if forms and _repeats(stateful := self._wrapped(network, forms, has_flag), calls, results):
                    return stateful
        return network

    def _play(
        self, network: Network, calls: list[list[Array]]
    ) -> tuple[list[list[Array]], list[dict[_Slot, Any]]]:
        """Gives the results of each call, and what it left in the module."""
        results, left = [], []
        for inputs in calls:
            results.append(network.call(inputs))
            left.append({slot: _cloned(value) for slot, value in _held(self._module).items()})
        return results, left

    def _rewind(self) -> None:
        self._snapshot.restore()
        for slot, value in self._held.items():
            for x, initial in zip(_tensors(value), _tensors(self._initial[slot]), strict=False):
                if x.shape != initial.shape or not torch.equal(x, initial):
                    x.data = initial.clone()

    def _changing(self, left: list[dict[_Slot, Any]]) -> dict[_Slot, Any]:
        """Finds the slots that keep their shapes and change their values, each with its last value."""
        found = {}
        for slot, last in left[-1].items():
            values = [each.get(slot) for each in left]
            if all(_types(x) == _types(last) for x in values) and all(x.numel() for x in _tensors(last)):
                if _types(self._initial.get(slot)) == _types(last):
                    values.append(self._initial[slot])
                if not all(_are_equal(_arrays(x), _arrays(last)) for x in values):
                    found[slot] = last
        return found

    def _read_again(self, network: Network, inputs: list[Array], forms: dict[_Slot, Any]) -> dict[_Slot, Any]:
        """Keeps the slots that bear on a later output, perhaps through another. Others are only for show."""
        if not forms:
            return {}
        stateful, count = self._wrapped(network, forms, False), len(network.signature.outputs)
        states, starts = _arrays(list(forms.values())), stateful.example[len(inputs) :]
        owners = [slot for slot, value in forms.items() for _ in _tensors(value)]
        usual = stateful.call([*inputs, *states])
        bears_on: dict[_Slot, set[_Slot | None]] = {slot: set() for slot in forms}  # None is an output.
        for place, (slot, state) in enumerate(zip(owners, states, strict=True)):
            for other in (starts[place], state + 1, state + np.int64(10**6)):
                changed = [*states[:place], np.asarray(other).astype(state.dtype), *states[place + 1 :]]
                with contextlib.suppress(BadInputError):
                    pairs = zip(
                        [*[None] * count, *owners], usual, stateful.call([*inputs, *changed]), strict=True
                    )
                    bears_on[slot].update(owner for owner, a, b in pairs if not _are_equal([a], [b]))
                if None in bears_on[slot]:
                    break
        read: set[_Slot | None] = {None}
        while more := {slot for slot in forms if slot not in read and bears_on[slot] & read}:
            read |= more
        return {slot: value for slot, value in forms.items() if slot in read}

    def _wrapped(self, network: Network, forms: dict[_Slot, Any], has_flag: bool) -> Network:
        """A state that the first call makes begins as zeros. With `has_flag`, that call does make it."""
        signature, starts, firsts = network.signature, dict[str, Array](), {}
        taken = {spec.name.removesuffix("_out") for spec in (*signature.inputs, *signature.outputs)}

        def add(name: str, start: Array) -> None:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            starts[next(x for x in itertools.chain([name], numbered) if x not in {*taken, *starts})] = start

        for slot, form in forms.items():
            arrays = _arrays(initial := self._initial.get(slot))
            if _types(initial) != _types(form):
                arrays, firsts[slot] = list(map(np.zeros_like, _arrays(form))), self._before(slot)
            for place, array in enumerate(arrays):
                add(slot.name.lstrip("_") + (f"_{place}" if len(arrays) > 1 else ""), array)
        if has_flag and firsts:
            add(_STARTED, np.zeros(1, np.float32))
        specs = (*signature.inputs, *(TensorSpec(name, x.shape, x.dtype.name) for name, x in starts.items()))
        module = Stateful(network.original, forms, list(starts), firsts if has_flag else {})
        ranges = (*network.input_ranges, *[None] * len(starts)) if network.input_ranges else ()
        stateful = Network(module, network.arch, specs, network.code, ranges)
        stateful.example = [*network.example, *starts.values()]
        stateful.states = tuple(
            StatePair.of_buffer(len(signature.inputs) + place, len(signature.outputs) + place, start)
            for place, start in enumerate(starts.values())
        )
        return stateful

    def _before(self, slot: _Slot) -> Any:
        if slot in self._initial:
            return self._initial[slot]
        value = next(x for _, layer, x, _ in self._snapshot.layers if layer is slot.layer).get(slot.attribute)
        return next((old for x, old in self._snapshot.containers if x is value), value)


def _varied_inputs(network: Network) -> list[list[Array]]:
    """A network may refuse some values, and then gets its example."""
    rng, calls = np.random.default_rng(0), []
    for low in itertools.islice(itertools.cycle((0, -1)), _CALLS):
        inputs = [
            np.asarray(
                rng.uniform(low, 1, x.shape) if x.dtype.kind == "f" else rng.integers(2, size=x.shape),
                x.dtype,
            )
            for x in network.example
        ]
        try:
            is_taken = not any(np.isnan(x).any() for x in network.call(inputs))
        except BadInputError:
            is_taken = False
        calls.append(inputs if is_taken else network.example)
    return calls


def _scaled(inputs: list[Array], factor: int) -> list[Array]:
    """Integers are often indices, and stay as they are."""
    return [np.asarray(x * factor, x.dtype) if x.dtype.kind == "f" else x for x in inputs]


def _repeats(stateful: Network, calls: list[list[Array]], results: list[list[Array]]) -> bool:
    """Tells whether carrying the states gives what the module gave, from its first call on."""
    states = stateful.example[len(calls[0]) :]
    for inputs, expected in zip(calls, results, strict=True):
        outputs = stateful.call([*inputs, *states])
        if not all(map(same_values, outputs, expected)):
            return False
        states = outputs[len(expected) :]
    return True
