"""What files are compared with: PyTorch for a checkpoint, onnxruntime for an ONNX model."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from model.game_shape import is_board_to_q, warn_if_blind_to_wins
from qship import BadInputError
from qship.arrays import Array, same_values
from qship.batches import fitting_batch, into_batches, out_of_batches
from qship.formats.model_file import ModelFile
from qship.loading.source import ModelOptions, file_kind, model_path
from qship.names import UserPackages
from qship.runtimes import RUNTIMES
from qship.signature import Signature, TensorSpec, show_shape
from qship.workers import Local, Remote, Reply, WorkerError, Workers

TORCH_HOST = "verify._torch_host:TorchHost"


@dataclass(frozen=True)
class LiveModule:
    module: Any
    packages: UserPackages


def as_model(model: object, packages: UserPackages) -> Path | LiveModule:
    return model_path(model) if isinstance(model, str | os.PathLike) else LiveModule(model, packages)


@dataclass
class Reference:
    name: str
    engine: str
    host: Remote | Local
    workers: Workers
    signature: Signature  # Of one sample.
    index_limit: int | None = None  # Integer inputs must stay below it.
    onnx: ModelFile | None = None

    @cached_property
    def takes_batches(self) -> bool:
        """Whether any number of samples can share a call. Finding out takes several runs."""
        return _onnx_takes_batches(self) if self.onnx else self.ask("takes_batches")

    def ask(self, attribute: str, *arguments: Any) -> Any:
        return self.wait(self.host.start(attribute, *arguments))

    def wait(self, reply: Reply) -> Any:
        return _wait(reply, self.engine, self.name)

    def start(self, samples: list[Array]) -> Callable[[], list[Array]]:
        """Begin to run the samples, and return the function that waits for their outputs."""
        size = fitting_batch(samples, 64)
        size = size if size > 1 and self.takes_batches else 1
        reply = self.host.start("run", [into_batches(array, size) for array in samples])
        return lambda: [out_of_batches(array, size, len(samples[0])) for array in self.wait(reply)[0]]

    def run(self, samples: list[Array]) -> list[Array]:
        return self.start(samples)()


def open_reference(
    model: Path | LiveModule,
    options: ModelOptions,
    workers: Workers,
    given: tuple[TensorSpec, ...] = (),
    torch_host: str = TORCH_HOST,
) -> Reference:
    host: Remote | Local
    if isinstance(model, LiveModule):
        from qship.loading.load import adopt_network

        module, _, host_class = torch_host.partition(":")
        network = adopt_network(model.module, options, model.packages, given)
        host, name = (
            Local(getattr(importlib.import_module(module), host_class)(network, options, given)),
            network.arch,
        )
    elif (kind := file_kind(model)) == "onnx":
        return _open_onnx(model, options, workers, given)
    elif kind == "tflite":
        raise BadInputError(
            f"{model} is a TFLite file.", "MODEL is the checkpoint or ONNX file that it came from."
        )
    else:
        worker = workers.get(torch_host.partition(":")[0], quiet=False)
        host, name = worker.create(torch_host, model, options, given), str(model)
        _wait(host.created, "PyTorch", name)
    return Reference(name, "PyTorch", host, workers, *_wait(host.start("describe"), "PyTorch", name))


def _wait(reply: Reply, engine: str, name: str) -> Any:
    try:
        return reply.result()
    except WorkerError as error:
        remedy = "Check the model and its inputs; --debug shows where it happened."
        raise BadInputError(f"{engine} could not run {name}: {error}", remedy) from error


def _open_onnx(
    path: Path, options: ModelOptions, workers: Workers, given: tuple[TensorSpec, ...]
) -> Reference:
    if replace(options, input_shapes=(), trust_pickle=False) != ModelOptions():
        raise BadInputError(
            f"{path} is an ONNX file, and a flag that was given applies only to checkpoints.",
            "Give the checkpoint, or keep only --input-shape and --inputs.",
        )
    worker = RUNTIMES["onnxruntime"].worker(workers)
    file = ModelFile.read(path)
    declared = file.signature
    inputs = _onnx_inputs(file, options, given)
    host = worker.create("qship.runtimes.onnx_runtime:PlainOnnxRuntime", file.content, declared)
    reference = Reference(str(path), "onnxruntime", host, workers, declared, onnx=file)
    reference.wait(host.created)
    results = reference.run([np.ones((1, *spec.unit_shape), spec.dtype) for spec in inputs])
    outputs = tuple(
        TensorSpec(s.name, x.shape[1:], x.dtype.name) for s, x in zip(declared.outputs, results, strict=True)
    )
    reference.signature = Signature(inputs, outputs)
    if is_board_to_q(reference.signature) and inputs[0].shape[0] == 1 and not file.is_ours:
        warn_if_blind_to_wins(lambda boards: reference.run([boards[:, None]])[0][:, 0], str(path))
    return reference


def _onnx_inputs(
    file: ModelFile, options: ModelOptions, given: tuple[TensorSpec, ...]
) -> tuple[TensorSpec, ...]:
    specs = file.signature.inputs
    if not specs or (options.input_shapes and len(options.input_shapes) != len(specs)):
        raise BadInputError(
            f"{file.path} has {len(specs)} inputs.", "It needs some, and --input-shape once for each."
        )
    sampled = {spec.name: spec.unit_shape for spec in given}
    inputs = []
    for index, spec in enumerate(specs):
        shape = spec.unit_shape
        if options.input_shapes:
            shape = tuple(options.input_shapes[index])
        elif None in spec.shape[1:]:
            if len(given) != len(specs) and spec.name not in sampled:
                raise BadInputError(f"The input {spec} of {file.path} has open sizes.", "Give --input-shape.")
            shape = sampled.get(spec.name) or given[index].unit_shape
        if spec.shape and not fits_shape(shape, spec):
            raise BadInputError(f"{show_shape(shape)} does not fit the input {spec}.", "Check --input-shape.")
        inputs.append(replace(spec, shape=shape))
    return tuple(inputs)


def fits_shape(shape: tuple[int, ...], spec: TensorSpec) -> bool:
    return len(shape) == len(spec.shape) and all(
        b in (a, None) for a, b in zip(shape, spec.shape, strict=True)
    )


def _onnx_takes_batches(reference: Reference) -> bool:
    """A file can declare an open batch and still have a size baked in, or mix its samples."""
    inputs, outputs = reference.signature.inputs, reference.signature.outputs
    assert reference.onnx
    is_open = all(spec.shape[:1] == (None,) for spec in reference.onnx.signature.inputs)
    if not is_open or any(spec.shape[:1] != (1,) for spec in (*inputs, *outputs)):
        return False
    rng = np.random.default_rng(0)
    samples = [rng.integers(0, 2, (3, *spec.unit_shape)).astype(spec.dtype) for spec in inputs]
    try:
        together = reference.ask("run", [into_batches(array, 3) for array in samples])[0]
        apart = reference.ask("run", samples)[0]
    except BadInputError:
        return False
    return all(same_values(out_of_batches(a, 3, 3), b) for a, b in zip(together, apart, strict=True))
