"""An exporter gives a head that is tied to a table a transposed copy of it. The file stores one."""

import numpy as np
from onnx import helper, numpy_helper

from qship.formats.model_file import ModelFile


def with_tied_tables_once(file: ModelFile) -> ModelFile:
    assert file.onnx
    graph = file.onnx.graph
    gathered = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    fixed = gathered | {value.name for value in graph.input}
    matrices = [(place, x) for place, x in enumerate(graph.initializer) if len(x.dims) == 2]
    pairs = [
        (first, second)
        for first, table in matrices
        if table.name in gathered
        for second, head in matrices
        if head.name not in fixed and head.dims == table.dims[::-1] and head.data_type == table.data_type
    ]
    if not pairs:
        return file
    model = type(file.onnx).FromString(file.content)
    stored, copies = model.graph.initializer, {}
    for first, second in pairs:
        if np.array_equal(numpy_helper.to_array(stored[first]).T, numpy_helper.to_array(stored[second])):
            copies[second] = helper.make_node(
                "Transpose", [stored[first].name], [stored[second].name], perm=[1, 0]
            )
    for place in sorted(copies, reverse=True):
        model.graph.node.insert(0, copies[place])
        del stored[place]
    return ModelFile.of_onnx(model, file.path) if copies else file
