"""A network's inputs are as the user says, or are worked out where only one answer is possible."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import nn

from qship import BadInputError
from qship.arrays import Shape
from qship.formats.signature import TensorSpec
from qship.loading.arguments import Arguments, Regrouped, Route, is_chosen, parameters_of
from qship.loading.detectors import as_detector
from qship.loading.float_types import taking_float32
from qship.loading.load import Opened
from qship.loading.memory import Memory
from qship.loading.network import Network
from qship.loading.outputs import named_outputs
from qship.loading.pinning import pinned_modules
from qship.settings.reading import INPUT_TYPES, ModelOptions
from qship.settings.shapes import InputShape

OutputShapes = Callable[[Shape], list[Shape]]  # The list is empty if the network fails on that input.
# It returns a shape that the caller knows, if the network suits it. It is told the first conv's channels.
ShapeGuess = Callable[[OutputShapes, int | None], Shape | None]

_DESCRIBE_THEM = (
    "Give --input-shape once per tensor, in order, or real samples with --inputs FILE.npz. "
    "Name the entries of a dict, as in --input-shape image=1,3,32,32. --pin NAME=VALUE makes one a constant."
)


def with_inputs(
    opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...], guess: ShapeGuess
) -> Network:
    """`given` describes the arrays of `--inputs`, which tell the input shapes."""
    memory = Memory(opened.model.module)
    return as_detector(lambda: memory.with_states(_with_pins(opened, options, given, guess)), options)


def _with_pins(
    opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...], guess: ShapeGuess
) -> Network:
    model, errors = opened.model, []
    if not options.pinned:
        return _with_inputs(opened, options, given, guess)
    parameters = parameters_of(model.module)
    given = tuple(spec for spec in given if spec.name not in options.pinned)
    kept = [place for place, each in enumerate(parameters) if each.name not in options.pinned]
    inputs = tuple(model.inputs[place] for place in kept if place < len(model.inputs))
    ranges = tuple(model.ranges[place] for place in kept if place < len(model.ranges))
    for module in pinned_modules(model.module, parameters, options.pinned, model.kind):
        pinned = replace(model, module=module, inputs=inputs, ranges=ranges)
        try:
            return _with_inputs(replace(opened, model=pinned), options, given, guess)
        except BadInputError as error:
            errors.append(error)
    raise next(filter(_ran_an_op, errors), errors[0])


def _with_inputs(
    opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...], guess: ShapeGuess
) -> Network:
    model, arguments = opened.model, Arguments.of(opened.model.module)
    specs = _described(
        opened, arguments, options, model.inputs if model.fixes_inputs or not given else given, guess
    )
    failure = BadInputError(
        f"{model.kind} takes the inputs ({', '.join(arguments.names)}), and {len(specs)} are described.",
        _DESCRIBE_THEM,
    )
    names = [spec.name for spec in specs]
    in_order = arguments.names or [name or f"input_{index}" for index, name in enumerate(names)]
    is_out_of_order = set(names) <= set(in_order) and names != in_order[: len(names)]
    if arguments.required <= len(specs) <= len(in_order) and not is_out_of_order:
        plain = tuple(replace(spec, name=name) for spec, name in zip(specs, in_order, strict=False))
        try:
            return Network(model.module, model.kind, plain, opened.code, model.ranges)
        except BadInputError as error:
            failure = error
    for routes in arguments.groupings(names):
        try:
            return _regrouped(opened, arguments, specs, routes)
        except BadInputError as error:
            if isinstance(error.__cause__, KeyError) and isinstance(key := error.__cause__.args[0], str):
                failure = _lacks_key(model.kind, key) if key not in names else failure
            elif _ran_an_op(error) and not _ran_an_op(failure):
                failure = error
    raise failure


def _ran_an_op(error: BadInputError) -> bool:
    """If an op ran, the arguments had the right structure, and the failure is worth showing."""
    return isinstance(error.__cause__, RuntimeError)


def _lacks_key(arch: str, key: str) -> BadInputError:
    return BadInputError(
        f"{arch} takes a dict with an entry {key!r}, which is not described.",
        f"Give each entry as in --input-shape {key}=1,8, "
        "or real samples under those names with --inputs FILE.npz.",
    )


def _regrouped(
    opened: Opened, arguments: Arguments, specs: Sequence[TensorSpec], routes: list[Route]
) -> Network:
    module = Regrouped(opened.model.module, arguments, routes)
    network = Network(module, opened.model.kind, tuple(specs), opened.code)
    if any(route[-1] == "" for route in module.routes):
        raise BadInputError("An entry of the dict is never read.")
    names = []
    for spec, route in zip(specs, module.routes, strict=True):
        derived = route[-1] if isinstance(route[-1], str) else "_".join(map(str, route))
        names.append(spec.name if is_chosen(spec.name) else derived)
    if len(set(names)) < len(names):
        names = ["_".join(map(str, route)) for route in module.routes]
    named = tuple(replace(spec, name=name) for spec, name in zip(specs, names, strict=True))
    return Network(module, network.arch, named, opened.code)


def _described(
    opened: Opened,
    arguments: Arguments,
    options: ModelOptions,
    given: tuple[TensorSpec, ...],
    guess: ShapeGuess,
) -> list[TensorSpec]:
    by_name, names = {spec.name: spec for spec in given}, arguments.names
    if by_name.keys() >= set(names[: arguments.required]) != set():
        # They go in the order of the arguments, and labels beside them are left out.
        routed = [(names.index(str(route[0])), x) for x in given if (route := arguments.route_of(x.name))]
        is_part = [x for at, x in routed if x.name in names or names[at] not in by_name]
        given = tuple(x for _, x in sorted(routed, key=lambda pair: pair[0]) if x in is_part)
    specs = list(given)
    if shapes := options.bound_shapes:
        fill = TensorSpec("", (), "float32")
        specs = []
        for index, shape in enumerate(options.input_shapes):
            like = given[index] if len(given) > index else fill
            if isinstance(shape, InputShape):
                like = by_name.get(shape.name) or replace(like, name=shape.name)
            specs.append(replace(like, shape=shapes[index]))
    elif not specs and arguments.required <= 1:
        specs = [TensorSpec("", _only_possible_shape(opened, guess), "float32")]
    if options.input_types and specs:
        types = ["float32" if name == "float" else name for name in options.input_types]
        if len(types) != len(specs) or not set(types) <= set(INPUT_TYPES):
            raise BadInputError(
                f"--input-type {' '.join(types)} does not fit the {len(specs)} inputs "
                f"of {opened.model.kind}.",
                f"Give it once per input, from: {', '.join(INPUT_TYPES)}.",
            )
        specs = [replace(spec, dtype=name) for spec, name in zip(specs, types, strict=True)]
    return specs


def _only_possible_shape(opened: Opened, guess: ShapeGuess) -> Shape:
    module, arch, errors = taking_float32(opened.model.module), opened.model.kind, list[BadInputError]()

    def output_shapes(shape: Shape, given: object = None) -> list[Shape]:
        try:
            with opened.code.running(f"running {arch} on {shape}"), torch.no_grad():
                result = module(torch.zeros(shape) if given is None else given)
                return [tuple(value.shape) for value in named_outputs(result).values()]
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
    wrong_shape = RuntimeError | ValueError | IndexError | AssertionError
    fault = errors[0] if errors and not any(isinstance(x.__cause__, wrong_shape) for x in errors) else None
    if (
        not output_shapes((), {})
        and isinstance(missing := errors[-1].__cause__, KeyError)
        and isinstance(missing.args[0], str)
    ):
        raise _lacks_key(arch, missing.args[0])
    example = f"1,{channels},HEIGHT,WIDTH" if channels else "1,3,32,32"
    raise fault or BadInputError(
        f"The input shape of {arch} cannot be worked out safely.",
        f"Give it as --input-shape {example}, or give real samples with --inputs FILE.npz.",
    )
