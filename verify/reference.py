"""What files are compared with: PyTorch for a checkpoint, and the plainest runtime for a file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from qship import BadInputError
from qship.arrays import Array, same_values
from qship.dimensions import Sizes, show_sizes
from qship.formats.chosen_outputs import with_only_outputs
from qship.formats.detections import Detections
from qship.formats.kinds import file_kind
from qship.formats.model_file import ModelFile
from qship.formats.signature import Signature, TensorSpec
from qship.processes.workers import Local, Remote, Reply, WorkerError, Workers
from qship.runtimes import PLAIN, RUNTIMES, Runtime
from qship.runtimes.batches import fitting_batch, into_batches, out_of_batches
from qship.runtimes.portability import XNNPACK_OP
from qship.settings.precision import PRESETS
from qship.settings.reading import ModelOptions, require_file_options
from qship.settings.shapes import require_modest_inputs
from verify import builtin
from verify.detectors import as_detector_file
from verify.file_inputs import file_inputs, with_dimensions, with_pins
from verify.file_jitter import jittered, onnx_jittered, tflite_jittered
from verify.probabilities import last_probabilities, probabilities_in
from verify.samples import Range, values_per_sample
from verify.sizes import largest, output_specs, probe_sizes, resized, sizes_of, values_at
from verify.source import LiveModule, Model, load_torch_host, torch_worker
from verify.traits import Traits, onnx_traits


@dataclass(frozen=True)
class Expected:
    outputs: list[Array]
    usable: Array  # For each sample: whether the reference has an answer.
    error: BadInputError | None = None  # The first that it raised.

    @classmethod
    def of(cls, outputs: list[Array]) -> Self:
        return cls(outputs, ~np.any([(x != x).reshape(len(x), -1).any(axis=1) for x in outputs], axis=0))


@dataclass
class Reference:
    name: str
    engine: str
    host: Remote | Local
    workers: Workers
    signature: Signature  # Of one sample.
    input_ranges: tuple[Range | None, ...] = ()  # What the model itself says of its inputs.
    _takes_domain: bool | None = None
    file: ModelFile | None = None  # MODEL, if it is an exported file.
    _values_per_input: float | None = None  # The most values in a call, for each value of its inputs.

    @cached_property
    def takes_batches(self) -> bool:
        """Whether any number of samples can share a call. Finding out takes several runs."""
        if self.detections:
            return False
        return _file_takes_batches(self) if self.file else self.ask("takes_batches")

    @cached_property
    def detections(self) -> Detections | None:
        return self.file.contract.detections if self.file else self.ask("detections")

    @property
    def has_large_calls(self) -> bool:
        """Whether one call takes so much memory that no two should run at once."""
        # Few calls are at the largest size, so that may be larger.
        return max(self.values_at({}), self.values_at(largest(self.signature.dims)) // 4) > 4_000_000

    def values_at(self, sizes: Sizes) -> int:
        """Count about how many values the inputs and outputs of one call hold."""
        inputs = self.signature.inputs
        if self._values_per_input is None:
            return values_per_sample([*inputs, *self.signature.outputs])
        return round(self._values_per_input * values_at(inputs, sizes))

    def open_outputs(self) -> None:
        """Run the model at a few sizes, to learn which axes of its outputs vary with its dimensions."""
        inputs, probes = self.signature.inputs, probe_sizes(self.signature.dims)
        shapes = [[x.shape[1:] for x in self.run_example(sizes)] for sizes in probes]
        outputs = output_specs(self.signature, probes, shapes, self.name)
        self.signature = Signature(inputs, outputs)
        self._values_per_input = max(
            1 + sum(map(math.prod, each)) / values_at(inputs, sizes)
            for sizes, each in zip(probes, shapes, strict=True)
        )

    def run_example(self, sizes: Sizes) -> list[Array]:
        """Run values that the model is known to take. If that fails, the sizes are at fault."""
        specs = self.signature.inputs
        example = [np.ones(x.unit_shape, x.dtype) for x in specs] if self.file else self.ask("example")
        try:
            return self.start_calls(resized(specs, [x[None] for x in example], sizes))()
        except BadInputError as error:
            raise BadInputError(
                f"{self.name} itself fails at {show_sizes(sizes)}, which --dim allows.\n{error.cause}",
                "Narrow the bounds, or give them a step, as in --dim h=32..960:32.",
            ) from error

    @property
    def is_rounded_already(self) -> bool:
        """What is made from a TFLite file keeps its weights and its scales."""
        return bool(self.file and self.file.tflite)

    @property
    def takes_domain(self) -> bool:
        """Whether it is certain that the inputs are those of the built-in domain."""
        if self._takes_domain is None:
            self._takes_domain = builtin.plays_the_game(self, warn=bool(self.file and not self.file.is_ours))
        return self._takes_domain

    @cached_property
    def traits(self) -> Traits:
        if self.file:
            return onnx_traits(self.file.onnx) if self.file.onnx else Traits()
        return self.ask("traits")

    def ask(self, attribute: str, *arguments: Any) -> Any:
        return self.wait(self.host.start(attribute, *arguments))

    def on_network(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function(network, *arguments)` in the process that holds the PyTorch network."""
        if self.file:
            raise BadInputError(f"{self.name} is not a PyTorch network.", "Give the checkpoint.")
        return self.ask("apply", function, *arguments)

    def close(self) -> None:
        self.host.start("close")

    def wait(self, reply: Reply) -> Any:
        return _wait(reply, self.engine, self.name)

    def start(self, samples: list[Array]) -> Callable[[], list[Array]]:
        """Begin to run the samples, and return the function that waits for their outputs."""
        size = fitting_batch(samples, 64)
        if size > 1 and (self.traits.reads_values or self.traits.is_dynamic or not self.takes_batches):
            size = 1
        calls = self.start_calls([into_batches(array, size) for array in samples])
        return lambda: [out_of_batches(array, size, len(samples[0])) for array in calls()]

    def start_calls(self, calls: list[Array]) -> Callable[[], list[Array]]:
        """Begin to run the samples, with exactly one call for each index of the first axis."""
        if not self.file:
            reply = self.host.start("run", calls)
            return lambda: self.wait(reply)[0]
        contract = self.file.contract
        reply = self.host.start(
            "run", [port.to_stored(x) for port, x in zip(contract.inputs, calls, strict=True)]
        )
        return lambda: contract.real_outputs(self.wait(reply)[0])

    def run(self, samples: list[Array]) -> list[Array]:
        return self.start(samples)()

    def accepts(self, sample: list[Array]) -> bool:
        try:
            self._with_fixed_shapes(self.start_calls(sample)())
        except BadInputError:
            return False
        return True

    def start_tolerant(self, samples: list[Array]) -> Callable[[], Expected]:
        """Begin to run the samples. One on which the model fails is left out, and the others still count."""
        try:
            waiting = self.start(samples)
        except BadInputError:  # A live module has run already.
            return lambda: self._one_by_one(samples)

        def finish() -> Expected:
            try:
                return Expected.of(self._with_fixed_shapes(waiting()))
            except BadInputError:
                return self._one_by_one(samples)

        return finish

    def probabilities(self, sample: list[Array]) -> list[Array]:
        """For each output, which of its elements come from a sigmoid or a softmax."""
        outputs = [x[0] for x in self.start_calls([x[None] for x in sample])()]
        if not self.file:
            return self.ask("probabilities", sample, outputs)
        if self.file.onnx:
            return probabilities_in(self.ask("layers", sample), outputs)
        return last_probabilities(self.file, outputs)

    def start_exact(self, samples: list[Array]) -> Callable[[], list[Array]]:
        """Run each sample in float64, or else with other rounding, which shows as much."""
        if not self.file and (outputs := self.ask("run_in_float64", samples)):
            return lambda: outputs
        return self.start_jittered(2.0**-24, 0, samples)

    def start_jittered(self, amount: float, seed: int, samples: list[Array]) -> Callable[[], list[Array]]:
        """Run each sample with values moved by about that share, as rounding might move them."""
        if not self.file:
            reply = self.host.start("run_jittered", samples, amount, seed)
            return lambda: self.wait(reply)[0]
        rng = np.random.default_rng(seed)
        moved = [jittered(array, amount, rng) for array in samples]
        if self.file.tflite:
            content = tflite_jittered(self.file.content, self.file.tflite, amount, rng)
        else:
            content = onnx_jittered(self.file.onnx_with_weights(), amount, rng)
        twin = replace(self, host=_plainest(self.file).open(self.workers, content, self.file.signature))
        waiting = twin.start_calls(moved)
        twin.close()
        return waiting

    def _one_by_one(self, samples: list[Array]) -> Expected:
        count, error = len(samples[0]), None
        shapes = [spec.unit_shape for spec in self.signature.outputs]
        if self.signature.dims:
            shapes = [x.shape[1:] for x in self.run_example(sizes_of(self.signature.inputs, samples))]
        outputs = [
            np.zeros((count, *shape), spec.dtype)
            for spec, shape in zip(self.signature.outputs, shapes, strict=True)
        ]
        ran = np.ones(count, bool)
        for row in range(count):
            try:
                results = self.start_calls([array[row : row + 1] for array in samples])()
            except BadInputError as raised:
                if isinstance(self.host, Remote) and not self.host.worker.alive:
                    raise
                error, ran[row] = error or raised, False
                continue
            if [x.shape[1:] for x in results] != shapes:
                raise self._shapes_vary()
            for output, result in zip(outputs, results, strict=True):
                output[row] = result[0]
        return Expected(outputs, ran & Expected.of(outputs).usable, error)

    def _with_fixed_shapes(self, outputs: list[Array]) -> list[Array]:
        specs = self.signature.outputs
        if len(outputs) != len(specs) or not all(
            spec.allows(x.shape[1:]) for spec, x in zip(specs, outputs, strict=True)
        ):
            raise self._shapes_vary()
        return outputs

    def _shapes_vary(self) -> BadInputError:
        return BadInputError(
            f"The output shapes of {self.name} depend on its input values.", "Make them fixed."
        )


