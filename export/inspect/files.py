"""Describing ONNX files, TFLite files and compiled code."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from export.inspect.contents import Contents, LayerInfo
from qship.arrays import Shape
from qship.formats.chosen_outputs import with_only_outputs
from qship.formats.compiled import Compiled, sections
from qship.formats.contract import Port
from qship.formats.model_file import ModelFile
from qship.formats.tflite_file import FileOp, FileTensor, TfliteGraph
from qship.runtimes.accelerators import ETHOS_U, GPU_DELEGATE, placement
from qship.runtimes.c import entry_of
from qship.runtimes.portability import refusals
from qship.settings.reading import ModelOptions
from verify.samples import show_range


def describe(path: Path, options: ModelOptions) -> Contents:
    file = ModelFile.read(path)
    if options.only_outputs:
        file = with_only_outputs(file, options.only_outputs)
    if not (file.tflite or file.onnx):
        return _compiled(file)
    if file.tflite:
        details = f"written by {file.tflite.description or 'an unnamed tool'}"
        layers = _tflite_layers(file.tflite)
    else:
        assert file.onnx
        opsets = ", ".join(f"{entry.domain} {entry.version}".strip() for entry in file.onnx.opset_import)
        details, layers = f"IR version {file.onnx.ir_version}, opset {opsets}", _onnx_layers(file)
    signature = file.signature
    return Contents(
        str(path),
        file.kind,
        len(file.content) if file.tflite else path.stat().st_size,
        f"{file.precision}, {details}",
        signature.inputs,
        signature.outputs,
        list(layers),
        refusals(file),
        contract=_contract(file),
        accelerators=[placement(file.tflite, each) for each in (ETHOS_U, GPU_DELEGATE) if file.tflite],
    )


def _compiled(file: ModelFile) -> Contents:
    code = Compiled.unzip(file.for_runtimes)
    main, manifest = next(iter(code.files.values())), code.manifest
    if code.kind == "c":
        sizes = {"weights": manifest["constants"], "arena": entry_of(code)[1]}
    else:
        own = dict(sections(main)).get("weights")
        sizes = {"weights": manifest["weights"][0] if own is None else len(own), "memory": manifest["memory"]}
    return Contents(
        str(file.path),
        code.kind,
        len(main),
        file.precision,
        file.signature.inputs,
        file.signature.outputs,
        [],
        remarks=["Its layers are compiled away. `export --dump-ir` lists them."],
        contract=_contract(file),
        compiled=sizes,
    )


def _contract(file: ModelFile) -> dict[str, list[dict[str, Any]]]:
    return {
        "inputs": list(map(_terms, file.contract.inputs)),
        "outputs": list(map(_terms, file.contract.outputs)),
    }


def _terms(port: Port) -> dict[str, Any]:
    checked = [f"checked from {show_range(port.checked)}"] if port.checked else []
    summary = "; ".join(filter(None, [port.terms, *checked]))
    return {key: value for key, value in asdict(port).items() if key != "stored"} | {"summary": summary}


def _tflite_layers(graph: TfliteGraph) -> Iterator[LayerInfo]:
    unpacked: dict[FileTensor, FileTensor] = {}  # Stored weights count with the layer that uses them.
    counted: set[FileTensor] = set()
    for op in graph.ops:
        constants = {unpacked.get(tensor, tensor) for tensor in op.inputs} - counted
        if op.name == "DEQUANTIZE" and op.inputs[0].stored_bytes:
            unpacked[op.outputs[0]], constants = op.inputs[0], set()
        constants = {tensor for tensor in constants if tensor.stored_bytes}
        counted |= constants
        weights = [
            tensor for tensor in constants if tensor.shape and (tensor.scale or "float" in tensor.dtype)
        ]
        yield LayerInfo(
            op.outputs[0].name if op.outputs else "",
            op.name,
            [tensor.dims for tensor in op.outputs],
            sum(math.prod(tensor.shape) for tensor in weights),
            sum(tensor.stored_bytes for tensor in constants),
            _tflite_multiply_adds(op),
            op.version,
        )


def _tflite_multiply_adds(op: FileOp) -> int:
    outputs = math.prod(op.outputs[0].shape) if op.outputs else 0
    match op.name:
        case "CONV_2D" | "FULLY_CONNECTED":
            return outputs * math.prod(op.inputs[1].shape[1:])
        case "DEPTHWISE_CONV_2D":
            return outputs * math.prod(op.inputs[1].shape[:3])
        case "TRANSPOSE_CONV":
            return math.prod(op.inputs[2].shape) * math.prod(op.inputs[1].shape[:3])
        case "BATCH_MATMUL":
            return outputs * op.inputs[0].shape[-2 if op.options and op.options.adjX else -1]
    return 0


def _onnx_layers(file: ModelFile) -> Iterator[LayerInfo]:
    """Shapes are those of one sample. Both sides of a branch count, and a loop's body counts once."""
    import onnx

    from qship.formats.onnx_file import value_spec
    from qship.formats.onnx_subgraphs import graphs_in

    model = onnx.load_model_from_string(file.content)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.dim_value = max(dim.dim_value, 1)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    graphs = list(graphs_in(graph))
    nodes = [node for each in graphs for node in each.node]
    specs = {x.name: value_spec(x) for each in graphs for x in (*each.input, *each.value_info, *each.output)}
    uncounted = {tensor.name: tensor for each in graphs for tensor in each.initializer}
    uncounted |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    shapes = {name: spec.unit_shape for name, spec in specs.items()} | {
        n: tuple(t.dims) for n, t in uncounted.items()
    }
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for node in nodes:
        if node.op_type == "Constant":
            continue
        tensors = [uncounted.pop(name) for name in node.input if name in uncounted]
        arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if tensor.data_type]
        known = onnx.defs.has(node.op_type, opsets.get(node.domain, 0), node.domain)
        yield LayerInfo(
            node.name or "".join(node.output[:1]),
            node.op_type,
            [specs[name].shape for name in node.output if name in specs],
            sum(array.size for array in arrays if array.ndim and array.dtype.name != "int64"),
            sum(array.nbytes for array in arrays),
            _onnx_multiply_adds(node, shapes),
            onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain).since_version
            if known
            else None,
        )


def _onnx_multiply_adds(node: Any, shapes: dict[str, Shape]) -> int:
    if node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm"):
        return 0
    x, weights, output = (shapes.get(name) for name in (*node.input[:2], node.output[0]))
    if not (x and weights and output):
        return 0
    if node.op_type.startswith("Conv"):
        return math.prod(output if node.op_type == "Conv" else x) * math.prod(weights[1:])
    return math.prod(output) * (x[-1] if node.op_type == "MatMul" else math.prod(x) // output[0])
