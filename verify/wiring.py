"""Which of a file's inputs and outputs is which of the model's, and how samples reach them."""

import re
from dataclasses import dataclass, replace

from qship.arrays import Array
from qship.dimensions import Dimension
from qship.formats.model_file import ModelFile
from qship.formats.signature import Dims, Signature, TensorSpec, show_shape
from qship.runtimes.batches import into_batches, out_of_batches


@dataclass(frozen=True)
class Wiring:
    file: ModelFile
    inputs: list[int]  # For each of the model's inputs, its place in the file. Likewise `outputs`.
    outputs: list[int]
    batch: int | None  # How many samples one call takes. None for any number.
    problem: str = ""

    def nearest(self, samples: list[Array]) -> list[Array]:
        """What the file can be given: one that takes pixels knows nothing between two of them."""
        if self.problem:
            return samples
        return [
            self.file.contract.inputs[place].nearest(x) for place, x in zip(self.inputs, samples, strict=True)
        ]

    def feed(self, samples: list[Array], batch: int) -> list[Array]:
        calls = [into_batches(samples[self.inputs.index(place)], batch) for place in range(len(self.inputs))]
        return [port.to_stored(x) for port, x in zip(self.file.contract.inputs, calls, strict=True)]

    def collect(self, results: list[Array], batch: int, count: int) -> list[Array]:
        results = self.file.contract.real_outputs(results)
        return [out_of_batches(results[place], batch, count) for place in self.outputs]


def wire(model: Signature, file: ModelFile) -> Wiring:
    theirs = file.contract.real
    for what, wanted, offered in (
        ("inputs", model.inputs, theirs.inputs),
        ("outputs", model.outputs, theirs.outputs),
    ):
        if len(wanted) != len(offered):
            names = [", ".join(spec.name for spec in specs) for specs in (offered, wanted)]
            missing = f"{what} are missing: " if len(offered) < len(wanted) else ""
            return Wiring(
                file, [], [], 1, f"{missing}the file has the {what} ({names[0]}), the model ({names[1]})"
            )
    inputs, outputs = _places(model.inputs, theirs.inputs), _places(model.outputs, theirs.outputs)
    pairs = [(spec, theirs.inputs[place]) for spec, place in zip(model.inputs, inputs, strict=True)]
    sizes = {found.shape[0] if found.shape and spec.shape[:1] == (1,) else 1 for spec, found in pairs}
    first = sizes.pop() if len(sizes) == 1 else 1
    batch = 1 if isinstance(first, Dimension) else first
    problem = ""
    for spec, found in pairs:
        shape = spec.shape if batch in (1, None) else (batch, *spec.shape[1:])
        if not found.holds(replace(spec, shape=shape)):
            problem = (
                f"input {found.name} has the shape {_with_bounds(found.shape)}, not {_with_bounds(shape)}"
            )
    # TensorFlow's converter shuffles the order, and its files are meant to be called by name.
    if file.is_ours or file.kind == "onnx":
        for what, places in (("inputs", inputs), ("outputs", outputs)):
            if places != sorted(places):
                problem = f"the {what} are swapped: the file has the model's names in another order"
    return Wiring(file, inputs, outputs, batch, problem)


def _with_bounds(shape: Dims) -> str:
    bounds = " and ".join(str(size) for size in shape if isinstance(size, Dimension))
    return f"{show_shape(shape)} for {bounds}" if bounds else show_shape(shape)


def _places(wanted: tuple[TensorSpec, ...], found: tuple[TensorSpec, ...]) -> list[int]:
    """Match tensors by name, or else by the numbers in names such as `args_1`, or else in order."""
    names = [spec.name for spec in found]
    if sorted(names) == sorted(spec.name for spec in wanted):
        return [names.index(spec.name) for spec in wanted]
    numbered = [re.fullmatch(r"(args|inputs?|outputs?|Identity)(?:_(\d+))?", name) for name in names]
    numbers = [int(match[2] or 0) for match in numbered if match]
    return sorted(range(len(found)), key=numbers.__getitem__ if len(numbers) == len(found) else None)