def open_reference(
    model: Model, options: ModelOptions, workers: Workers, given: tuple[TensorSpec, ...] = ()
) -> Reference:
    host: Remote | Local
    if isinstance(model, LiveModule):
        from verify.torch_host import TorchHost

        network = builtin.adopt_network(model.module, options, model.packages, given)
        host, name = Local(TorchHost(network)), network.arch
    elif file_kind(model) != "checkpoint":
        return _open_file(model, options, workers, given)
    else:
        host, name = torch_worker(workers).create(load_torch_host, model, options, given), str(model)
        _wait(host.created, "PyTorch", name)
    reference = Reference(name, "PyTorch", host, workers, *_wait(host.start("describe"), "PyTorch", name))
    if reference.signature.dims:
        reference.open_outputs()
    return reference


def _wait(reply: Reply, engine: str, name: str) -> Any:
    try:
        return reply.result()
    except WorkerError as error:
        remedy = "Check the model and its inputs; --debug shows where it happened."
        raise BadInputError(f"{engine} could not run {name}: {error}", remedy) from error


def _with_exact_kernels(file: ModelFile) -> ModelFile:
    """onnxruntime's operators on signed weights saturate on some processors, which ONNX does not allow."""
    if not (file.onnx and PRESETS[file.precision].has_integer_weights):
        return file
    from qship.formats.onnx_unsigned import has_integer_operators, with_unsigned_integers

    if not has_integer_operators(file.onnx):
        return file
    return ModelFile.of_onnx(with_unsigned_integers(file.onnx_with_weights()), file.path)


