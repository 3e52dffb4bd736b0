"""Moving the values of an exported reference by a few units of rounding, to see how stable its answer is."""

from typing import TYPE_CHECKING

import numpy as np

from qship.arrays import Array

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

    from qship.formats.tflite_file import TfliteGraph

# Runtimes add these up in different orders, fuse them, or approximate them.
_ROUNDING = ("Conv", "Gemm", "MatMul", "Einsum", "Add", "Sum", "Mean", "Norm", "Softmax", "Average", "Resize")
_ROUNDING_WHOLE = ("LSTM", "GRU", "RNN", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "STFT", "DFT")
# Over thousands of terms, float32 loses the small ones, which no shake of the result shows.
_LONG_SUMS = ("Softmax", "LogSoftmax", "ReduceSum", "ReduceMean")
_ROUNDING_TFLITE = (
    "CONV",
    "FULLY_CONNECTED",
    "MATMUL",
    "ADD",
    "SUM",
    "MEAN",
    "AVERAGE",
    "BILINEAR",
    "SOFTMAX",
)


def jittered(values: Array, amount: float, rng: np.random.Generator) -> Array:
    """Whole numbers, halves and their like stay, since every runtime computes those alike."""
    if values.dtype != np.float32:
        return values
    moved = values * (1 + amount * rng.standard_normal(values.shape, np.float32))
    return np.where(values.view(np.uint32) & 0xFF == 0, values, moved)


def onnx_jittered(model: "ModelProto", amount: float, rng: np.random.Generator) -> bytes:
    from onnx import TensorProto, helper, numpy_helper, shape_inference

    model = shape_inference.infer_shapes(model)
    graph, nodes = model.graph, list["NodeProto"]()
    # Some converters, such as Paddle's, hold all the weights in nodes.
    held = [node.attribute[0].t for node in graph.node if node.op_type == "Constant"]
    for tensor in (*graph.initializer, *held):
        if np.prod(tensor.dims) > 4:  # Smaller ones are scales and thresholds.
            moved = jittered(numpy_helper.to_array(tensor), amount, rng)
            tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
    floats = {
        x.name
        for x in (*graph.value_info, *graph.output)
        if x.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    for node in graph.node:
        name = node.output[0]
        steps = _in_float64(node) if node.op_type in _LONG_SUMS and name in floats else [node]
        nodes += steps
        rounds = node.op_type in _ROUNDING_WHOLE or any(x in node.op_type for x in _ROUNDING)
        if rounds and name in floats:
            plain, noise = f"{name}.plain", f"{name}.noise"
            steps[-1].output[0] = plain
            seed = float(rng.integers(2**20))
            nodes += [
                helper.make_node(
                    "RandomNormalLike", [plain], [noise], mean=1.0, scale=abs(amount), seed=seed
                ),
                helper.make_node("Mul" if amount > 0 else "Div", [plain, noise], [name]),
            ]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model.SerializeToString()


def _in_float64(node: "NodeProto") -> list["NodeProto"]:
    from onnx import TensorProto, helper

    source, name = node.input[0], node.output[0]
    node.input[0], node.output[0] = f"{name}.operand", f"{name}.wide"
    return [
        helper.make_node("Cast", [source], [node.input[0]], to=TensorProto.DOUBLE),
        node,
        helper.make_node("Cast", [node.output[0]], [name], to=TensorProto.FLOAT),
    ]


def tflite_jittered(content: bytes, graph: "TfliteGraph", amount: float, rng: np.random.Generator) -> bytes:
    """A MUL after each op that rounds gives every channel a gain of its own."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.size:  # It lies after the flatbuffer, and would be lost.
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    code, main, operators = schema.OperatorCodeT(), model.subgraphs[0], []
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.MUL
    model.operatorCodes.append(code)
    for op, operator in zip(graph.main.ops, main.operators, strict=True):
        operators.append(operator)
        rounds = any(name in op.name.upper() for name in _ROUNDING_TFLITE)
        if rounds and [x.dtype for x in op.outputs] == ["float32"]:
            result, plain = op.outputs[0], len(main.tensors)
            gains, values, product = schema.TensorT(), schema.BufferT(), schema.OperatorT()
            gains.shape, gains.buffer = [size or 1 for size in result.dims[-1:]], len(model.buffers)
            noise = np.asarray(1 + amount * rng.standard_normal(gains.shape), np.float32)
            values.data = np.frombuffer(noise.tobytes(), np.uint8)
            product.opcodeIndex, product.inputs = len(model.operatorCodes) - 1, [plain, plain + 1]
            operator.outputs, product.outputs = [plain], [result.index]
            main.tensors += [main.tensors[result.index], gains]
            model.buffers.append(values)
            operators.append(product)
    main.operators, builder = operators, flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
