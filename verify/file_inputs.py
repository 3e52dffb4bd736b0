"""The inputs of a MODEL that is an exported file, as the flags, the samples and the file itself give them."""

from dataclasses import replace

from qship import BadInputError
from qship.dimensions import Dimension, bound_shapes
from qship.formats.model_file import ModelFile
from qship.formats.signature import Signature, TensorSpec, dimensions_of, show_shape
from qship.settings.reading import ModelOptions

Named = list[int | str | None]  # A shape whose dimensions have no bounds yet.


def with_pins(file: ModelFile, options: ModelOptions) -> ModelFile:
    if not options.pinned:
        return file
    if not file.onnx:
        raise BadInputError(
            f"{file.path} is a TFLite file, whose inputs cannot be pinned.",
            "Give the checkpoint or the ONNX file that it came from.",
        )
    from qship.formats.onnx_pins import pin_inputs

    return ModelFile.of_onnx(pin_inputs(file.onnx_with_weights(), options.pinned, file.path), file.path)


def file_inputs(
    file: ModelFile, options: ModelOptions, given: tuple[TensorSpec, ...]
) -> tuple[TensorSpec, ...]:
    specs = file.contract.real.inputs
    if not specs or (options.input_shapes and len(options.input_shapes) != len(specs)):
        raise BadInputError(
            f"{file.path} has {len(specs)} inputs: {', '.join(map(str, specs))}.",
            "It needs some, and --input-shape once for each that is not pinned.",
        )
    known = dimensions_of(specs) | {each.name: each for each in options.dimensions}
    own = _axis_names(file)
    if options.input_shapes:
        by_name = {getattr(shape, "name", ""): shape for shape in options.input_shapes}
        stated = [by_name[x.name] for x in specs] if by_name.keys() == own.keys() else options.input_shapes
        shapes: list[Named] = list(map(list, stated))
    else:
        if unknown := known.keys() - {size for shape in own.values() for size in shape}:
            listed = ", ".join(f"{name} {_shown(shape)}" for name, shape in own.items())
            raise BadInputError(
                f"{file.path} has no dimension {min(unknown)}. Its inputs are {listed}.",
                "Give --dim one of those names, or name the axes yourself with --input-shape.",
            )
        shapes = [_completed(file, place, own[spec.name], known, given) for place, spec in enumerate(specs)]
    used = {size for shape in shapes for size in shape}
    bound = bound_shapes(shapes, [x for x in known.values() if x.name in used or x in options.dimensions])
    inputs = tuple(replace(spec, shape=shape) for spec, shape in zip(specs, bound, strict=True))
    for spec, wanted in zip(specs, inputs, strict=True):
        if spec.shape and not spec.holds(wanted):
            raise BadInputError(
                f"{show_shape(wanted.shape)} does not fit the input {spec}.", "Check --input-shape and --dim."
            )
    return inputs


def _axis_names(file: ModelFile) -> dict[str, Named]:
    """An open axis has the name that qship recorded, or else the one in the ONNX graph, if any."""
    declared = {x.name: x.type.tensor_type.shape.dim for x in file.onnx.graph.input} if file.onnx else {}

    def named(spec: TensorSpec, axis: int) -> int | str | None:
        if isinstance(size := spec.shape[axis], Dimension):
            return size.name
        return (declared[spec.name][axis].dim_param or None) if size is None and declared else size

    specs = file.contract.real.inputs
    return {spec.name: [named(spec, axis) for axis in range(len(spec.shape))] for spec in specs}


def _completed(
    file: ModelFile, place: int, shape: Named, known: dict[str, Dimension], given: tuple[TensorSpec, ...]
) -> Named:
    """An open axis without bounds is the batch if it comes first, and otherwise as the samples have it."""
    specs = file.contract.real.inputs
    is_settled = [isinstance(size, int) or size in known for size in shape]
    if all(is_settled[1:]):
        return [size if settled else 1 for size, settled in zip(shape, is_settled, strict=True)]
    sampled = next((x for x in given if x.name == specs[place].name), None)
    sampled = sampled or (given[place] if len(given) == len(specs) else None)
    if not sampled or len(sampled.shape) != len(shape):
        raise BadInputError(
            f"The input {specs[place].name} {_shown(shape)} of {file.path} has open sizes.",
            "Give --input-shape, or keep them open within bounds, as in --dim NAME=1..256.",
        )
    return [size if size in known else seen for size, seen in zip(shape, sampled.unit_shape, strict=True)]


def with_dimensions(file: ModelFile, signature: Signature) -> ModelFile:
    """An ONNX file that is handed over as it is must still record the bounds for which it was checked."""
    assert file.onnx
    from qship.formats.onnx_file import record_dimensions

    model = type(file.onnx).FromString(file.content)
    record_dimensions(model, signature)
    return ModelFile.of_onnx(model, file.path)


def _shown(shape: Named) -> str:
    return f"({','.join('?' if size is None else str(size) for size in shape)})"
