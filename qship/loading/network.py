"""A `Network` runs a loaded model on NumPy arrays."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from qship import BadInputError
from qship.arrays import Array, same_values
from qship.formats.contract import StatePair
from qship.formats.detections import Detections
from qship.formats.signature import Signature, TensorSpec, show_shape
from qship.loading.batch_size import suits_any_batch
from qship.loading.float_types import (
    AutocastFinder,
    Float32Wrapper,
    cast_floats,
    input_float_types,
    other_float_types,
    taking_float32,
)
from qship.loading.loaded import InputRanges, spec_of
from qship.loading.outputs import has_other_keys, in_order, named_outputs
from qship.loading.simple_inputs import simple_inputs
from qship.loading.user_code import UserCode
from qship.settings.shapes import require_modest_inputs

_INPUT_REMEDY = "If the input is at fault, set it with --input-shape and --input-type, or give --inputs."
LARGE_SAMPLE = 2**20  # From this many values on, a few samples at once take memory that matters.
_SHORTER_AXIS = 224


def varying_outputs(
    arch: str, what: str = "gives an output whose size depends on its input's values"
) -> BadInputError:
    return BadInputError(
        f"{arch} {what}, which a file cannot hold.",
        "In place of a selection such as boxes[score > 0.5], return all rows with their scores, "
        "or a fixed number of them from topk. --wrapper can do that.",
    )


class Network:
    """`original` is the user's model. `module`, which is captured, has float32 inputs and outputs."""

    captured: "Network | None" = None  # Of a detector, this part is captured in its place.
    detections: Detections | None = None

    def __init__(
        self,
        module: nn.Module,
        arch: str,
        inputs: tuple[TensorSpec, ...],
        code: UserCode,
        input_ranges: InputRanges = (),
    ) -> None:
        self.original, self.module, self.arch, self.code = module, taking_float32(module), arch, code
        self._reference, self._float_type = self.module, torch.float32
        self.input_ranges = input_ranges  # The checkpoint itself states these, if there are any.
        self.takes_domain = False  # It is set if the inputs are certainly those of the built-in domain.
        self.states: tuple[StatePair, ...] = ()  # The module keeps these itself. They are its last inputs.
        require_modest_inputs([spec.largest_shape for spec in inputs])
        with AutocastFinder() as autocast:
            self.example, results = self._first_that_runs(inputs)
        self.output_keys = tuple(results)  # These are the network's own names, in the signature's order.
        if autocast.found:
            self.module = Float32Wrapper(module, torch.float32)
        elif any(x.is_floating_point() and x.dtype != torch.float32 for x in results.values()):
            self.module = Float32Wrapper(self.module, None)
        if any(0 in x.shape for x in results.values()):
            raise varying_outputs(
                arch, "gives an empty output, or one whose size depends on its input's values"
            )
        if other_float_types(module):
            self._run_as_the_user_does()
        outputs = tuple(spec_of(name, cast_floats(value, torch.float32)) for name, value in results.items())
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
        """Run the user's own model in its own types. Floats come and go as float32."""
        results = in_order(self._forward(inputs), self.output_keys)
        if has_other_keys(results, self.output_keys):
            raise BadInputError(
                f"{self.arch} returns {', '.join(self.output_keys)} for some inputs, "
                f"and {', '.join(results)} for others.",
                "Return the same keys for every input. --wrapper can convert the result.",
            )
        outputs = [cast_floats(x, torch.float32).numpy(force=True) for x in results.values()]
        is_unit = all(
            x.shape == spec.unit_shape for x, spec in zip(inputs, self.signature.inputs, strict=True)
        )
        if is_unit and [x.shape for x in outputs] != [spec.shape for spec in self.signature.outputs]:
            raise varying_outputs(self.arch)
        return outputs

    def outputs_in(self, result: object) -> dict[str, Tensor]:
        """Flatten what the module has returned, in the signature's order."""
        return in_order(named_outputs(result), self.output_keys)

    def _run_as_the_user_does(self) -> None:
        """A model that runs on none of its own types was only stored in them."""
        for kind in input_float_types(self.original):
            self._reference, self._float_type = self.original, kind
            with contextlib.suppress(BadInputError):
                self._forward(self.example)
                return
        self._reference, self._float_type = self.module, torch.float32

    @cached_property
    def takes_batches(self) -> bool:
        """It is true if any number of samples, stacked on the first axis, give what they give one by one."""
        specs = self.signature.inputs
        if any(spec.shape[:1] != (1,) for spec in (*specs, *self.signature.outputs)):
            return False
        if sum(math.prod(spec.unit_shape) for spec in specs) < LARGE_SAMPLE:
            return self._takes_batches_of(specs, 3)
        # Most networks for large pictures take smaller ones too, and treat their batch alike.
        smaller = [replace(x, shape=tuple(min(n, _SHORTER_AXIS) for n in x.unit_shape)) for x in specs]
        return self._takes_batches_of(smaller, 3) or self._takes_batches_of(specs, 2)

    def _takes_batches_of(self, specs: Sequence[TensorSpec], count: int) -> bool:
        rng = np.random.default_rng(0)
        mixed = [
            rng.integers(
                -1 if spec.dtype == "float32" else 0, 2, (count, *spec.unit_shape[1:]), np.int8
            ).astype(spec.dtype)
            for spec in specs
        ]
        # A network may refuse some values.
        for batch in itertools.chain([mixed], simple_inputs(specs, batch=count)):
            if (answer := self._keeps_samples_apart(batch)) is not None:
                return answer and self._suits_any_batch([array[:1] for array in batch])
        return False

    def _keeps_samples_apart(self, batch: list[Array]) -> bool | None:
        """Return None if the network fails on these values even one by one."""
        try:
            apart = [
                self._call_plainly([x[index : index + 1] for x in batch]) for index in range(len(batch[0]))
            ]
        except BadInputError:
            return None
        try:
            together = self._call_plainly(batch)
            joined = [np.concatenate(parts) for parts in zip(*apart, strict=True)]
        except (BadInputError, ValueError):
            return False
        return len(together) == len(joined) and all(map(same_values, together, joined))

    def _call_plainly(self, inputs: list[Array]) -> list[Array]:
        """Run without half precision, whose rounding differs with the batch size."""
        with self.code.running(f"running {self.arch}"), torch.no_grad():
            outputs = self.outputs_in(self.module(*map(torch.tensor, inputs)))
        return [value.numpy(force=True) for value in outputs.values()]

    def _suits_any_batch(self, sample: list[Array]) -> bool:
        try:
            with self.code.running(f"running {self.arch}"), torch.no_grad():
                return suits_any_batch(self.module, sample)
        except BadInputError:
            return False

    def _first_that_runs(self, specs: tuple[TensorSpec, ...]) -> tuple[list[Array], dict[str, Tensor]]:
        """Return the first simple inputs on which the network runs, and its results."""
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
            return named_outputs(self._reference(*cast_floats(tensors, self._float_type)))
