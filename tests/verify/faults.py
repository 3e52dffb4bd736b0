"""Faults planted in correct files, each with the module that should be blamed."""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema


class Editable:
    def __init__(self, content):
        self.model = schema.ModelT.InitFromPackedBuf(bytearray(content), 0)
        self.graph = self.model.subgraphs[0]

    def op(self, module):
        names = [self.graph.tensors[op.outputs[0]].name.decode() for op in self.graph.operators]
        return self.graph.operators[
            next((i for i, name in enumerate(names) if name.startswith(f"{module}/")), -1)
        ]

    def array(self, module, operand):
        tensor = self.graph.tensors[self.op(module).inputs[operand]]
        return self.model.buffers[tensor.buffer].data.view(np.float32).reshape(tensor.shape)

    def as_foreign(self):
        self.model.description = "another converter"
        for index, tensor in enumerate(self.graph.tensors):
            tensor.name = f"t{index}"

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def change_weight(file):
    file.array("l2", 1)[5, 1, 1, 7] += 0.2


def drop_bias(file):
    file.array("l3", 2)[:] = 0


def swap_groups(file):
    weights = file.array("l1", 1)
    weights[:] = np.roll(weights, 20, axis=3)


def shift_padding(file):
    """A kernel that is off centre is what one cell of padding on the wrong side amounts to."""
    weights = file.array("l2", 1)
    weights[:] = np.roll(weights, 1, axis=2)


def flatten_channels_first(file):
    weights = file.array("l4", 1)
    weights[:] = weights.reshape(7, 42, 60).transpose(0, 2, 1).reshape(7, -1)


def drop_activation(file):
    file.op("l2").builtinOptions.fusedActivationFunction = schema.ActivationFunctionType.NONE


def mirror_output(file):
    for operand in (1, 2):
        file.array("l4", operand)[:] = file.array("l4", operand)[::-1].copy()


def overflow(file):
    file.array("l3", 2)[0] = np.inf


TFLITE_FAULTS = {
    change_weight: "l2",
    drop_bias: "l3",
    swap_groups: "l1",
    shift_padding: "l2",
    flatten_channels_first: "l4",
    drop_activation: "l2",
    mirror_output: "l4",
    overflow: "l3",
}


def planted(path, *faults):
    file = Editable(path.read_bytes())
    for fault in faults:
        fault(file)
    return file.content()


def onnx_with_wrong_padding(path):
    model = onnx.load(path)
    conv = next(node for node in model.graph.node if node.name == "/l2/Conv")
    next(attribute for attribute in conv.attribute if attribute.name == "pads").ints[:] = [2, 1, 0, 1]
    return model.SerializeToString()
