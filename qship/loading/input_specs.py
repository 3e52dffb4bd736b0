"""What a network's inputs are: as the user says, or worked out where only one answer is possible."""

import inspect
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from qship import BadInputError
from qship.arrays import Shape
from qship.loading.outputs import named_outputs
from qship.loading.user_code import UserCode
from qship.settings.reading import ModelOptions
from qship.signature import TensorSpec

INPUT_TYPES = ("float32", "bool", "int8", "uint8", "int16", "int32", "int64")

OutputShapes = Callable[[Shape], list[Shape]]  # For an input of that shape. Empty if the network fails on it.
# A shape that the caller knows of, if the network suits it. It is also told the first conv's channels.
ShapeGuess = Callable[[OutputShapes, int | None], Shape | None]


def spec_of(name: str, tensor: Tensor) -> TensorSpec:
    return TensorSpec(name, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))


def find_input_specs(
    module: nn.Module,
    arch: str,
    options: ModelOptions,
    code: UserCode,
    given: tuple[TensorSpec, ...],
    guess: ShapeGuess,
) -> tuple[TensorSpec, ...]:
    names, required = _argument_names(module)
    if {spec.name for spec in given} >= set(names[:required]) != set():
        by_name = {spec.name: spec for spec in given}
        given = tuple(by_name[name] for name in names if name in by_name)
    specs = list(given)
    if options.input_shapes:
        types = [spec.dtype for spec in given] + ["float32"] * len(options.input_shapes)
        specs = [TensorSpec("", tuple(shape), types[i]) for i, shape in enumerate(options.input_shapes)]
    elif not specs and required <= 1:
        specs = [TensorSpec("", _only_possible_shape(module, arch, code, guess), "float32")]
    if len(specs) < required or (names and len(specs) > len(names)):
        raise BadInputError(
            f"{arch} takes the inputs ({', '.join(names)}), and {len(specs)} are described.",
            "Give --input-shape once per input, or real samples with --inputs FILE.npz.",
        )
    if options.input_types:
        types = ["float32" if name == "float" else name for name in options.input_types]
        if len(types) != len(specs) or not set(types) <= set(INPUT_TYPES):
            raise BadInputError(
                f"--input-type {' '.join(types)} does not fit the {len(specs)} inputs of {arch}.",
                f"Give it once per input, from: {', '.join(INPUT_TYPES)}.",
            )
        specs = [replace(spec, dtype=name) for spec, name in zip(specs, types, strict=True)]
    names = names or [spec.name or f"input_{index}" for index, spec in enumerate(specs)]
    return tuple(replace(spec, name=name) for spec, name in zip(specs, names, strict=False))


def _argument_names(module: nn.Module) -> tuple[list[str], int]:
    """The positional arguments of `forward`, and how many have no default. Empty for `*args`."""
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        return [a.name.split(".")[0] for a in arguments], sum(not a.has_default_value() for a in arguments)
    parameters = inspect.signature(module.forward).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return [], 0
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [p.name for p in positional], sum(p.default is p.empty for p in positional)


def _only_possible_shape(module: nn.Module, arch: str, code: UserCode, guess: ShapeGuess) -> Shape:
    errors: list[BadInputError] = []

    def output_shapes(shape: Shape) -> list[Shape]:
        try:
            with code.running(f"running {arch} on {shape}"), torch.no_grad():
                return [tuple(value.shape) for value in named_outputs(module(torch.zeros(shape))).values()]
        except BadInputError as error:
            errors.append(error)
            return []

    weights = [value for value in module.parameters() if value.ndim > 1]
    first = weights[0] if weights else torch.zeros(())
    channels = next((layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    channels = channels or (first.shape[1] if first.ndim == 4 else None)
    if shape := guess(output_shapes, channels):
        return shape
    # Linear layers alone take a vector, unless `forward` flattens something else into one.
    if all(value.ndim == 2 for value in weights) and weights:
        flat = output_shapes((3, first.shape[1]))
        if flat and flat != output_shapes((3, 1, first.shape[1])):
            return (1, first.shape[1])
    # A wrong shape gives one of these errors. Anything else is a fault that no shape will cure.
    if (
        all(
            not isinstance(e.__cause__, RuntimeError | ValueError | IndexError | AssertionError)
            for e in errors
        )
        and errors
    ):
        raise errors[0]
    example = f"1,{channels},HEIGHT,WIDTH" if channels else "1,3,32,32"
    raise BadInputError(
        f"The input shape of {arch} cannot be worked out safely.",
        f"Give it as --input-shape {example}, or give real samples with --inputs FILE.npz.",
    )