def _plainest(file: ModelFile) -> Runtime:
    needs_xnnpack = file.tflite and any(op.name == XNNPACK_OP for op in file.tflite.ops)
    return RUNTIMES["litert"] if needs_xnnpack else PLAIN[file.kind]


def _open_file(
    path: Path, options: ModelOptions, workers: Workers, given: tuple[TensorSpec, ...]
) -> Reference:
    require_file_options(options, path)
    PLAIN[file_kind(path)].worker(workers)
    file = ModelFile.read(path)
    if options.only_outputs:
        file = with_only_outputs(file, options.only_outputs)
    runtime = _plainest(file)
    if encoded := builtin.with_encoding(file, options):
        file, options = encoded, ModelOptions()
    file = _with_exact_kernels(with_pins(file, options))
    inputs = file_inputs(file, options, given)
    require_modest_inputs([spec.largest_shape for spec in inputs])
    file = as_detector_file(file, inputs, options, workers)
    declared = file.contract.real
    host = runtime.open(workers, file.for_runtimes, file.signature)
    reference = Reference(str(path), runtime.name, host, workers, declared, file=file)
    reference._takes_domain = True if encoded else None
    reference.wait(host.created)
    results = reference.run([np.ones((1, *spec.unit_shape), spec.dtype) for spec in inputs])
    outputs = tuple(
        TensorSpec(s.name, x.shape[1:], x.dtype.name) for s, x in zip(declared.outputs, results, strict=True)
    )
    reference.signature = Signature(inputs, outputs)
    if reference.signature.dims:
        reference.open_outputs()
        if file.onnx:  # The host reads a large file from disk, where it lasts no longer than `file`.
            reference.close()
            file = reference.file = with_dimensions(file, reference.signature)
            reference.host = runtime.open(workers, file.for_runtimes, file.signature)
    return reference


def _file_takes_batches(reference: Reference) -> bool:
    """A file can declare an open batch and still have a size baked in, or mix its samples."""
    inputs, outputs = reference.signature.inputs, reference.signature.outputs
    assert reference.file
    is_open = all(spec.shape[:1] == (None,) for spec in reference.file.signature.inputs)
    if not is_open or any(spec.shape[:1] != (1,) for spec in (*inputs, *outputs)):
        return False
    rng = np.random.default_rng(0)
    samples = [rng.integers(0, 2, (3, *spec.unit_shape)).astype(spec.dtype) for spec in inputs]
    try:
        together = reference.start_calls([into_batches(array, 3) for array in samples])()
        apart = reference.start_calls(samples)()
    except BadInputError:
        return False
    return all(same_values(out_of_batches(a, 3, 3), b) for a, b in zip(together, apart, strict=True))
