"""ONNX Runtime on the CPU."""

from pathlib import Path

import onnxruntime

from qship.arrays import Array
from qship.formats.layers import Activation
from qship.formats.signature import Signature
from qship.runtimes.calls import invoke_each


class OnnxRuntime:
    optimisation = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    opens_paths = True

    def __init__(self, content: bytes | Path, signature: Signature) -> None:
        self.version: str = onnxruntime.__version__
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = self.optimisation
        options.intra_op_num_threads = 1  # The other runtimes are at work beside it.
        options.log_severity_level = 4  # Its errors arrive as exceptions too.
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._inputs = [spec.name for spec in signature.inputs]

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        return invoke_each(self._invoke, inputs)

    def close(self) -> None:
        del self._session

    def _invoke(self, arrays: list[Array]) -> list[Array]:
        return self._session.run(None, dict(zip(self._inputs, arrays, strict=True)))


class PlainOnnxRuntime(OnnxRuntime):
    """Runs the graph as it is written: the reference when MODEL is an ONNX file."""

    optimisation = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def __init__(self, content: bytes | Path, signature: Signature) -> None:
        super().__init__(content, signature)
        self._content, self._signature = content, signature

    def layers(self, inputs: list[Array]) -> list[Activation]:
        import onnx

        from qship.formats.onnx_file import module_of
        from qship.formats.onnx_subgraphs import names_read

        model = onnx.load_model_from_string(
            content.read_bytes() if isinstance(content := self._content, Path) else content
        )
        outputs = [value.name for value in model.graph.output]
        varying, steps = set(self._inputs), []
        for node in model.graph.node:
            if varying.intersection(names_read(node)) and node.op_type != "Shape":
                varying.update(filter(None, node.output))
                steps += [(node, name) for name in node.output if name]
        if not steps:
            return []
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for _, name in steps)
        values = PlainOnnxRuntime(model.SerializeToString(), self._signature)._invoke(inputs)
        places = {name: index for index, (_, name) in enumerate(steps)}
        return [
            Activation(
                node.op_type,
                node.name or name,
                module_of(node),
                tuple(places[source] for source in names_read(node) if source in places),
                value,
                outputs.index(name) if name in outputs else None,
            )
            for (node, name), value in zip(steps, values, strict=True)
        ]
