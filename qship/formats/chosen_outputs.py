"""--only-outputs, for a model that is exported already."""

from collections.abc import Sequence

from qship.errors import BadInputError
from qship.formats.model_file import ModelFile


def require_outputs(wanted: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [name for name in wanted if name not in known]:
        raise BadInputError(
            f"The model has no output {unknown[0]!r}.", f"Give --only-outputs some of: {', '.join(known)}."
        )


def with_only_outputs(file: ModelFile, names: Sequence[str]) -> ModelFile:
    if not file.onnx:
        raise BadInputError(
            f"--only-outputs cannot be applied to {file.path}.", "Give its checkpoint or its ONNX file."
        )
    import onnx_ir
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    from qship.formats.onnx_file import CONTRACT_ENTRY

    model = onnx_ir.from_proto(file.onnx_with_weights())
    outputs = {str(value.name): value for value in model.graph.outputs}
    require_outputs(names, list(outputs))
    model.graph.outputs[:] = [outputs[name] for name in dict.fromkeys(names)]
    model.metadata_props.pop(CONTRACT_ENTRY, None)  # That contract lists the old outputs.
    RemoveUnusedNodesPass()(model)
    return ModelFile.of_onnx(onnx_ir.to_proto(model), file.path)
