"""Small .tflite files written straight from the schema, so that they owe nothing to the converter."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from qship.formats.signature import Signature, TensorSpec


def _make(kind, **fields):
    made = kind()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


class TinyTflite:
    def __init__(self):
        self.specs = []
        self.graph = _make(schema.SubGraphT, tensors=[], operators=[])
        self.model = _make(
            schema.ModelT, version=3, subgraphs=[self.graph], buffers=[schema.BufferT()], operatorCodes=[]
        )

    def tensor(self, name, shape, dtype="float32", buffer=0):
        self.specs.append(TensorSpec(name, tuple(shape), dtype))
        tensor = _make(schema.TensorT, name=name, shape=list(self.specs[-1].unit_shape), buffer=buffer)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if None in shape:
            tensor.shapeSignature = [size or -1 for size in shape]
        self.graph.tensors.append(tensor)
        return len(self.specs) - 1

    def constant(self, array):
        self.model.buffers.append(_make(schema.BufferT, data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor("constant", array.shape, array.dtype.name, len(self.model.buffers) - 1)

    def op(self, name, inputs, output, options=None, version=1, **fields):
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(
            _make(
                schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version
            )
        )
        index = len(self.model.operatorCodes) - 1
        operator = _make(schema.OperatorT, opcodeIndex=index, inputs=inputs, outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = _make(getattr(schema, f"{options}T"), **fields)
        self.graph.operators.append(operator)
        return output

    def signature(self, key, inputs, outputs):
        """`inputs` and `outputs` map the signature's own names to tensors."""
        ins, outs = (
            [_make(schema.TensorMapT, name=name, tensorIndex=index) for name, index in side.items()]
            for side in (inputs, outputs)
        )
        self.model.signatureDefs = [_make(schema.SignatureDefT, signatureKey=key, inputs=ins, outputs=outs)]

    def finish(self, inputs, outputs):
        """The file's content and signature."""
        self.graph.inputs, self.graph.outputs = inputs, outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        sides = (tuple(self.specs[index] for index in side) for side in (inputs, outputs))
        return bytes(builder.Output()), Signature(*sides)


def linear_player(weights, bias=None, batch=1):
    """Board in, Q out: `board.flatten() @ weights.T + bias`."""
    file = TinyTflite()
    board = file.tensor("board", (batch, 6, 7))
    bias = np.zeros(len(weights)) if bias is None else bias
    constants = [file.constant(np.asarray(array, np.float32)) for array in (weights, bias)]
    q = file.tensor("q", (batch, len(weights)))
    return file.finish([board], [file.op("FULLY_CONNECTED", [board, *constants], q, "FullyConnectedOptions")])


def packs_booleans():
    """Board in, Q out, through a PACK of booleans, which no runtime can prepare."""
    file = TinyTflite()
    board = file.tensor("board", (1, 6, 7))
    zero = file.constant(np.zeros(1, np.float32))
    sides = [file.op(op, [board, zero], file.tensor(op, (1, 6, 7), "bool")) for op in ("LESS", "GREATER")]
    packed = file.tensor("packed", (1, 2, 6, 7), "bool")
    file.op("PACK", sides, packed, "PackOptions", valuesCount=2, axis=1)
    planes = file.op("CAST", [packed], file.tensor("planes", (1, 2, 6, 7)))
    weights = file.constant(np.ones((7, 84), np.float32))
    q = file.op("FULLY_CONNECTED", [planes, weights, -1], file.tensor("q", (1, 7)), "FullyConnectedOptions")
    return file.finish([board], [q])
