"""A loaded network, run on NumPy arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from qship import BadInputError
from qship.arrays import Array, same_values
from qship.loading.outputs import named_outputs
from qship.loading.program import InputRanges, spec_of
from qship.loading.simple_inputs import simple_inputs
from qship.loading.user_code import UserCode
from qship.settings.reading import require_modest_inputs
from qship.signature import Signature, TensorSpec, show_shape

_INPUT_REMEDY = "If the input is at fault, set it with --input-shape and --input-type, or give --inputs."


class Network:
    def __init__(
        self,
        module: nn.Module,
        arch: str,
        inputs: tuple[TensorSpec, ...],
        code: UserCode,
        input_ranges: InputRanges = (),
    ) -> None:
        self.module, self.arch, self.code = module, arch, code
        self.input_ranges = input_ranges  # For each input, what the checkpoint itself says. Empty if nothing.
        self.takes_domain = False  # Whether it is certain that the inputs are those of the built-in domain.
        require_modest_inputs([spec.unit_shape for spec in inputs])
        self.example, results = self._first_that_runs(inputs)
        outputs = tuple(spec_of(name, value) for name, value in results.items())
        taken = {spec.name for spec in inputs}
        outputs = tuple(replace(s, name=f"{s.name}_out") if s.name in taken else s for s in outputs)
        self.signature = Signature(inputs, outputs)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """A batch may have any size: a network that cannot take it whole gets it piece by piece."""
        unit = self.signature.inputs[0].unit_shape
        if inputs[0].shape == unit or self.takes_batches:
            return self.call(inputs)
        pieces = zip(*(np.split(array, len(array) // unit[0]) for array in inputs), strict=True)
        return [np.concatenate(parts) for parts in zip(*map(self.call, pieces), strict=True)]

    def call(self, inputs: Sequence[Array]) -> list[Array]:
        return [value.numpy(force=True) for value in self._forward(inputs).values()]

    @cached_property
    def takes_batches(self) -> bool:
        """Whether samples stacked on the first axis give what they give one by one."""
        specs = self.signature.inputs
        if any(spec.shape[:1] != (1,) for spec in (*specs, *self.signature.outputs)):
            return False
        rng = np.random.default_rng(0)
        shapes = [(3, *spec.unit_shape[1:]) for spec in specs]
        mixed = [
            rng.integers(-1 if spec.dtype == "float32" else 0, 2, shape).astype(spec.dtype)
            for spec, shape in zip(specs, shapes, strict=True)
        ]
        # A network may refuse some values.
        answers = map(self._keeps_samples_apart, itertools.chain([mixed], simple_inputs(specs, batch=3)))
        return next((answer for answer in answers if answer is not None), False)

    def _keeps_samples_apart(self, batch: list[Array]) -> bool | None:
        """None if it fails on these values even one by one."""
        try:
            apart = [self.call([array[index : index + 1] for array in batch]) for index in range(3)]
        except BadInputError:
            return None
        try:
            together = self.call(batch)
            joined = [np.concatenate(parts) for parts in zip(*apart, strict=True)]
        except (BadInputError, ValueError):
            return False
        return len(together) == len(joined) and all(map(same_values, together, joined))

    def _first_that_runs(self, specs: tuple[TensorSpec, ...]) -> tuple[list[Array], dict[str, Tensor]]:
        """One call's inputs, and its results."""
        errors = []
        for inputs in simple_inputs(specs):
            try:
                return inputs, self._forward(inputs)
            except BadInputError as error:
                errors.append(error)
                if isinstance(error.__cause__, TypeError | KeyError | AttributeError | NameError | None):
                    break  # Other values will not help.
        raise errors[0]

    def _forward(self, inputs: Sequence[Array]) -> dict[str, Tensor]:
        shapes = ", ".join(show_shape(array.shape) for array in inputs)
        tensors = [torch.tensor(np.ascontiguousarray(array).reshape(array.shape)) for array in inputs]
        with self.code.running(f"running {self.arch} on {shapes}", _INPUT_REMEDY), torch.no_grad():
            return named_outputs(self.module(*tensors))
